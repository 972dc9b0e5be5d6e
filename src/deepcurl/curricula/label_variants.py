"""The versions of a training set that `deepcurl evaluate` compares, and the comparison of their students.

A variant is an array (N,) of class indices, with `EXCLUDED` for the rows that it does not train on.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from deepcurl.curricula.significance import PairedContrast, compare_on_test_set

ORIGINAL, REVIEWED, FLAGS_DROPPED, FLAGS_RELABELED = "original", "reviewed", "flags_dropped", "flags_relabeled"
EXCLUDED = -1
BASELINE, SAME_AS_ORIGINAL = "baseline", "same data as original"  # values of the column `verdict`


def build_variants(
    original_labels: np.ndarray,
    reviewed_labels: np.ndarray,
    is_dropped: np.ndarray,
    is_flagged: np.ndarray,
    suggested_labels: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return the four variants by name. All arguments are (N,). Flags are applied after the decisions."""
    reviewed = np.where(is_dropped, EXCLUDED, reviewed_labels)
    is_flagged = is_flagged & ~is_dropped
    return {
        ORIGINAL: original_labels,
        REVIEWED: reviewed,
        FLAGS_DROPPED: np.where(is_flagged, EXCLUDED, reviewed),
        FLAGS_RELABELED: np.where(is_flagged, suggested_labels, reviewed),
    }


def find_first_identical_variants(variants: Mapping[str, np.ndarray]) -> dict[str, str]:
    """Return, for each name, the name of the first variant with the same labels. Only those need a student."""
    return {
        name: next(other_name for other_name, other in variants.items() if np.array_equal(labels, other))
        for name, labels in variants.items()
    }


def compare_variants(
    variants: Mapping[str, np.ndarray], correctness: Mapping[str, np.ndarray], test_groups: np.ndarray
) -> list[dict[str, Any]]:
    """Return a row of `evaluation.parquet` for each of `variants`.

    `correctness` has an array (seeds, M) for each distinct variant, as `compare_on_test_set` takes it.
    """
    tested_names = [name for name in correctness if name != ORIGINAL]
    contrasts = compare_on_test_set([correctness[name] for name in tested_names], correctness[ORIGINAL], test_groups)
    contrast_by_name = dict(zip(tested_names, contrasts, strict=True))
    rows = []
    for name, trained_name in find_first_identical_variants(variants).items():
        no_gain = PairedContrast(0.0, 0.0, 0.0, verdict=BASELINE if name == ORIGINAL else SAME_AS_ORIGINAL)
        is_included = variants[name] != EXCLUDED
        rows.append(
            {
                "variant": name,
                "test_accuracy": float(correctness[trained_name].mean()),
                **asdict(contrast_by_name.get(trained_name, no_gain)),
                "example_count": int(is_included.sum()),
                "relabeled_count": int((is_included & (variants[name] != variants[ORIGINAL])).sum()),
            }
        )
    return rows
