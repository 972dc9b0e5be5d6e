"""One study on a real Slurm: a job is canceled, the controller is killed, and the same command finishes."""

import json
import math
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml
from helpers.slurm_cluster import SlurmCluster
from helpers.workflow_project import CHECKOUT, CURRICULA, WorkflowProject, build_tiny_study, wait_until

from deepcurl.pipeline import resources
from deepcurl.pipeline.plan import Plan

pytestmark = pytest.mark.slurm


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if os.geteuid() or not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("a private Slurm needs root, unshare, nsenter and ip")
    if subprocess.run(["unshare", "--net", "--pid", "--fork", "--mount-proc", "true"]).returncode:
        pytest.skip("a private Slurm needs namespaces, which are not allowed here")
    with SlurmCluster(tmp_path_factory.mktemp("slurm")).run_daemons() as running_cluster:
        yield running_cluster


def create_cluster_project(cluster, directory, study):
    """Return a checkout whose profile names a partition, as a user's would, and is quick to notice a job's end."""
    project = WorkflowProject(directory, study)
    shutil.copy(CHECKOUT / "Snakefile", directory)
    for name in ("workflow", "envs", "profiles", "slurm"):
        shutil.copytree(CHECKOUT / name, directory / name)
    profile = yaml.safe_load((directory / "slurm/config.yaml").read_text())
    profile["default-resources"] |= {"slurm_partition": "research", "cpus_per_task": 3}
    profile["slurm-init-seconds-before-status-checks"] = 2
    (directory / "slurm/config.yaml").write_text(yaml.safe_dump(profile))
    project.options = ["--cores", "all", "--profile", "slurm"]
    project.wrapper, project.environment = cluster.wrapper, cluster.environment.copy()
    # The node's GPU is a device file, which a job would reject.
    (directory / "site").mkdir()
    (directory / "site/sitecustomize.py").write_text(
        "import deepcurl.utils.hardware as h; h.diagnose_cuda = lambda: None"
    )
    project.environment["PYTHONPATH"] = os.pathsep.join(map(str, [directory / "site", CHECKOUT / "src"]))
    return project


def run_command(project, *arguments):
    """Return the output of `deepcurl`, run outside the cluster's namespaces like on another host."""
    command = [sys.executable, "-P", "-c", "import deepcurl.cli; deepcurl.cli.run_script()", *arguments]
    return subprocess.check_output(command, cwd=project.directory, text=True)


def run_status(project):
    return json.loads(run_command(project, "status", project.paths.directory, "--json"))


def run_plan(project):
    return json.loads(run_command(project, "plan", "--profile", "slurm", "--json"))


@pytest.fixture(scope="module")
def scenario(cluster, tmp_path_factory):
    directory = tmp_path_factory.mktemp("local")
    local = WorkflowProject(directory, build_tiny_study(directory, threads=1, members=4))
    local.run_snakemake(CURRICULA)
    project = create_cluster_project(cluster, tmp_path_factory.mktemp("remote"), local.study)
    project.config["members_per_job"] = 2
    with project.start_run() as controller:
        (canceled,) = wait_until(lambda: cluster.list_jobs()[1:2], controller)  # it waits for the one GPU
        cluster.run_command("scancel", canceled["JobId"])
        statuses = {"running": run_status(project)}
        wait_until(lambda: cluster.list_jobs()[2:], controller)
        wait_until(lambda: any(project.paths.state.glob("train-*.json")), controller)  # its group is still running
        controller.kill()
    orphans = [job for job in cluster.list_jobs() if job["JobState"] in ("PENDING", "RUNNING")]
    statuses["killed"] = run_status(project)
    trained = project.snapshot_trained_models()
    plans = [run_plan(project)]
    wait_until(lambda: any(project.paths.state.glob("probe-*.json")))  # by the orphaned group
    run_command(project, "snapshot", project.paths.directory)
    snapshots = [pd.read_parquet(project.paths.snapshot / "scores.parquet")]
    project.run_snakemake()
    plans.append(run_plan(project))
    run_command(project, "snapshot", project.paths.directory)
    snapshots.append(pd.read_parquet(project.paths.snapshot / "scores.parquet"))
    statuses["finished"] = run_status(project)
    return SimpleNamespace(
        local=local,
        project=project,
        canceled=canceled,
        orphans=orphans,
        trained=trained,
        statuses=statuses,
        plans=plans,
        snapshots=snapshots,
    )


