"""Use the outputs of models that predate a new class: trained members, and the user's own probabilities.

Such a model cannot predict the new class. It gives that class a negligible probability, and has no held-out score for
the rows that were relabeled as it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deepcurl.config.schema import PROBABILITIES, Ensemble
from deepcurl.paths import EnsemblePaths
from deepcurl.scores.inputs import ArtifactName, MemberArtifacts
from deepcurl.study.member_store import open_member_artifacts
from deepcurl.study.reviewed_dataset import ReviewedDataset
from deepcurl.training.member_outputs import MIN_PROBABILITY


def pad_logits(logits: np.ndarray, class_count: int) -> np.ndarray:
    """Return `logits` (N, C) as (N, class_count). The added classes get `MIN_PROBABILITY` times the smallest one."""
    if logits.shape[1] == class_count:
        return logits
    padding = logits.min(1, keepdims=True) + np.float32(np.log(MIN_PROBABILITY))
    return np.concatenate([logits, padding.repeat(class_count - logits.shape[1], 1)], 1)


def mask_unlearned_relabels(
    logits: np.ndarray, reviewed: ReviewedDataset, is_class_too_small: np.ndarray
) -> np.ndarray:
    """Return `logits` (N, C) with NaN in the rows that were relabeled as a class too small for the models to learn.

    The noise model would take each such row as evidence that labels are wrong however confident the models are.
    """
    labels = reviewed.data.labels
    is_unlearned = is_class_too_small[labels] & (labels != reviewed.original_labels)
    return np.where(is_unlearned[:, None], np.float32("nan"), logits) if is_unlearned.any() else logits


def load_member_artifacts(
    paths: EnsemblePaths, settings: Ensemble, seed: int, reviewed: ReviewedDataset, indices: Sequence[int] | None = None
) -> list[MemberArtifacts]:
    """Return the members `indices`, by default all, with a column for each class of `reviewed.data`."""
    members = open_member_artifacts(paths, settings, seed, indices)
    has_heads = settings.frozen and settings.model != PROBABILITIES  # which already have every class
    if has_heads or reviewed.data.class_count == reviewed.source_class_count:
        return members
    return [_add_new_classes(member, reviewed) for member in members]


def _add_new_classes(member: MemberArtifacts, reviewed: ReviewedDataset) -> MemberArtifacts:
    """Return a view of `member` with a column for each new class, and without the held-out rows of those classes."""
    class_count = reviewed.data.class_count
    is_scored = ~reviewed.new_class_mask[member.read_columns("logits", ["row"])["row"]]

    def read_columns(artifact_name: ArtifactName, column_names: list[str] | None) -> dict[str, np.ndarray]:
        columns = member.read_columns(artifact_name, column_names)
        if artifact_name not in ("logits", "cosines"):  # only these two have a row for each held-out example
            return columns
        columns = {name: values[is_scored] for name, values in columns.items()}
        for name, values in columns.items():
            if name == "logits":
                columns[name] = pad_logits(values, class_count)
            elif values.ndim == 2:  # cosines: NaN stands for a class without a class vector
                columns[name] = np.pad(values, ((0, 0), (0, class_count - values.shape[1])), constant_values=np.nan)
        return columns

    return replace(member, read_columns=read_columns)
