"""Detect low-quality images in two stages: metrics of each image, then thresholds relative to the dataset."""

from deepcurl.issues.quality.detection import QUALITY_ISSUES, QualityIssues, detect_quality_issues
from deepcurl.issues.quality.metrics import METRIC_NAMES, compute_quality_metrics

__all__ = ["METRIC_NAMES", "QUALITY_ISSUES", "QualityIssues", "compute_quality_metrics", "detect_quality_issues"]
