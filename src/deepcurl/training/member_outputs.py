"""The outputs of a trained member. Studies of precomputed probabilities use this module without importing torch."""

from dataclasses import dataclass
from typing import Self

import numpy as np

MIN_PROBABILITY = 1e-9


@dataclass
class MemberOutputs:
    held_out_rows: np.ndarray  # (H,) indices into the dataset
    logits: np.ndarray  # (H, C), of `held_out_rows`
    training_rows: np.ndarray  # (T,) indices into the dataset
    dynamics: dict[str, np.ndarray]  # (T,) for each training-dynamics score, of `training_rows`
    diverged: bool
    class_vectors: list[list[float]] | None  # (C, D) for a cosine head, otherwise None

    @classmethod
    def from_probabilities(cls, probabilities: np.ndarray) -> Self:
        """Represent out-of-sample `probabilities` (N, C) as a member that holds out every example."""
        logits = np.log(np.maximum(probabilities, MIN_PROBABILITY))
        return cls(np.arange(len(logits)), logits, np.arange(0), {}, False, None)
