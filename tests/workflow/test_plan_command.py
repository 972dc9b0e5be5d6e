"""`deepcurl plan` through real Snakemake. These are dry runs, and need no Slurm."""

import shutil
import tarfile

import pytest
import yaml
from helpers.workflow_project import CHECKOUT
from integration.compatibility.write_studies import ARCHIVE_DIRECTORY

from deepcurl.errors import DeepCurlError
from deepcurl.pipeline.cost.command import compute_workflow_cost


def list_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_slurm_profile_and_overrides_shape_the_jobs(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPCURL_CACHE", str(tmp_path / "cache"))
    shutil.copytree(CHECKOUT / "slurm", tmp_path / "slurm")
    study = {"data": "cifar10", "ensembles": {"net": {"members": 64}}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"studies": {"big": study}}))
    arguments = "all_scores --profile slurm --cores 1 --config members_per_job=16 --set-resources train:cpus_per_task=6"
    cost = compute_workflow_cost(arguments.split(), tmp_path)
    training = cost["stages"]["train"]
    assert (training["job_count"], training["model_count"], training["basis"]) == (4, 64, "assumed")
    assert training["cpu_hours"] == pytest.approx(6 * training["gpu_hours"])
    assert cost["cluster"] == {"job_count": 4 + 3, "max_job_count": 100}  # with search, survey and scores
    assert "report" not in cost["stages"]
    assert not (tmp_path / "results").exists()
    assert not (tmp_path / "cache").exists()


def test_finished_study_of_an_earlier_release_trains_nothing_and_is_not_modified(tmp_path):
    with tarfile.open(ARCHIVE_DIRECTORY / "b1149ff_finished.tar.xz") as archive:
        archive.extractall(tmp_path)
    times_before = list_modification_times(tmp_path / "results")
    cost = compute_workflow_cost(["--cores", "1", "--forcerun", "train"], tmp_path)
    assert cost["stages"]["train"]["job_count"] == 1
    assert cost["stages"]["train"]["model_count"] == 0
    assert list_modification_times(tmp_path / "results") == times_before


def test_unreadable_source_is_one_error_line(tmp_path):
    (tmp_path / "data.parquet").write_text("not a table")
    (tmp_path / "config.yaml").write_text("studies: {tiny: {data: data.parquet, ensembles: {net: {}}}}")
    with pytest.raises(DeepCurlError, match=r"^studies\.tiny[^\n]*data\.parquet[^\n]*$"):
        compute_workflow_cost(["--cores", "1"], tmp_path)
