"""What a second run does, and what it skips."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers.workflow_project import CHECKOUT, CURRICULA, SCORES, write_images

MEMBERS = {"train-0", "train-1", "probe-0", "probe-1"}


def test_moved_results_need_no_work_and_still_notice_a_changed_setting(completed_study):
    completed_study.results = "elsewhere"
    (completed_study.directory / "results").rename(completed_study.directory / "elsewhere")
    assert completed_study.run_snakemake("elsewhere/tiny/curricula.parquet") == set()
    shutil.rmtree(completed_study.directory / ".snakemake")
    completed_study.ensemble["epochs"] += 1
    assert completed_study.count_planned_jobs("elsewhere/tiny/scores.parquet") == {
        "train": 2,
        "probe": 2,
        "search": 1,
        "survey": 1,
        "scores": 1,
    }


def test_deleted_target_is_rebuilt_alone(completed_study, reference_study):
    completed_study.paths.scores.unlink()
    assert completed_study.run_snakemake(SCORES) == {"scores"}
    completed_study.assert_same_tables(reference_study)


def test_more_members_train_only_the_new_ones(completed_study):
    completed_study.ensemble["members"] = 3
    assert completed_study.run_snakemake(SCORES) == {"train-2", "probe-2", "scores"}
    assert len(pd.read_parquet(completed_study.paths.members)) == 3
    assert completed_study.run_snakemake(SCORES) == set()


def test_ensemble_that_differs_only_in_its_probes_takes_the_first_ones_members(completed_study):
    completed_study.study["ensembles"]["wide"] = {**completed_study.ensemble, "k": 20, "members": 3}
    # No training would give this loss, so the new ensemble can have it only from the first one's file.
    checkpoint = completed_study.load_checkpoint(0)
    checkpoint["losses"][0] = 123
    before = completed_study.get_member(0).weights.stat()
    torch.save(checkpoint, completed_study.get_member(0).weights)
    os.utime(completed_study.get_member(0).weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert completed_study.count_planned_jobs(SCORES)["train"] == 3
    completed_study.run_snakemake(SCORES)
    wide = completed_study.paths.get_ensemble("wide")
    assert torch.load(wide.get_member(0).weights)["losses"][0] == 123
    assert pd.read_parquet(wide.get_member(1).logits).equals(pd.read_parquet(completed_study.get_member(1).logits))
    assert wide.get_member(2).logits.exists()
    assert completed_study.run_snakemake(SCORES) == set()


def test_more_frozen_members_train_only_the_new_heads(new_study):
    frozen = {"model": "timm/test_resnet", "pretrained": False, "frozen": True, "size": 32, "epochs": 2}
    new_study.ensemble.update(frozen)
    new_study.run_snakemake(SCORES)
    before = [new_study.get_member(index).logits.stat().st_mtime_ns for index in range(2)]
    new_study.ensemble["members"] = 4
    assert new_study.run_snakemake(SCORES) == {"heads", "probe_heads", "scores"}
    assert [new_study.get_member(index).logits.stat().st_mtime_ns for index in range(2)] == before
    assert len(pd.read_parquet(new_study.paths.members)) == 4


def change_everything_after_training(project):
    np.save(project.directory / "votes.npy", np.ones((60, 3), int))
    project.study.update(human="votes.npy", test=write_images(project.directory / "other.npz", seed=2))
    project.study["curricula"]["easy"]["score"] = "human_share"
    project.ensemble.update(k=3, calibration="brier")


def test_new_probes_calibration_votes_test_set_and_curricula_retrain_no_member(completed_study):
    change_everything_after_training(completed_study)
    assert set(completed_study.count_planned_jobs(CURRICULA)) == {
        *("attach", "check", "probe", "search", "survey", "leaks"),
        *("scores", "ranks", "students", "verdict"),
    }


def test_new_calibration_reruns_no_probe(completed_study):
    completed_study.ensemble["calibration"] = "brier"
    assert completed_study.run_snakemake(SCORES) == {"scores"}


def test_training_setting_is_noticed_beside_a_change_to_the_checks(completed_study):
    change_everything_after_training(completed_study)
    completed_study.ensemble["epochs"] += 1
    assert completed_study.count_planned_jobs(SCORES)["train"] == 2


def test_wider_grid_trains_only_its_new_cells(completed_study):
    grid = completed_study.study["curricula"]["easy"]
    grid.update(order="random", a=[0.4, 0.8])
    completed_study.run_snakemake(CURRICULA)
    before = completed_study.snapshot_trained_models()
    grid["a"].append(0.6)
    assert completed_study.run_snakemake(CURRICULA) == {"students", "verdict"}
    new = [path.read_text() for path, _ in completed_study.snapshot_trained_models() - before]
    assert new
    assert all('"a": 0.6' in run for run in new)


def test_changed_data_rebuilds_the_study_even_when_it_was_prepared_by_an_earlier_run(completed_study, reference_study):
    completed_study.study["data"] = write_images(completed_study.directory / "data.npz")
    assert completed_study.run_snakemake("results/tiny/prepared/data/summary.json") == {"prepare"}
    write_images(completed_study.directory / "data.npz", seed=5)
    assert completed_study.run_snakemake("results/tiny/prepared/data/summary.json") == {"prepare"}
    assert completed_study.run_snakemake(SCORES) == {
        "attach",
        "check",
        "decide",
        *MEMBERS,
        "search",
        "survey",
        "scores",
    }
    assert not np.array_equal(
        *(project.read_tables()["scores.parquet"]["aum"] for project in (completed_study, reference_study))
    )


def test_touched_data_retrains_nothing(completed_study, reference_study):
    before = completed_study.snapshot_trained_models()
    completed_study.study["data"] = str(shutil.copy(completed_study.study["data"], completed_study.directory))
    Path(completed_study.study["data"]).touch()
    assert {"prepare", "train-0", "students"} <= completed_study.run_snakemake(CURRICULA)
    assert completed_study.snapshot_trained_models() == before
    completed_study.assert_same_tables(reference_study)


def test_features_are_written_only_for_the_requested_member(completed_study):
    assert not list(completed_study.paths.ensembles.rglob("*features*"))
    assert completed_study.run_snakemake("results/tiny/ensembles/net/member_1/features.parquet") == {"features-1"}
    assert len(pd.read_parquet(completed_study.get_member(1).features)) == 60


def test_kept_features_give_the_same_table(completed_study, reference_study):
    completed_study.study["keep_features"] = True
    assert completed_study.run_snakemake(SCORES) == {"features-0", "features-1", "probe-0", "probe-1", "scores"}
    assert completed_study.get_member(0).features.exists()
    completed_study.assert_same_tables(reference_study)


@pytest.mark.parametrize("profile", [[], ["--profile", str(CHECKOUT / "slurm")]], ids=["local", "slurm"])
def test_shipped_cifar100_study_is_planned_without_data(new_study, profile):
    planned = new_study.count_planned_jobs(
        *profile, "--configfile", str(CHECKOUT / "config.yaml"), "--config", "run=cifar100"
    )
    assert planned["train"] == planned["probe"] == 64
    assert not (new_study.directory / "results").exists()


def test_new_students_weights_are_fetched_without_outdating_a_member(completed_study):
    completed_study.study["curricula"]["easy"]["model"] = "timm/resnet18.a1_in1k"
    assert set(completed_study.count_planned_jobs(CURRICULA)) == {"fetch", "students", "verdict"}
