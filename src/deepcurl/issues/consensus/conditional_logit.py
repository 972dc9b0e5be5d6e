"""A softmax over a few options whose scores are linear in their features, fitted to soft counts."""

from collections.abc import Sequence

import numpy as np

PRIOR_PRECISION = 4.0  # of the Gaussian prior on each weight, which matters only for a few hundred rows
MAX_STEP = 0.5


class ConditionalLogit:
    """softmax(weights · `features` + `offsets`) over the first axis of `offsets` (options, ...).

    `features` is (F, options, ...), and `prior_weights` (F,) is the mean of the prior and the starting point.
    """

    def __init__(self, features: np.ndarray, offsets: np.ndarray | float, prior_weights: Sequence[float]) -> None:
        self._features, self._offsets = features.astype(np.float32), np.float32(offsets)
        self._prior_weights = np.array(prior_weights, np.float64)
        self._set_weights(self._prior_weights)

    def _set_weights(self, weights: np.ndarray) -> None:
        scores = np.tensordot(weights.astype(np.float32), self._features, 1) + self._offsets
        exponentials = np.exp(scores - scores.max(0))
        self.weights, self.probabilities = weights, exponentials / exponentials.sum(0)

    def update_weights(self, counts: np.ndarray) -> None:
        """Take one Newton step toward the maximum a posteriori weights for `counts` (options, ...)."""
        weight_count = len(self.weights)
        centered = (self._features - (self._features * self.probabilities).sum(1, keepdims=True)).reshape(
            weight_count, -1
        )
        counts = counts.astype(np.float32)
        gradient = centered @ counts.ravel() - PRIOR_PRECISION * (self.weights - self._prior_weights)
        hessian = (centered * (self.probabilities * counts.sum(0)).ravel()) @ centered.T
        step = np.linalg.solve(hessian + PRIOR_PRECISION * np.eye(weight_count), gradient)
        self._set_weights(self.weights + step / max(1, np.abs(step).max() / MAX_STEP))
