"""The local runner and Snakemake write the same files, and agree on what is stale."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers.studies import FROZEN, MLP, PAIR, SmallStudy
from helpers.workflow_project import CHECKOUT, SCORES, WorkflowProject, write_images

from deepcurl.pipeline.local_runner import SCORING_STEPS, list_pending_jobs, run_study
from deepcurl.study.versions import STEP_VERSIONS, TRAINING_VERSION


def build_frozen_study(directory):
    return {"data": write_images(directory / "data.npz"), "ensembles": {"net": {**FROZEN, "epochs": 3}}}


def build_embedding_study(directory):
    for seed, name in enumerate(["data", "test"]):
        labels = np.arange(90) % 3
        values = 2 * np.eye(3, 8)[labels] + np.random.default_rng(seed).normal(size=(90, 8))
        labels[80:] = -1  # the data's unlabeled rows get predictions
        np.savez(directory / f"{name}.npz", embeddings=values, labels=labels)
    return {"data": str(directory / "data.npz"), "test": str(directory / "test.npz"), "curricula": {"c": {"steps": 9}}}


@pytest.mark.parametrize("build_study", [build_frozen_study, build_embedding_study])
def test_both_runners_write_the_same_files_with_the_same_values(tmp_path, build_study, monkeypatch):
    project = WorkflowProject(tmp_path, build_study(tmp_path))
    project.run_snakemake()
    monkeypatch.setenv("DEEPCURL_CACHE_GB", "0")
    local_directory = run_study(project.study, tmp_path / "local_directory", show_progress=False).directory
    workflow_directory = project.paths.directory
    actual, expected = (
        {path.relative_to(root) for path in root.rglob("*") if not {".deepcurl", "logs"} & set(path.parts)}
        for root in (local_directory, workflow_directory)
    )
    assert actual == expected
    for name in actual:
        if name.suffix == ".parquet":
            pd.testing.assert_frame_equal(
                pd.read_parquet(local_directory / name), pd.read_parquet(workflow_directory / name), check_exact=True
            )
    modification_time = (workflow_directory / "report.html").stat().st_mtime_ns
    run_study(project.study, workflow_directory, show_progress=False)
    assert (workflow_directory / "report.html").stat().st_mtime_ns == modification_time


@pytest.fixture
def list_pending_steps(tmp_path):
    """A function that returns the steps that a finished study would now run."""
    settings = {"ensembles": {"a": {**MLP, **PAIR}}, "data": write_images(tmp_path / "data.npz")}
    SmallStudy(tmp_path, **settings).run_job("scores")
    return lambda: {job.step for job in list_pending_jobs(SmallStudy(tmp_path, **settings).jobs, SCORING_STEPS)}


def test_default_that_is_changed_in_the_source_outdates_what_depends_on_it(completed_study, tmp_path):
    package = shutil.copytree(CHECKOUT / "src/deepcurl", tmp_path / "src/deepcurl")
    schema = package / "config/schema.py"
    schema.write_text(
        schema.read_text().replace("momentum: float = define_setting(0.9,", "momentum: float = define_setting(0.8,")
    )
    completed_study.environment["PYTHONPATH"] = str(package.parent)
    assert completed_study.count_planned_jobs(SCORES) == {"train": 2, "probe": 2, "search": 1, "survey": 1, "scores": 1}


def test_raised_version_outdates_its_step_and_those_after_it(list_pending_steps, monkeypatch):
    assert list_pending_steps() == set()
    assert STEP_VERSIONS["train"] == STEP_VERSIONS["students"] == TRAINING_VERSION
    monkeypatch.setitem(STEP_VERSIONS, "probe", 99)
    assert list_pending_steps() == {"probe", "scores"}
