"""Detect members whose training failed, so that they are excluded from every average."""

from dataclasses import dataclass

import numpy as np

from deepcurl.data.splits import Split
from deepcurl.scores.inputs import MemberArtifacts
from deepcurl.utils import metrics

VALID_STATUS = "ok"


@dataclass
class MemberStatus:
    split: Split
    accuracy: float  # on the held-out rows; NaN if the member diverged
    status: str  # "ok", "diverged" or "collapsed"


def detect_collapsed_members(accuracies: np.ndarray, held_out_count: int, chance_accuracy: float) -> np.ndarray:
    """Return a boolean mask (M,) of members whose gain over `chance_accuracy` is under half the best member's gain.

    The gap to the best of `accuracies` (M,) must also exceed five standard errors on `held_out_count` rows. Such a
    member's loss exploded and became finite again, or it never started to learn.
    """
    best = np.nanmax(accuracies, initial=0)
    standard_error = np.sqrt(2 * best * (1 - best) / held_out_count) + 1 / held_out_count
    has_low_gain = accuracies - chance_accuracy < (best - chance_accuracy) / 2
    return np.asarray(has_low_gain & (best - accuracies > 5 * standard_error))


def compute_member_statuses(
    members: list[MemberArtifacts], labels: np.ndarray, groups: np.ndarray | None = None
) -> list[MemberStatus]:
    """Return the status of each of `members`. Only members with the same holdout fraction are compared.

    Rows that share one of `groups` (N,) are classified alike, so the effective sample size (Kish) is below N.
    """
    group_sizes = np.ones(len(labels)) if groups is None else np.bincount(groups)
    effective_count = len(labels) ** 2 / np.square(group_sizes, dtype=float).sum()
    accuracies = np.array([np.nan if member.diverged else member.accuracy for member in members])
    statuses = np.array(["diverged" if member.diverged else VALID_STATUS for member in members], dtype=object)
    for holdout in {member.split.holdout for member in members}:
        indices = np.flatnonzero([member.split.holdout == holdout for member in members])
        held_out_count = max(1, round(holdout * effective_count))
        chance_accuracy = metrics.compute_majority_accuracy(labels)
        statuses[indices[detect_collapsed_members(accuracies[indices], held_out_count, chance_accuracy)]] = "collapsed"
    return [MemberStatus(member.split, accuracies[index], statuses[index]) for index, member in enumerate(members)]
