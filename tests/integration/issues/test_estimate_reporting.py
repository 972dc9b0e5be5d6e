"""A study's estimated number of label errors, as the terminal summary and the report show it."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from helpers.studies import PAIR, SmallStudy
from PIL import Image

import deepcurl
from benchmarks.coverage import Scenario
from deepcurl.report.page import render_page
from deepcurl.report.payload import build_study_payload
from deepcurl.report.queue import review_order
from deepcurl.report.study import Study
from deepcurl.report.summary import summarize_study
from deepcurl.utils.parquet import read_metadata

SEPARABLE = Scenario((1, 1, 1), 8.0, 0.0, 150)


def run_embedding_study(directory, dataset, **settings):
    np.savez(directory / "data.npz", **dataset)
    ensembles = {"heads": {"model": "embeddings", **PAIR}}
    study = SmallStudy(directory, data=str(directory / "data.npz"), ensembles=ensembles, **settings)
    study.run_scoring().run_job("correlations").run_job("leaks")
    Image.new("RGB", (1, 1)).save(study.paths.heat_map, "PNG")  # the real figure is slow to draw
    return study


def get_page_text(study):
    page = render_page(Study(study.paths, curricula=False), {"scores": [], "curricula": []})
    return " ".join(html.unescape(re.sub("<[^>]*>", "", page[page.index("<main>") : page.index("</main>")])).split())


@pytest.fixture(scope="module")
def near_chance_study(tmp_path_factory):
    return run_embedding_study(
        tmp_path_factory.mktemp("near_chance"), Scenario((1,) * 10, 1.2, 0.0, 300).draw_dataset(0)[0]
    )


def test_models_near_chance_cannot_estimate_in_the_terminal_and_the_page(near_chance_study):
    summary = "\n".join(summarize_study(near_chance_study.paths, curricula=False))
    page = get_page_text(near_chance_study)
    assert "Wrong labels: cannot estimate. The models are too close to chance" in summary
    assert "cannot estimate the number of wrong labels" in page and "too close to chance" in page
    assert "Flagged labels" not in summary and "estimate is imprecise" not in summary + page
    assert read_metadata(near_chance_study.paths.scores)["wrong_labels"] == {"estimate": None, "low": 0, "high": 300}


def test_null_probabilities_leave_the_queue_ranks_subsets_and_export_usable(near_chance_study, tmp_path):
    scores, directory = near_chance_study.read_table("scores"), near_chance_study.paths.directory
    assert scores.label_error_probability.isna().all() and scores.suggested_label.isna().all()
    assert not scores.label_issue.any() and not near_chance_study.list_nan_columns()
    queue = review_order(scores.assign(outlier_issue=False, duplicate_group=None))
    assert len(queue) == 300 and scores.difficulty[queue].is_monotonic_decreasing
    assert build_study_payload(Study(near_chance_study.paths, curricula=False))["wrongLabels"] is None
    assert sorted(near_chance_study.read_table("ranks").difficulty) == list(range(300))
    deepcurl.export(directory, tmp_path / "subset", keep=0.5)
    assert len(np.load(tmp_path / "subset" / "data.npz")["labels"]) == len(deepcurl.select(directory, 0.5)) == 150


def test_without_flags_the_headline_is_an_upper_bound_that_names_the_excluded_class(tmp_path):
    dataset, _ = SEPARABLE.draw_dataset(0)
    dataset["labels"] = np.array(["ant", "bee", "cat", "<b>rare"])[
        np.where(dataset["groups"] < 3, 3, dataset["labels"])
    ]
    study = run_embedding_study(tmp_path, dataset)
    high = round(read_metadata(study.paths.scores)["wrong_labels"]["high"])
    assert 1 <= high <= 5
    assert f"Wrong labels: probably at most {high}, excluding the class '<b>rare'." in summarize_study(
        study.paths, False
    )
    assert re.search(f"at most {high} labels? (is|are) wrong, excluding the class '<b>rare'", get_page_text(study))


def test_groups_of_a_study_widen_its_range(tmp_path, monkeypatch):
    dataset, true_classes = Scenario((1,) * 4, 3.0, 0.05, 100, 10, 0.7).draw_dataset(0)
    counts = read_metadata(run_embedding_study(tmp_path, dataset).paths.scores)["wrong_labels"]
    assert counts["low"] <= (dataset["labels"] != true_classes).sum() <= counts["high"]
    monkeypatch.setattr("deepcurl.issues.uncertainty.compute_design_effect", lambda values, groups: 1.0)
    (directory := tmp_path / "independent").mkdir()
    independent = read_metadata(run_embedding_study(directory, dataset).paths.scores)["wrong_labels"]
    assert counts["high"] - counts["low"] > 1.5 * (independent["high"] - independent["low"])


def write_relabel_decisions(path, labels_by_row):
    pd.DataFrame({"id": list(labels_by_row), "action": "relabel", "label": labels_by_row.values()}).to_csv(
        path, index=False
    )
    return str(path)


def test_a_relabel_is_not_reported_as_a_deliberate_flip(tmp_path):
    decisions = write_relabel_decisions(tmp_path / "decisions.csv", {0: 1})
    study = run_embedding_study(tmp_path, SEPARABLE.draw_dataset(0)[0], decisions=decisions)
    assert study.read_table("detection").empty and study.read_table("calibration").noise_auc.isna().all()
    assert "This study injected" not in get_page_text(study)


def test_under_label_noise_decided_rows_do_not_count_against_detection(tmp_path):
    dataset, _ = SEPARABLE.draw_dataset(0)
    scores = run_embedding_study(tmp_path, dataset, label_noise=0.1).read_table("scores")
    is_flipped = scores.label != scores.clean_label
    flipped_row, clean_row = is_flipped.idxmax(), is_flipped.idxmin()
    labels_by_row = {flipped_row: scores.clean_label[flipped_row], clean_row: (scores.label[clean_row] + 1) % 3}
    decisions = write_relabel_decisions(tmp_path / "decisions.csv", labels_by_row)
    study = run_embedding_study(tmp_path, dataset, label_noise=0.1, decisions=decisions)
    expected_recall = study.read_table("scores").label_issue[is_flipped].drop(flipped_row).mean()
    assert study.read_table("detection").set_index("score").recall["label_issue"] == pytest.approx(expected_recall)
    assert "injected 15 label flips" in get_page_text(study)
