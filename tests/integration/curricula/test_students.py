"""Grids of students, through a study's jobs."""

import numpy as np
import pytest
from helpers.studies import MLP, PAIR, SmallStudy
from helpers.synthetic_data import write_npz_dataset

from deepcurl.config.schema import Student
from deepcurl.curricula.design import Run
from deepcurl.curricula.schedules import SCHEDULES
from deepcurl.pipeline.batching import StudentBatches
from deepcurl.pipeline.jobs import curricula as curriculum_jobs
from deepcurl.pipeline.validation import resolve_config
from deepcurl.study.student_store import StudentStore


@pytest.fixture
def run_curriculum(tmp_path, monkeypatch):
    """A function that runs a curriculum, always in the same study. It returns the study and the newly trained runs."""
    test_path = write_npz_dataset(tmp_path / "test.npz", np.arange(45) % 3, seed=1)
    train_run = curriculum_jobs._start_student

    def run_study(**curriculum):
        trained_runs = []

        def record_run(context, store, run, *arguments):
            trained_runs.append(run)
            return train_run(context, store, run, *arguments)

        monkeypatch.setattr(curriculum_jobs, "_start_student", record_run)
        curricula = {"c": {"steps": 10, "batch_size": 8, "lr": 0.05, **curriculum}}
        study = SmallStudy(tmp_path, test=test_path, ensembles={"a": {**MLP, **PAIR}}, curricula=curricula)
        if not study.paths.ranks.exists():
            study.run_members().run_scoring()
        return study.run_curricula(), trained_runs

    return run_study


def test_every_schedule_is_trained_with_its_iid_and_random_order_baselines(run_curriculum):
    study, _ = run_curriculum(schedule=list(SCHEDULES), score="depth_2d", seeds=1, steps=20)
    runs, verdict = study.read_table("curricula"), study.read_table("verdict")
    ordered = {"fixed", "paced", "class_balanced", "baby_step", "one_pass", "prune", "self_paced_curriculum"}
    assert set(runs.schedule[runs.order == "random"]) == set(verdict.schedule[verdict.against == "random"]) == ordered
    assert set(verdict.schedule[verdict.against == "iid"]) == ordered | {"self_paced", "sam"}
    assert (runs.phase == "final").all() and runs.test_accuracy.median() > 0.8
    assert set(verdict.verdict) == {"no verdict: fewer than three seeds"}
    assert study.read_table("curves").query("arm == 0").step.tolist() == list(range(2, 21, 2))
    assert study.list_nan_columns() == []


def test_identical_runs_are_trained_once_and_a_larger_grid_trains_only_its_new_cells(run_curriculum):
    study, trained_runs = run_curriculum(score=["margin", "loss"], a=[0, 0.5], b=[0.2, 1], seeds=1)
    assert len(trained_runs) == len(set(trained_runs))
    searched_cells = [run.student for run in trained_runs if run.seed > 0]
    searched_arms = {(cell.schedule, cell.order, cell.score) for cell in searched_cells}
    assert len(searched_cells) == len(searched_arms) == 4  # i.i.d., two scores, one random order
    assert (study.read_table("curricula").phase == "search").sum() == 12
    _, new_runs = run_curriculum(score=["margin", "loss"], a=[0, 0.5, 0.9], b=[0.2, 1], seeds=1)
    assert {run.student.a for run in new_runs} == {0.9}


def test_a_diverged_student_is_marked_and_does_not_affect_the_rest_of_the_grid(run_curriculum):
    study, _ = run_curriculum(lr=[1e30, 0.05])
    runs = study.read_table("curricula")
    diverged = runs[runs.diverged]
    assert len(diverged) == 3 and (diverged.phase == "search").all() and diverged.test_accuracy.isna().all()
    assert runs[~runs.diverged].test_accuracy.notna().all() and study.read_table("verdict").p.notna().all()
    study, _ = run_curriculum(lr=1e30)
    assert set(study.read_table("verdict").verdict) == {"no verdict: a final run diverged"}
    assert study.list_nan_columns() == []


def test_the_order_follows_the_score_and_validation_is_a_stratified_fifth(run_curriculum):
    study, _ = run_curriculum(schedule="iid", seeds=1)
    store, margins = StudentStore(study.paths, 0, False), study.read_table("scores").margin

    def get_rows(order, seed=0):
        return store.get_training_rows(Run(Student(score="margin", order=order), seed))[1]

    assert margins[get_rows("easy_first")].is_monotonic_decreasing
    assert margins[get_rows("hard_first")].is_monotonic_increasing
    assert sorted(get_rows("random")) == list(range(60)) and (get_rows("random") != get_rows("random", 1)).any()
    assert np.bincount(store.test.labels[store.held_out.validation]).tolist() == [3, 3, 3]


def test_a_final_job_depends_only_on_the_search_jobs_of_its_arm():
    grid = {"score": ["margin", "loss"], "a": [0.2, 0.4, 0.8], "steps": 20_000, "seeds": 2}
    study = {"data": "cifar10", "ensembles": {"full": {}}, "curricula": {"c": grid}}
    batches = StudentBatches(resolve_config({"studies": {"s": study}}).studies["s"].curricula)
    dependency_counts = []
    for name, (final_entry,) in batches.phases["final"].items():  # each run of 20,000 steps is a separate job
        searches = [batches.phases["search"][search] for search in batches.list_required_searches("final", name)]
        cells = {entry.arm.cells[0] for (entry,) in searches}
        assert cells == (set(final_entry.arm.cells) if len(final_entry.arm.cells) > 1 else set())
        dependency_counts.append(len(searches))
    assert sorted(dependency_counts) == [0, 0, 3, 3, 3, 3, 3, 3]  # the i.i.d. arm has no search
