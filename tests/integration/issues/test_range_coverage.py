"""How often the estimated range of label errors contains the true count, over repeated simulations."""

import numpy as np
import pytest
from helpers.simulated_logits import simulate_logits

from benchmarks.coverage import Scenario
from deepcurl.issues.label_errors import estimate_label_errors


@pytest.mark.parametrize(
    "scenario",
    [Scenario((1,) * 5, 3.0, 0.05, 100, 10, 0.8), Scenario((2, 1), 3.5, 0.1, 60, 15, 0.5)],
    ids=["five_classes", "two_unequal_classes"],
)
def test_range_covers_groups_that_are_mislabeled_together(scenario):
    covered_counts = {"grouped": 0, "independent": 0}
    for seed in range(8):
        logits, labels, groups, true_classes = simulate_logits(scenario, seed)
        results = {
            "grouped": estimate_label_errors(logits, labels, groups=groups),
            "independent": estimate_label_errors(logits, labels),
        }
        np.testing.assert_array_equal(results["grouped"].probability, results["independent"].probability)
        for name, errors in results.items():
            covered_counts[name] += errors.low <= (labels != true_classes).sum() <= errors.high
        assert results["grouped"].high < len(labels) / 3
    assert covered_counts["grouped"] >= 7 > covered_counts["independent"]
