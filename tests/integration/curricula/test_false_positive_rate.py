"""The search, the final runs and the significance tests together, over many simulated studies."""

import numpy as np
import pytest
from helpers.comparison import build_grid, simulate_comparison


@pytest.mark.parametrize(("score_count", "pace_count"), [(1, 1), (1, 30), (6, 3)])
def test_with_equal_true_means_the_false_positive_rate_is_at_most_the_significance_level(score_count, pace_count):
    curricula = build_grid(score_count, pace_count)
    trials = [simulate_comparison(curricula, trial).verdicts for trial in range(500)]
    assert np.mean([any(row["verdict"] == "better" for row in rows) for rows in trials]) <= 0.05