def test_slurm_gives_the_local_tables_despite_the_interruptions(scenario):
    assert scenario.orphans
    assert scenario.project.read_tables().keys() == {"scores.parquet", "curricula.parquet"}
    scenario.project.assert_same_tables(scenario.local)
    assert scenario.project.paths.report.exists()
    assert set() < scenario.trained <= scenario.project.snapshot_trained_models()


def test_status_follows_the_run_through_the_loss_of_its_controller(scenario):
    running, killed, finished = scenario.statuses.values()
    members = [next(row for row in status["steps"] if row["step"] == "train") for status in (running, killed, finished)]
    assert running["state"] == "running"
    assert members[0]["total"] == 4 and members[0]["queued"] >= 2  # the canceled group has not started
    assert killed["state"] in ("orphaned", "dead")  # the running group may end before `status` starts
    assert 1 <= members[1]["finished"] < 4
    assert all(work["slurm_job"] for work in killed["running"])
    assert (finished["state"], members[2]["finished"], finished["failures"]) == ("finished", 4, [])
    assert all(row["finished"] == row["total"] for row in finished["steps"])


def test_snapshot_is_partial_after_the_interruption_and_then_equals_the_scores(scenario):
    partial, complete = scenario.snapshots
    pd.testing.assert_frame_equal(complete, pd.read_parquet(scenario.project.paths.scores))
    assert partial["id"].equals(complete["id"])
    assert partial["aum"].notna().any() and not partial["aum"].equals(complete["aum"])


def test_plan_has_gpu_work_until_the_study_is_complete(scenario):
    interrupted, finished = (plan["total"] for plan in scenario.plans)
    assert interrupted["gpu_hours"] > 0
    assert finished["gpu_hours"] == finished["cpu_hours"] == 0


def test_second_run_submits_nothing(scenario):
    assert scenario.project.run_snakemake() == set()


def test_only_the_heavy_rules_are_submitted_and_only_networks_get_gpus(scenario, cluster):
    requests = {
        (job["Comment"].split("_")[1], job.get("TresPerJob"), job["NumCPUs"], job["Partition"])
        for job in cluster.list_jobs()
    }
    assert requests == {
        ("train", "gres:gpu:1", "1", "research"),  # the ensemble sets `threads`
        ("embedding", "gres:gpu:1", "1", "research"),
        ("survey", "gres:gpu:1", "3", "research"),
        ("leaks", "gres:gpu:1", "3", "research"),
        ("scoring", None, "1", "research"),
        ("predict", None, "3", "research"),
        ("students", "gres:gpu:1", "3", "research"),
    }
    assert "net.0-1.probe" in cluster.list_jobs()[0]["Comment"] + cluster.list_jobs()[1]["Comment"]


def get_memory_mb(job):
    amount = job["MinMemoryNode"]
    return float(amount[:-1]) * {"M": 1, "G": 1024}[amount[-1]]


def test_memory_follows_the_data_as_prepared_in_the_same_run(scenario):
    settings = Plan({"studies": {"tiny": scenario.local.study}}, 1).config.studies["tiny"].ensembles["net"]
    shape = resources.DatasetShape(example_count=60, class_count=3, image_size=8, channel_count=3)
    needed = max(
        estimate(settings, shape).memory_mb
        for estimate in (resources.estimate_member_training, resources.estimate_member_probes)
    )
    assert get_memory_mb(scenario.canceled) == math.ceil(needed + resources.GPU_RUNTIME_MB)


def test_retry_requests_more_memory_and_time(scenario, cluster):
    _, first, retry = cluster.list_jobs()[:3]
    assert first["JobState"] == "CANCELLED"
    assert get_memory_mb(retry) == pytest.approx(1.5 * get_memory_mb(first), abs=2)
    assert (first["TimeLimit"], retry["TimeLimit"]) == ("00:11:00", "00:22:00")
