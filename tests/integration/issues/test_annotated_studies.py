"""Whole studies with annotations."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers.dataset_workspace import DatasetWorkspace, generate_noise
from helpers.errors import get_error_message
from helpers.studies import MLP, PAIR, SmallStudy

import deepcurl
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.local_runner import SCORING_STEPS, list_pending_jobs
from deepcurl.report.summary import summarize_study

ROW_COUNT = 120
TRUE_CLASSES = np.arange(ROW_COUNT) % 3
EMBEDDINGS = 3 * np.eye(3, 6)[TRUE_CLASSES] + np.random.default_rng(0).normal(size=(ROW_COUNT, 6))
LABELS = np.where(np.arange(ROW_COUNT) < 6, (TRUE_CLASSES + 1) % 3, TRUE_CLASSES)
CARELESS_NAME = "<b>careless</b>"


def build_annotations(row_count=ROW_COUNT - 10):
    """Two annotators are always right, and the third is right in every other row."""
    rows = np.arange(row_count)
    labels = {"ann": TRUE_CLASSES[rows], "bob": TRUE_CLASSES[rows], CARELESS_NAME: (TRUE_CLASSES[rows] + rows % 2) % 3}
    return pd.concat(pd.DataFrame({"id": rows, "annotator": name, "label": values}) for name, values in labels.items())


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A study with two decisions, whose annotations are also its `human` votes."""
    directory = tmp_path_factory.mktemp("annotations")
    build_annotations().to_csv(path := directory / "annotations.csv", index=False)
    decisions = pd.DataFrame({"id": [0, 7], "action": ["keep", "drop"]})
    options = {"annotations": path, "human": path, "decisions": decisions, "members": 5, "progress": False}
    deepcurl.score(labels=LABELS, embeddings=EMBEDDINGS, out=directory / "study", **options)
    return deepcurl.load_study(directory / "study")


def test_flags_and_consensus_follow_the_annotations_and_the_decisions(study):
    scores = study.scores
    assert scores[:110].query("label_issue")["suggested_label"].to_dict() == {row: row % 3 for row in range(1, 6)}
    assert scores["annotation_count"].tolist() == [3] * 110 + [0] * 10
    assert scores.loc[0, ["consensus_label", "consensus_probability"]].tolist() == [LABELS[0], 1]
    assert scores.loc[7, ["consensus_label", "consensus_probability"]].isna().all()
    assert (scores["consensus_label"] == TRUE_CLASSES).drop([0, 7]).all()
    wrong_labels = study.summary["wrong_labels"]
    assert wrong_labels["low"] < 5 < wrong_labels["high"]


def test_annotators_table_has_the_accuracy_on_the_retained_rows(study):
    table = study.annotators.set_index("annotator")
    assert list(table) == ["annotation_count", "accuracy", "low", "high"]
    assert table["annotation_count"].tolist() == [109] * 3
    expected = {CARELESS_NAME: 54 / 109, "ann": 108 / 109, "bob": 108 / 109}
    assert table["accuracy"].to_dict() == pytest.approx(expected, abs=0.02)


def test_summary_and_page_name_the_least_accurate_annotator(study):
    paths = StudyPaths(study.directory)
    text, page = "\n".join(summarize_study(paths)), paths.report.read_text(encoding="utf-8")
    assert "Annotations: 327 by 3 annotators on 109 examples" in text
    assert f"Least accurate annotators: {CARELESS_NAME!r} " in text
    assert json.loads(paths.summary.read_text())["annotations"]["changed_label_count"] == 5
    assert "&lt;b&gt;careless&lt;/b&gt;" in page
    assert CARELESS_NAME not in page


def test_votes_that_are_also_the_annotations_give_no_agreement(study):
    assert study.summary["annotator_correlation"] is None
    pairs = study.correlations.set_index(["score_a", "score_b"])["spearman"]
    assert np.isnan(pairs["difficulty", "human_share"])
    assert pairs["human_share", "human_loss"] == pytest.approx(1)


def test_error_about_a_data_frame_names_its_row():
    annotations = pd.DataFrame({"id": [0, 1], "annotator": "ann", "label": [0, 7]})
    options = {"labels": LABELS, "embeddings": EMBEDDINGS, "annotations": annotations, "progress": False}
    assert "the `annotations` DataFrame, row 1: the data has no label '7'" in get_error_message(
        deepcurl.score, **options
    )


def test_changing_or_removing_the_annotations_reruns_no_member(tmp_path):
    settings = {"ensembles": {"a": {**MLP, **PAIR}}}
    build_annotations(60).to_csv(path := tmp_path / "annotations.csv", index=False)
    assert len(SmallStudy(tmp_path, annotations=str(path), **settings).run_job("scores").read_table("annotators")) == 3
    build_annotations(30).to_csv(path, index=False)
    for changed in (SmallStudy(tmp_path, annotations=str(path), **settings), SmallStudy(tmp_path, **settings)):
        assert {job.step for job in list_pending_jobs(changed.jobs, SCORING_STEPS)} == {"attach", "scores"}
    assert "consensus_label" not in changed.run_job("scores").read_table("scores")
    assert not changed.paths.annotators.exists()


def test_changing_a_minority_annotation_of_a_manifest_trains_nothing(tmp_path):
    DatasetWorkspace(tmp_path).write_images([f"{row}.png" for row in range(12)], generate_noise(12, (16, 16, 3)))
    annotations, path = build_annotations(12), tmp_path / "photos/labels.csv"
    settings, accuracies, modification_times = {"data": str(path), "ensembles": {"a": {**MLP, **PAIR}}}, [], []
    for careless_label in (0, "unknown"):
        labels = annotations["label"].astype(object).mask(annotations["annotator"] == CARELESS_NAME, careless_label)
        annotations.assign(label=labels).to_csv(path, index=False)
        study = SmallStudy(tmp_path, **settings).run_job("scores")
        accuracies.append(study.read_table("annotators")["accuracy"][0])
        modification_times.append(study.paths.get_ensemble("a").get_member(0).checkpoint.stat().st_mtime_ns)
    assert accuracies == pytest.approx([1 / 3, 0], abs=0.05)
    assert modification_times[0] == modification_times[1]
