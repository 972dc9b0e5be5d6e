"""Coverage-based subset selection: the most representative examples of each class, weighted by difficulty."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deepcurl.curricula.pacing import compute_fraction_count
from deepcurl.data.grouping import find_first_occurrences
from deepcurl.errors import DeepCurlError
from deepcurl.probes.embeddings import l2_normalize
from deepcurl.probes.knn.engines import select_gram_function
from deepcurl.utils.hashing import get_fixed_permutation

KERNEL_WIDTH = 0.5
MAX_BLOCK_SIZE = 2000
"""The maximum number of examples whose pairwise similarities are in memory together."""
MAX_CANDIDATES_PER_SELECTION = 20

type GramFunction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Candidates:
    """The N examples to select from. Each array has one row per example."""

    labels: np.ndarray  # consecutive class indices from 0
    difficulty: np.ndarray  # higher is harder, and NaN is hardest
    raw_difficulty: np.ndarray  # a score that is not rank-transformed, for the published rules
    embeddings: np.ndarray | None  # (N, D), L2-normalized
    is_flagged: np.ndarray  # as a label issue or an outlier
    is_reviewed: np.ndarray  # whether a decision exists for the example
    duplicate_groups: np.ndarray  # equal for duplicates
    duplicate_ranks: np.ndarray | None = None  # within a group, 0 for the best file
    pixel_knn_accuracy: float = 0.0  # in [0, 1], from `compute_pixel_knn_accuracy`
    raw_embeddings: np.ndarray | None = None  # of one model, unnormalized, for `moderate` and `d2`
    forgetting: np.ndarray | None = None  # for `d2`

    @cached_property
    def easiest_first(self) -> np.ndarray:
        """All rows by ascending difficulty, with flagged rows last."""
        return np.lexsort((get_fixed_permutation(len(self.labels)), self.difficulty, self.is_flagged))

    @cached_property
    def class_rows(self) -> list[np.ndarray]:
        """The rows of each class, in the order of `easiest_first`."""
        rows = self.easiest_first[np.argsort(self.labels[self.easiest_first], kind="stable")]
        return np.split(rows, np.cumsum(np.bincount(self.labels))[:-1])

    @cached_property
    def is_eligible(self) -> np.ndarray:
        """A mask (N,) of one unflagged example per duplicate group: its best file.

        Only the files that share the label and status of a reviewed example, or else of the easiest, are considered.
        In a class without such an example, the easiest is eligible.
        """
        order = self.easiest_first[np.argsort(~self.is_reviewed[self.easiest_first], kind="stable")]
        if self.duplicate_ranks is not None:
            leaders = np.empty_like(order)
            leaders[order] = order[find_first_occurrences(self.duplicate_groups[order].tolist())]
            statuses = np.stack([self.labels, self.is_reviewed, self.is_flagged])
            differs_from_leader = (statuses != statuses[:, leaders]).any(0)
            order = order[np.lexsort((self.duplicate_ranks[order], differs_from_leader[order]))]
        is_eligible = np.zeros(len(order), bool)
        is_eligible[order[np.unique(self.duplicate_groups[order], return_index=True)[1]]] = True
        is_eligible &= ~self.is_flagged
        is_eligible[[rows[0] for rows in self.class_rows if not is_eligible[rows].any()]] = True
        return is_eligible


def compute_subset_size(labels: np.ndarray, keep: float) -> int:
    """Return floor(`keep` × N) for `labels` (N,). Raise if that is less than the number of classes."""
    subset_size, class_count = compute_fraction_count(len(labels), keep, 0), len(np.unique(labels))
    if not class_count:
        raise DeepCurlError("every example is dropped, so there is nothing to select from")
    if subset_size < class_count:
        min_fraction = math.ceil(class_count / len(labels) * 1e6) / 1e6
        raise DeepCurlError(
            f"a fraction of {keep:g} is {subset_size:,} of {len(labels):,} examples, too few to include each of the "
            f"{class_count:,} classes: keep at least {min_fraction:g}"
        )
    return subset_size


def allocate_class_quotas(class_sizes: np.ndarray, capacities: np.ndarray, subset_size: int) -> np.ndarray:
    """Apportion `subset_size` by `class_sizes` (C,) with the Sainte-Laguë method. Quotas are in [1, `capacities`]."""
    slot_classes = np.repeat(np.arange(len(class_sizes)), capacities)
    slot_ranks = np.arange(len(slot_classes)) - np.repeat(np.cumsum(capacities) - capacities, capacities)
    slot_order = np.argsort(np.where(slot_ranks > 0, (slot_ranks + 0.5) / class_sizes[slot_classes], 0), kind="stable")
    return np.bincount(slot_classes[slot_order[:subset_size]], minlength=len(class_sizes))


def compute_pixel_knn_accuracy(vectors: np.ndarray, labels: np.ndarray) -> float:
    """Return the leave-one-out 1-NN accuracy of `vectors` (N, D) by cosine, rescaled so chance is 0 and perfect 1."""
    unit_vectors = l2_normalize(vectors)
    similarities = unit_vectors @ unit_vectors.T
    np.fill_diagonal(similarities, -np.inf)
    accuracy = np.mean(labels[similarities.argmax(1)] == labels)
    chance_accuracy = np.square(np.bincount(labels) / len(labels)).sum()
    return max(0.0, float((accuracy - chance_accuracy) / max(1 - chance_accuracy, 1e-9)))


def compute_difficulty_exponent(fraction: float, pretrained: bool, pixel_knn_accuracy: float = 0.0) -> float:
    """Return the log ratio of the weights of a class's hardest and easiest examples, when `fraction` is kept.

    A student trained from scratch benefits from easy examples only if data is scarce for the task (Sorscher et al.
    2022), which a low `pixel_knn_accuracy` indicates.
    """
    if pretrained:
        return 1.5 * min(1, 2 * fraction)
    return (1 - 1 / fraction) * min(1, 1.5 * (1 - pixel_knn_accuracy) ** 2)


def select_by_herding(cosines: np.ndarray, weights: np.ndarray, subset_size: int) -> np.ndarray:
    """Return `subset_size` distinct indices by kernel herding (Chen et al. 2010), from pairwise `cosines` (N, N).

    Each step greedily minimizes the maximum mean discrepancy between the subset and all rows under `weights` (N,).
    """
    kernel = np.exp((cosines - 1) / KERNEL_WIDTH)
    target_similarity = (kernel @ (weights / weights.sum()).astype(np.float32)).astype(np.float64)
    subset_similarity = kernel.diagonal().astype(np.float64) / 2
    indices = np.empty(subset_size, np.int64)
    for step in range(subset_size):
        indices[step] = index = np.argmax(target_similarity - subset_similarity / (step + 1))
        target_similarity[index] = -np.inf
        subset_similarity += kernel[index]
    return indices


def _select_by_quantiles(weights: np.ndarray, subset_size: int) -> np.ndarray:
    """Return distinct indices at evenly spaced quantiles of `weights`, shuffled. A collision takes the next index."""
    offsets = np.arange(subset_size)
    indices = np.searchsorted(np.cumsum(weights), (offsets + 0.5) / subset_size * weights.sum())
    indices = np.maximum.accumulate(indices - offsets) + offsets
    return np.minimum(indices, len(weights) - subset_size + offsets)[get_fixed_permutation(subset_size)]


def _select_within_class(
    embeddings: np.ndarray | None, rows: np.ndarray, quota: int, exponent: float, compute_gram: GramFunction
) -> list[np.ndarray]:
    """Select `quota` of a class's `rows`, which are sorted easiest first. Return the selected rows of each block.

    A large class is subsampled, then split into interleaved blocks that each contribute an equal part of `quota`.
    """
    log_weights = exponent * (np.arange(len(rows)) + 0.5) / len(rows)
    weights = np.exp(log_weights - log_weights.max())
    if embeddings is None:
        return [rows[_select_by_quantiles(weights, quota)]]
    if len(rows) > (max_row_count := max(MAX_BLOCK_SIZE, MAX_CANDIDATES_PER_SELECTION * quota)):
        indices = np.arange(max_row_count) * len(rows) // max_row_count
        rows, weights = rows[indices], weights[indices]
    block_count = math.ceil(len(rows) / MAX_BLOCK_SIZE)
    selections = []
    for block in range(block_count):
        block_rows, block_quota = rows[block::block_count], len(range(block, quota, block_count))
        cosines = compute_gram(embeddings[block_rows].astype(np.float32))
        selections.append(block_rows[select_by_herding(cosines, weights[block::block_count], block_quota)])
    return selections


def select_by_coverage(candidates: Candidates, subset_size: int, pretrained: bool) -> np.ndarray:
    """Return at most `subset_size` eligible rows, for a student that is `pretrained` or trains from scratch.

    Every prefix of the result has approximately the class proportions of the data.
    """
    labels, is_eligible = candidates.labels, candidates.is_eligible
    exponent = compute_difficulty_exponent(subset_size / len(labels), pretrained, candidates.pixel_knn_accuracy)
    quotas = allocate_class_quotas(np.bincount(labels), np.bincount(labels[is_eligible]), subset_size)
    embedding_size = 0 if candidates.embeddings is None else candidates.embeddings.shape[1]
    pair_count = sum(min(len(rows), MAX_BLOCK_SIZE) * len(rows) for rows in candidates.class_rows)
    compute_gram = select_gram_function(embedding_size * pair_count)
    selections = []
    for rows, quota in zip(candidates.class_rows, quotas.tolist(), strict=True):
        eligible_rows = rows[is_eligible[rows]]
        selections += _select_within_class(candidates.embeddings, eligible_rows, quota, exponent, compute_gram)
    relative_ranks = np.concatenate([np.arange(len(selection)) / len(selection) for selection in selections])
    return np.concatenate(selections)[np.argsort(relative_ranks, kind="stable")]


def sample_matched_subset(
    reference_rows: np.ndarray, candidate_rows: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a random subset of `candidate_rows` with the same class sizes as `reference_rows`."""
    shuffled_rows = rng.permutation(candidate_rows)
    rows_by_class = shuffled_rows[np.argsort(labels[shuffled_rows], kind="stable")]
    sorted_labels = labels[rows_by_class]
    ranks_in_class = np.arange(len(rows_by_class)) - np.searchsorted(sorted_labels, sorted_labels)
    class_sizes = np.bincount(labels[reference_rows], minlength=labels.max() + 1)
    return rows_by_class[ranks_in_class < class_sizes[sorted_labels]]
