"""Bad input stops a run before any training, and the user's files are left alone."""

import os

import numpy as np
import pandas as pd
import pytest
from helpers.workflow_project import CURRICULA, SCORES, write_images


def name_missing_file(project):
    project.study["human"] = "nowhere.npy"


def add_unknown_key(project):
    project.ensemble["epoch"] = 3


def set_invalid_value(project):
    project.ensemble["lr"] = -1


def write_too_few_votes(project):
    np.save(project.directory / "votes.npy", np.ones((59, 3), int))
    project.study["human"] = "votes.npy"


def name_unknown_score(project):
    project.study["curricula"]["easy"]["score"] = "c_scor"


def name_unknown_extra_score(project):
    pd.DataFrame({"id": range(60), "blur": range(60)}).to_csv(project.directory / "mine.csv", index=False)
    project.study["extra_scores"] = "mine.csv"
    project.study["curricula"]["easy"]["score"] = "blurr"


def change_test_classes(project):
    write_images(project.study["test"], names=("cat", "dog", "owl"))


@pytest.mark.parametrize(
    ("break_input", "cause"),
    [
        (name_missing_file, "nowhere.npy"),
        (add_unknown_key, "did you mean 'epochs'"),
        (set_invalid_value, "net.lr"),
        (write_too_few_votes, "59"),
        (name_unknown_score, "'c_scor'"),
        (name_unknown_extra_score, "'blurr'"),
        (change_test_classes, "'owl'"),
    ],
)
def test_bad_input_is_named_in_one_line_before_any_training(new_study, break_input, cause):
    break_input(new_study)
    assert cause in new_study.run_until_error("--keep-going", CURRICULA)
    assert not new_study.paths.ensembles.exists()


@pytest.mark.parametrize("name", ["scores.parquet", "report.html", "logs/prepare.log"])
def test_file_that_deepcurl_did_not_write_is_kept(new_study, name):
    user_file = new_study.paths.directory / name
    user_file.parent.mkdir(parents=True)
    user_file.write_text("mine")
    assert "did not write" in new_study.run_until_error(SCORES)
    assert user_file.read_text() == "mine"


def test_users_table_at_an_output_path_is_kept(completed_study):
    pd.DataFrame({"mine": [1]}).to_parquet(completed_study.paths.scores)
    completed_study.ensemble["calibration"] = "brier"
    assert "scores.parquet" in completed_study.run_until_error(SCORES)
    assert list(pd.read_parquet(completed_study.paths.scores)) == ["mine"]


def test_repeated_key_is_rejected_in_any_config_file(new_study):
    (new_study.directory / "more.yaml").write_text("results: a\nresults: b\n")
    assert "more.yaml, line 2: the key 'results'" in new_study.run_until_error(SCORES, "--configfile", "more.yaml")


def test_truncated_outputs_are_rebuilt(completed_study, reference_study):
    trainings = completed_study.snapshot_trained_models()
    paths = completed_study.paths
    for path, size in {
        paths.scores: 100,
        paths.verdict: 0,
        paths.data.images: 200,
        completed_study.get_member(0).logits: 9,
    }.items():
        os.truncate(path, size)
    completed_study.run_snakemake(CURRICULA)
    completed_study.assert_same_tables(reference_study)
    assert completed_study.snapshot_trained_models() == trainings


def test_verdict_is_removed_with_its_curricula(completed_study):
    del completed_study.study["curricula"]
    completed_study.run_snakemake("all_prepared")
    assert not any(
        path.exists()
        for path in (completed_study.paths.verdict, completed_study.paths.curricula, completed_study.paths.curves)
    )
