"""The inputs of scoring. They may come from trained members, from linear heads, or from a user's probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from deepcurl.config.schema import Ensemble
from deepcurl.data.splits import Split

ArtifactName = Literal["logits", "dynamics", "neighbours", "cosines"]


@dataclass(frozen=True)
class MemberArtifacts:
    """The stored outputs of one member. Arrays are read on demand, because a whole ensemble's may exceed memory."""

    split: Split
    accuracy: float  # on the held-out rows
    diverged: bool
    read_columns: Callable[[ArtifactName, list[str] | None], dict[str, np.ndarray]]  # None reads every column
    layers: Sequence[str] = ()  # the names of the probed layers


@dataclass(frozen=True)
class ScoreInputs:
    """Everything that `compute_scores` reads, for N examples and C classes."""

    ids: np.ndarray  # (N,)
    class_names: np.ndarray  # (C,)
    labels: np.ndarray  # (N,) indices into `class_names`
    clean_labels: np.ndarray | None  # (N,) the labels before `label_noise`; None without label noise
    ensembles: dict[str, Ensemble]
    members: dict[str, list[MemberArtifacts]]  # by ensemble name; a snapshot omits unfinished ensembles and members
    seed: int = 0
    votes: dict[str, np.ndarray] | None = None  # `votes` (N, C) and `reaction_time` (N,)
    human_score_names: Sequence[str] = ()  # the human scores that `votes` supports
    extra_scores: dict[str, tuple[np.ndarray, Any]] = field(default_factory=dict)  # values (N,), and "easy" or "hard"
    relabeled_mask: np.ndarray | None = None  # (N,) the rows whose label a decision changed
    dropped_mask: np.ndarray | None = None  # (N,) the rows that a decision dropped
    groups: np.ndarray | None = None  # (N,) equal for rows that are held out together
