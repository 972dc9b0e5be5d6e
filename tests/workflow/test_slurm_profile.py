"""Naming an account or a partition keeps what the profile says. These are dry runs, and need no Slurm."""

import json
import re
import shutil

import numpy as np
import pytest
import yaml
from helpers.workflow_project import CHECKOUT, SCORES, WorkflowProject, build_tiny_study
from snakemake.resources import Resources

from deepcurl.config.serialization import to_json_value
from deepcurl.pipeline.allocation import Allocation
from deepcurl.pipeline.plan import Plan
from deepcurl.pipeline.profiles import merge_default_resources, read_allocation
from deepcurl.pipeline.workflow_run import RESOLVED_CONFIG_ENV, select_run_config


@pytest.fixture
def profiles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(CHECKOUT / "slurm", "slurm")
    profile = yaml.safe_load((path := tmp_path / "slurm/config.yaml").read_text())
    profile["default-resources"] |= {"slurm_partition": "research", "cpus_per_task": 3}
    path.write_text(yaml.safe_dump(profile))
    (tmp_path / "lab.yaml").write_text("default-resources: {slurm_account: lab}")


def test_account_on_the_command_line_keeps_the_gpu_and_the_partition(profiles, tmp_path):
    project = WorkflowProject(tmp_path, build_tiny_study(tmp_path))
    project.run_snakemake("--dry-run", SCORES, "--profile", "slurm", "--default-resources", "slurm_account=lab")
    requested = re.search(r"rule train:.*?resources: ([^\n]*)", project.output, re.S)[1].split(", ")
    assert {"gpu=1", "cpus_per_task=3", "slurm_account=lab", "slurm_partition=research"} <= set(requested)


@pytest.mark.parametrize(
    ("arguments", "defaults", "expected"),
    [
        ("--profile slurm --profile lab.yaml", {}, Allocation(1, 3)),
        ("--executor slurm", {}, Allocation(1, 4)),
        ("--profile slurm", {"gpu": 0}, Allocation(0, 3)),
        ("--cores 2", {}, None),
    ],
)
def test_default_resources_add_to_the_profiles(arguments, defaults, expected, profiles):
    assert (
        read_allocation(
            merge_default_resources(Resources.from_mapping({"slurm_account": "lab", **defaults}), arguments.split())
        )
        == expected
    )


def test_compute_node_plans_the_same_jobs_without_the_users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("vectors.npz", embeddings=np.eye(20), labels=np.arange(20) % 2)
    (tmp_path / "only_on_the_host.py").write_text("def build(): ...")
    studies = {"vectors": {"data": "vectors.npz"}, "custom": build_tiny_study(tmp_path, model="only_on_the_host:build")}
    host = Plan({"studies": studies}, 1, Allocation(1, 4))
    (tmp_path / "resolved.json").write_text(json.dumps(to_json_value(host.resolved_config)))
    for name in ("vectors.npz", "only_on_the_host.py"):
        (tmp_path / name).unlink()
    monkeypatch.setenv(RESOLVED_CONFIG_ENV, "resolved.json")
    node = Plan(select_run_config({"studies": studies}), 1, Allocation(1, 4))
    assert node.config == host.config
    for study, job in (("vectors", ("heads", "embeddings")), ("custom", ("train", "net", "0"))):
        assert node.studies[study].get_spec(job) == host.studies[study].get_spec(job)
