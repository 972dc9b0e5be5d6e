"""Order unlabeled examples by how much their labels would improve a head: greedy Bayesian optimal design.

The head's logit is modeled as a Gaussian process on the embeddings. Each pick is the example whose label most reduces
the summed posterior variance of the examples near a decision boundary (Cohn 1996). Uncertainty sampling alone would
pick many similar examples, and atypical ones whose labels say nothing about the others.
"""

import numpy as np

from deepcurl.probes.embeddings import l2_normalize
from deepcurl.utils.hashing import get_fixed_permutation

MAX_CANDIDATE_COUNT = 2500
MAX_PICK_COUNT = 500
NOISE_VARIANCE = 0.3  # of one label, relative to the prior variance of an example on a decision boundary
TEMPERATURE = 2  # softens the probabilities, because the boundaries will move as labels are added


def compute_labeling_ranks(probabilities: np.ndarray, embeddings: np.ndarray, tiers: np.ndarray) -> np.ndarray:
    """Return a permutation (N,) of `range(N)`: each example's rank, where 0 is the first to label.

    `probabilities` (N, C) are calibrated, and `embeddings` (N, D) are centered. A lower value of `tiers` (N,) always
    ranks first. In each tier, the `MAX_CANDIDATE_COUNT` most uncertain examples compete for the first `MAX_PICK_COUNT`
    ranks. The others follow by descending uncertainty.
    """
    probabilities = probabilities ** (1 / TEMPERATURE)
    probabilities /= probabilities.sum(1, keepdims=True)
    uncertainty = compute_boundary_uncertainty(probabilities)
    rows = get_fixed_permutation(len(tiers))  # breaks ties
    rows = rows[np.argsort(-uncertainty[rows], kind="stable")]
    order = []
    for tier in np.unique(tiers):
        tier_rows = rows[tiers[rows] == tier]
        candidates = tier_rows[:MAX_CANDIDATE_COUNT]
        vectors = l2_normalize(embeddings[candidates])
        # A label informs only the boundaries between the classes that its example may have.
        class_vectors = np.sqrt(probabilities[candidates] * uncertainty[candidates, None], dtype=np.float32)
        covariance = (vectors @ vectors.T) * (class_vectors @ class_vectors.T)
        picks = select_by_variance_reduction(covariance, min(len(candidates), MAX_PICK_COUNT), NOISE_VARIANCE)
        order += [candidates[picks], np.delete(tier_rows, picks)]
    return np.argsort(np.concatenate(order))


def compute_boundary_uncertainty(probabilities: np.ndarray) -> np.ndarray:
    """Return 4 q (1 − q) (N,), where q is the best class's share of the two highest `probabilities` (N, C)."""
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return np.asarray(4 * first * second / (first + second) ** 2)


def select_by_variance_reduction(covariance: np.ndarray, count: int, noise_variance: float) -> np.ndarray:
    """Return `count` distinct indices into `covariance` (N, N), each of which most reduces its trace when observed.

    An observation subtracts a rank-one term. Those are kept as factors, so a pick costs one matrix-vector product.
    """
    factors = np.zeros((count, len(covariance)), covariance.dtype)
    variances = covariance.diagonal().astype(np.float64)
    squared_norms = np.square(covariance).sum(0, dtype=np.float64)  # of the columns of the posterior covariance
    picks = np.empty(count, np.int64)
    for step in range(count):
        picks[step] = pick = np.argmax(squared_norms / (variances + noise_variance))
        previous = factors[:step]
        factors[step] = (covariance[pick] - previous[:, pick] @ previous) / np.sqrt(variances[pick] + noise_variance)
        factor = factors[step]
        product = covariance @ factor - previous @ factor @ previous
        squared_norms += factor * (factor * (factor @ factor) - 2 * product)
        variances -= np.square(factor)
        squared_norms[pick] = -np.inf
    return picks
