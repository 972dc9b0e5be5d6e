"""The training and held-out rows of each ensemble member: repeated, stratified, grouped k-fold.

A cycle is one repeat of k-fold, in which every example is held out at least once.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from deepcurl.utils.hashing import create_rng


def get_cycle_length(holdout: float) -> int:
    """Return the number of members in a cycle, ceil(1 / holdout), for the held-out fraction `holdout` in (0, 1)."""
    return math.ceil(round(1 / holdout, 6))


@dataclass(frozen=True)
class Split:
    """The split of one member, which is independent of the ensemble's size. The field names enter cache keys."""

    seed: int
    member: int  # the member's index in the ensemble
    holdout: float  # the held-out fraction
    position: int  # the member's index among those with the same `holdout`

    @classmethod
    def from_member(cls, seed: int, member: int, holdouts: list[float]) -> Self:
        """Return the split of the member with the index `member`. Members are assigned `holdouts` round-robin."""
        position, holdout_index = divmod(member, len(holdouts))
        return cls(seed, member, holdouts[holdout_index], position)

    @property
    def cycle(self) -> int:
        return self.position // get_cycle_length(self.holdout)

    @property
    def model_seed(self) -> int:
        return int(create_rng(self.seed, "member", self.member).integers(2**31))

    def get_held_out_mask(self, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return a boolean mask (N,) of the held-out rows, given the `labels` and `groups` (N,) of the dataset.

        Fold k holds the stratified positions in [k · holdout, (k + 1) · holdout). The last fold wraps around past 1.
        """
        rng = create_rng(self.seed, "split", self.holdout, self.cycle)
        positions = assign_stratified_positions(labels, groups, rng)
        fold = self.position % get_cycle_length(self.holdout)
        mask: np.ndarray = (positions // self.holdout == fold) | ((positions + 1) // self.holdout == fold)
        return mask


def assign_stratified_positions(labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a position (N,) in [0, 1) for each row: evenly spaced within a class, and equal within a group.

    `labels` and `groups` are (N,). A group counts toward the class of its first row. Each class has its own offset,
    so that small classes and remainders are distributed evenly over the folds.
    """
    _, first_rows, row_groups, group_sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    _, group_classes = np.unique(labels[first_rows], return_inverse=True)
    order = np.lexsort((rng.random(len(group_classes)), group_classes))
    group_classes, group_sizes = group_classes[order], group_sizes[order]
    class_sizes = np.bincount(group_classes, weights=group_sizes)
    class_starts = np.cumsum(class_sizes) - class_sizes
    starts_in_class = np.cumsum(group_sizes) - group_sizes - class_starts[group_classes]
    class_offsets = (rng.permutation(len(class_sizes)) + rng.random()) / len(class_sizes)
    group_positions = np.empty(len(order))
    group_positions[order] = (starts_in_class + class_offsets[group_classes] * group_sizes) / class_sizes[group_classes]
    return group_positions[row_groups]
