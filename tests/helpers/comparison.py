"""Simulated curriculum comparisons."""

from functools import cache

import numpy as np

from deepcurl.config.schema import Curriculum, Student
from deepcurl.curricula.comparison import build_comparison_tables


def build_grid(score_count, pace_count, seeds=3):
    cells = [Student(score=f"score{i}", a=0.1 * (j + 1)) for i in range(score_count) for j in range(pace_count)]
    return {"c": Curriculum(cells=cells, seeds=seeds)}


def simulate_comparison(curricula, trial, compute_gain=lambda student: 0):
    """Return the tables for accuracies with per-seed and per-run noise, which validation and test share."""
    rng = np.random.default_rng(trial)
    get_seed_noise = cache(lambda seed: rng.normal(0, 0.02))

    @cache
    def simulate_result(run):
        accuracy = 0.7 + compute_gain(run.student) + get_seed_noise(run.seed) + rng.normal(0, 0.01)
        return {"diverged": False, "val_accuracy": accuracy, "test_accuracy": accuracy, "test_top5": 1, "curve": []}

    return build_comparison_tables(curricula, simulate_result, 10_000, lambda run: 0)
