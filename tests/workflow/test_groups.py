"""Groups of members under Snakemake: their sizes, their failures, and that they change no value."""

import shutil

import pytest
from helpers.paths import CHECKOUT
from helpers.workflow_project import SCORES

from deepcurl.pipeline.steps import STEPS

SLURM_PROFILE = ["--profile", str(CHECKOUT / "slurm"), "--configfile", str(CHECKOUT / "config.yaml")]


def test_shipped_cifar10h_study_needs_few_gpu_jobs(new_study):
    planned = new_study.count_planned_jobs(*SLURM_PROFILE, "--config", "run=cifar10h")
    assert planned["train"] == planned["probe"] == 64
    job_counts = new_study.count_snakemake_jobs()
    gpu_job_count = sum(count for rule, count in job_counts.items() if rule in STEPS and STEPS[rule].uses_gpu)
    assert job_counts["train"] == 8
    assert gpu_job_count <= (64 + 75) / 4  # 64 members and 75 students, each once a job


@pytest.mark.parametrize(
    ("options", "expected_job_count", "expected_resources"),
    [
        ("--group-components member=4 --default-resources gpu=0", 16, {"gpu=0", "cpus_per_task=4"}),
        ("--set-resources train:runtime=100 --default-resources gpu=2", 22, {"gpu=1", "runtime=100"}),
    ],
)
def test_snakemakes_settings_size_the_groups(new_study, options, expected_job_count, expected_resources):
    new_study.count_planned_jobs("results/cifar10h/scores.parquet", *SLURM_PROFILE, *options.split())
    assert new_study.count_snakemake_jobs()["train"] == expected_job_count
    resources = new_study.output.partition("rule train:")[2].partition("resources: ")[2].partition("\n")[0]
    assert expected_resources <= set(resources.split(", "))
    assert ("not gpu=2" in new_study.output) == ("gpu=2" in options)


def test_request_for_one_member_trains_only_that_member(new_study):
    new_study.ensemble["members"] = 4
    planned = new_study.count_planned_jobs("results/tiny/ensembles/net/member_2/logits.parquet")
    assert planned == {"prepare": 1, "attach": 1, "decide": 1, "check": 1, "train": 1}


def test_failed_member_costs_the_others_nothing_and_its_retry_gives_the_same_table(completed_study, reference_study):
    shutil.rmtree(completed_study.paths.ensembles)
    completed_study.paths.scores.unlink()
    completed_study.get_member(0).checkpoint.mkdir(parents=True)  # which the member cannot replace
    assert "train-net-0 failed" in completed_study.run_until_error(SCORES)
    assert completed_study.count_snakemake_jobs()["train"] == 1
    assert completed_study.get_member(1).neighbours.exists()
    completed_study.get_member(0).checkpoint.rmdir()
    assert completed_study.run_snakemake(SCORES) == {"train-0", "probe-0", "search", "survey", "scores"}
    completed_study.assert_same_tables(reference_study)


def test_forcing_the_probes_runs_them_again_and_trains_nothing(completed_study):
    trainings, inode = completed_study.snapshot_trained_models(), completed_study.get_member(1).neighbours.stat().st_ino
    (completed_study.directory / "pinned").hardlink_to(completed_study.get_member(1).neighbours)
    assert completed_study.run_snakemake(SCORES, "--forcerun", "probe") == {"probe-0", "probe-1", "scores"}
    assert completed_study.get_member(1).neighbours.stat().st_ino != inode
    assert completed_study.snapshot_trained_models() == trainings


def test_deleted_weights_are_not_needed_for_scores(completed_study):
    completed_study.get_member(1).weights.unlink()
    completed_study.get_member(1).checkpoint.unlink()
    completed_study.ensemble["calibration"] = "brier"
    assert completed_study.count_planned_jobs(SCORES) == {"scores": 1}
    completed_study.ensemble["k"] = 3
    assert completed_study.count_planned_jobs(SCORES)["train"] == 1
