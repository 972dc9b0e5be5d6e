"""A relabel may name a class that the source does not have."""

import numpy as np
import pandas as pd
import pytest
from helpers.errors import get_error_message
from helpers.report import write_page
from helpers.studies import MLP, PAIR, SmallStudy
from helpers.synthetic_data import write_npz_dataset

import deepcurl
from deepcurl.report.summary import summarize_study
from deepcurl.utils.parquet import read_arrays, read_metadata


def test_a_new_class_needs_the_option_only_when_it_is_first_read(study):
    path = study.write_decisions("10,relabel,Horse", "11,relabel,horse ")
    assert "--allow-new-classes" in get_error_message(study.score_dataset, path)
    assert study.score_dataset(path, allow_new_classes=True) == {10: "Horse", 11: "Horse"}
    assert study.score_dataset(study.write_decisions("12,relabel,HORSE")) == dict.fromkeys([10, 11, 12], "Horse")


def test_precomputed_probabilities_give_a_new_class_no_probability_and_its_rows_no_score(study):
    study.run_job("heat_map", study.write_decisions("10,relabel,dog"), allow_new_classes=True)
    probabilities = read_arrays(study.paths.probabilities)["probabilities"]
    assert read_metadata(study.paths.probabilities)["classes"] == ["ant", "bee", "cat", "dog"]
    assert np.nanmax(probabilities[:, 3]) < 1e-3
    assert np.flatnonzero(study.read_scores().difficulty.isna()).tolist() == [10]
    assert summarize_study(study.paths, False)[0] == "Scored 60 examples in 4 classes."
    assert 10 in deepcurl.select(study.paths.directory, 0.5)


def test_heads_learn_a_new_class(embedding_study):
    study, rows = embedding_study, np.arange(0, 60, 4)
    study.arrays["embeddings"][rows] = np.random.default_rng(1).normal(-4, 0.3, (len(rows), 3))
    study.save_source()
    study.score_dataset(study.write_decisions(*(f"{row},relabel,dog" for row in rows)), allow_new_classes=True)
    assert (read_arrays(study.paths.probabilities)["probabilities"][rows].argmax(1) == 3).all()
    assert study.read_scores().difficulty.notna().all()


def test_a_relabel_does_not_recreate_a_class_that_was_removed_from_the_source(study):
    study.score_dataset(path := study.write_decisions("10,relabel,cat"))
    study.set_label(study.arrays["labels"] == "cat", "fox")
    assert study.score_dataset(path) == {} and "the class is no longer in the data: 1 (id 10)" in study.read_notices()


@pytest.fixture
def settings(tmp_path):
    """Integer classes, trained members, votes and a curriculum."""
    labels = np.arange(60) % 3
    np.save(tmp_path / "votes.npy", 4 * np.eye(3, dtype=int)[labels] + 1)
    return {
        "data": write_npz_dataset(tmp_path / "data.npz", labels),
        "test": write_npz_dataset(tmp_path / "test.npz", labels, seed=1),
        "human": str(tmp_path / "votes.npy"),
        "ensembles": {"network": {**MLP, **PAIR}},
        "curricula": {"paced": {"steps": 2, "batch_size": 16, "augment": "none", "seeds": 1}},
    }


def test_a_new_class_reaches_students_report_and_export_without_retraining_members(tmp_path, settings):
    weights = SmallStudy(tmp_path, **settings).run_job("scores").paths.get_ensemble("network").get_member(0).weights
    modified_at = weights.stat().st_mtime_ns
    (path := tmp_path / "decisions.csv").write_text("id,action,label\n0,relabel,7\n1,relabel,7\n")
    study = SmallStudy(tmp_path, **settings, decisions=str(path), allow_new_classes=True)
    study.run_job("diagnostics").run_job("heat_map").run_curricula()

    scores = study.read_table("scores")
    assert weights.stat().st_mtime_ns == modified_at
    assert scores.label[:3].tolist() == [7, 7, 2] and scores.human_share[:3].tolist() == pytest.approx([0, 0, 5 / 7])
    assert scores.confidence.isna().tolist() == [True] * 2 + [False] * 58
    assert pd.read_parquet(study.paths.curricula).test_accuracy.notna().all()
    assert '"classes": ["0", "1", "2", "7"]' in write_page(study.paths).report.read_text()
    assert np.load(deepcurl.export(study.paths.directory, tmp_path / "clean").data)["labels"][:3].tolist() == [7, 7, 2]


@pytest.mark.parametrize(("label", "expected"), [("dog", "classes are integers"), ("-1", "other than -1")])
def test_a_new_class_must_be_a_valid_label_of_the_source(tmp_path, settings, label, expected):
    (path := tmp_path / "decisions.csv").write_text(f"id,action,label\n0,relabel,{label}\n")
    study = SmallStudy(tmp_path, **settings, decisions=str(path), allow_new_classes=True)
    assert expected in get_error_message(study.run_job, "decide")
