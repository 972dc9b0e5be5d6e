"""Flag the images whose quality metrics are low both in absolute terms and for their dataset and class."""

from typing import NamedTuple

import numpy as np

from deepcurl.issues.quality.metrics import METRIC_NAMES


class Criterion(NamedTuple):
    """An image has `issue` if `metric` is below both `max_value` and `max_fraction` of its typical value."""

    issue: str
    metric: str
    max_value: float
    max_fraction: float


CRITERIA = (  # the first match names the issue, since a dark image also has low contrast
    Criterion("dark", "peak_brightness", 70, 0.4),
    Criterion("bright", "darkness", 26, 0.27),
    Criterion("bright", "unclipped_fraction", 0.45, 0.5),
    Criterion("low_contrast", "contrast", 42, 0.3),
    Criterion("noisy", "smoothness", 1 / 4.4, 0.35),
    Criterion("blurry", "sharpness", 0.42, 0.37),
    Criterion("blurry", "directional_sharpness", 0.23, 0.3),
    Criterion("blurry", "coarse_sharpness", 0.29, 0.3),
    Criterion("blurry", "edge_strength", 18, 0.09),
)
QUALITY_ISSUES = ("blank", "dark", "bright", "blurry", "low_contrast", "noisy")
MAX_BLANK_CONTRAST = 6  # gray levels; a flagged image with at most this contrast is named blank
MIN_CLASS_SIZE = 5


class QualityIssues(NamedTuple):
    names: np.ndarray  # (N,) objects: one of `QUALITY_ISSUES`, or None
    scores: np.ndarray  # (N,) from 0 to 1; below 0.5 exactly where `names` is not None


def _compute_typical_values(metrics: np.ndarray, labels: np.ndarray, reference_mask: np.ndarray) -> np.ndarray:
    """Return (N, metrics): the dataset's median, moved into the 95% confidence interval of the class's median.

    A class of line drawings or night scenes thus has its own values, while a small class with several defective
    images keeps the dataset's.
    """
    medians = np.median(metrics[reference_mask], 0)
    typical_values = np.tile(medians, (len(metrics), 1))
    order = np.argsort(labels, kind="stable")
    for rows in np.split(order, np.unique(labels[order], return_index=True)[1][1:]):
        class_metrics = metrics[rows[reference_mask[rows]]]
        if len(class_metrics) >= MIN_CLASS_SIZE:
            fractions = 0.5 + np.array([-1, 1]) / np.sqrt(len(class_metrics))
            typical_values[rows] = np.clip(medians, *np.quantile(class_metrics, fractions, 0))
    return typical_values


def detect_quality_issues(metrics: np.ndarray, labels: np.ndarray, reference_mask: np.ndarray) -> QualityIssues:
    """Return each image's issue and score, from the `metrics` (N, 9) of `compute_quality_metrics`.

    Typical values come from the rows of `reference_mask` (N,), so other rows affect only their own results. A row whose
    entry of `labels` (N,) is no class of the reference rows, such as -1, is compared with the whole dataset.
    The score is r / (1 + r), where r is the lowest ratio of a metric to its threshold.
    """
    issues, metric_names, max_values, max_fractions = zip(*CRITERIA, strict=True)
    values = metrics[:, [METRIC_NAMES.index(name) for name in metric_names]].astype(np.float64)
    thresholds = np.minimum(max_values, _compute_typical_values(values, labels, reference_mask) * max_fractions)
    # A metric whose typical value is 0 cannot be too low.
    ratios = np.divide(values, thresholds, out=np.full_like(values, np.inf), where=thresholds > 0)
    scores = 1 - 1 / (1 + ratios.min(1))
    names = np.array(issues, object)[(ratios < 1).argmax(1)]
    names[metrics[:, METRIC_NAMES.index("contrast")] <= MAX_BLANK_CONTRAST] = "blank"
    names[scores >= 0.5] = None
    return QualityIssues(names, scores)
