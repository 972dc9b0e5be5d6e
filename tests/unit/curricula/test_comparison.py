"""The design of a comparison and its tables, on simulated results."""

import pytest
from helpers.comparison import build_grid, simulate_comparison

from deepcurl.config.schema import Curriculum, Student
from deepcurl.curricula.comparison import build_comparison_tables
from deepcurl.curricula.design import canonicalize_cell


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"a": 0, "pacing": "exp", "score": "aum"}, {"schedule": "iid"}),
        ({"b": 1, "shuffle": False}, {"schedule": "fixed"}),
        ({"schedule": "prune", "keep": 1}, {"schedule": "iid", "rho": 0.2}),
        ({"order": "random", "score": "aum"}, {"order": "random", "buckets": 3}),
        ({"schedule": "baby_step", "a": 0}, {"schedule": "baby_step", "b": 1, "bucket_epochs": 2}),
        ({"schedule": "self_paced_curriculum", "mu": 0, "score": "aum"}, {"schedule": "self_paced"}),
    ],
)
def test_cells_that_train_identically_have_the_same_canonical_form(first, second):
    assert canonicalize_cell(Student(**first)) == canonicalize_cell(Student(**second))


def test_a_true_gain_in_one_cell_is_detected_against_both_baselines():
    def compute_gain(student):
        return 0.1 if (student.score, student.order, student.a) == ("score1", "easy_first", 0.2) else 0

    rows = simulate_comparison(build_grid(2, 4, seeds=5), 0, compute_gain).verdicts
    detections = [(row["score"], row["a"], row["against"]) for row in rows if row["verdict"] == "better"]
    assert len(rows) == 4 and detections == [("score1", 0.2, "iid"), ("score1", 0.2, "random")]


def test_a_gain_from_pacing_alone_does_not_beat_the_random_order():
    rows = simulate_comparison(build_grid(1, 4, seeds=5), 0, lambda student: 0.1 if student.a == 0.2 else 0).verdicts
    assert {row["against"]: row["verdict"] for row in rows} == {"iid": "better", "random": "no detectable difference"}


def test_the_best_cell_is_selected_on_validation_accuracy_and_tested_on_other_seeds():
    def simulate_result(run):
        return {"val_accuracy": run.student.a, "test_accuracy": 1 - run.student.a, "curve": []}

    tables = build_comparison_tables(build_grid(1, 4), simulate_result, 100, lambda run: 0)
    rows = [row for row in tables.runs if row["schedule"] == "paced"]
    search_rows, final_rows = ([row for row in rows if row["phase"] == phase] for phase in ("search", "final"))
    assert len(search_rows) == 8 and [row["a"] for row in final_rows] == [0.4] * 6
    assert not {row["seed"] for row in search_rows} & {row["seed"] for row in final_rows}


def test_arms_are_compared_at_equal_steps_and_equal_kept_fractions():
    cells = [Student(schedule="prune", keep=keep, steps=steps) for keep in (0.3, 0.6) for steps in (10, 20)]
    tables = simulate_comparison({"c": Curriculum(cells=cells)}, 0)
    arms = {row["arm"]: row for row in tables.runs}
    assert len(tables.verdicts) == 8
    for row in tables.verdicts:
        baseline = arms[row["rival_arm"]]
        assert baseline["steps"] == row["steps"]
        assert baseline["keep"] == (row["keep"] if row["against"] == "random" else None)
