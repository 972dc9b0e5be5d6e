"""The predictions for new examples: as the columns of `predictions.parquet`, and as the terminal's text."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from deepcurl.data.dataset import PreparedDataset
from deepcurl.report.formatting import format_count
from deepcurl.utils.parquet import to_arrow_array

ISSUE_NAMES = {
    "label": ("flagged label", "flagged labels"),
    "outlier": ("outlier", "outliers"),
    "quality": ("low-quality image", "low-quality images"),
    "duplicate": ("duplicate of the study's data", "duplicates of the study's data"),
}


@dataclass(frozen=True)
class Predictions:
    """Each array has one value for each of the M `examples`. A class is an index into the classes of `data`."""

    data: PreparedDataset  # the study's, after review
    examples: PreparedDataset
    labels: np.ndarray  # -1 for an unlabeled example
    predicted_classes: np.ndarray
    confidence: np.ndarray
    labeling_ranks: np.ndarray
    label_error_probability: np.ndarray  # NaN without a label or an estimate
    is_label_flagged: np.ndarray
    duplicate_rows: np.ndarray  # into `data`, or -1
    is_outlier: np.ndarray
    quality_issues: np.ndarray  # a name, or None

    @property
    def item_name(self) -> str:
        return "image" if self.examples.summary["size"] else "example"

    def get_issue_masks(self) -> dict[str, np.ndarray]:
        """Return a mask (M,) for each key of `ISSUE_NAMES` that was checked."""
        masks = {"label": self.is_label_flagged} if np.isfinite(self.label_error_probability).any() else {}
        masks["outlier"] = self.is_outlier
        if self.examples.summary["size"]:
            masks["quality"] = self.quality_issues.astype(bool)
        return masks | {"duplicate": self.duplicate_rows >= 0}

    def build_columns(self) -> dict[str, Any]:
        """Return the columns of `predictions.parquet`."""
        class_names = self.data.get_class_names(np.arange(self.data.class_count))
        columns = {
            "id": self.examples.ids if len(self.examples) else _take_values(self.data.ids, self.labels),
            "predicted_label": _take_values(class_names, self.predicted_classes),
            "confidence": self.confidence,
            "outlier_issue": self.is_outlier,
            "quality_issue": pa.array(self.quality_issues, pa.string()),
            "duplicate_of": _take_values(self.data.ids, self.duplicate_rows),
            "labeling_rank": self.labeling_ranks,
        }
        if (self.labels >= 0).any():
            columns["label"] = _take_values(class_names, self.labels)
            columns["label_issue"] = self.is_label_flagged
            columns["label_error_probability"] = self.label_error_probability
        return columns

    def summarize_results(self) -> list[str]:
        """Return the terminal's lines. The first describes the predictions alone."""
        is_labeled = self.labels >= 0
        total = format_count(len(self.labels), self.item_name if is_labeled.any() else f"unlabeled {self.item_name}")
        lines = [f"Predicted {total}, with a mean confidence of {self.confidence.mean():.1%}."]
        if is_labeled.any():
            agreement = (self.labels == self.predicted_classes)[is_labeled].mean()
            lines.append(f"The prediction matches {agreement:.1%} of {format_count(int(is_labeled.sum()), 'label')}.")
        counts = (
            format_count(int(mask.sum()), *ISSUE_NAMES[key]) if mask.any() else f"no {ISSUE_NAMES[key][1]}"
            for key, mask in self.get_issue_masks().items()
        )
        return [*lines, f"Found {', '.join(counts)}."]

    def describe_unchecked_labels(self) -> list[str]:
        """Return a line on the labels that have no error probability, if any."""
        if not (count := int(((self.labels >= 0) & np.isnan(self.label_error_probability)).sum())):
            return []
        return [
            f"Could not check {format_count(count, 'label')}: the study has too few examples of the class, or the "
            "predictions match the labels little better than chance."
        ]


def _take_values(values: np.ndarray, indices: np.ndarray) -> pa.Array:
    """Return `values[indices]`, with null where an index is -1."""
    return to_arrow_array(values).take(pa.array(indices, pa.int64(), mask=indices < 0))


def build_empty_predictions(data: PreparedDataset) -> Predictions:
    """Return predictions without rows, whose columns have the types of the study of `data`."""
    indices, values, mask = (np.empty(0, dtype) for dtype in (np.int64, np.float32, bool))
    examples = replace(data, labels=indices)
    return Predictions(
        data, examples, indices, indices, values, indices, values, mask, indices, mask, np.empty(0, object)
    )
