"""The probes of one member: its k-NN votes at each layer, and its embeddings' cosines with the class vectors."""

import numpy as np

from deepcurl.probes.embeddings import iterate_normalized_chunks, l2_normalize
from deepcurl.probes.knn.neighbors import Neighbors
from deepcurl.probes.voting import MARGIN_TEMPERATURE, compute_calibrated_votes, compute_weighted_votes
from deepcurl.utils.hashing import get_fixed_permutation

EASIEST_EXAMPLE_COUNT = 10


class LayerVotes:
    """Accumulates a member's k-NN votes for all N examples, from the shallowest layer to the softmax.

    `labels` (N,) are class indices. `held_out` and `training` are boolean masks (N,); a dropped row is in neither.
    """

    def __init__(self, labels: np.ndarray, held_out: np.ndarray, training: np.ndarray) -> None:
        self._labels, self.held_out, self.training = labels, held_out, training
        self.layers: list[str] = []
        self._columns: dict[str, list[np.ndarray]] = {}

    def add_layer(self, layer: str, neighbors: Neighbors) -> None:
        """Record the calibrated votes of each example's `neighbors` in the features of `layer`."""
        votes = compute_calibrated_votes(neighbors, self._labels, self.held_out)
        self.layers.append(layer)
        self._columns.setdefault("prediction", []).append(votes.prediction)
        self._columns.setdefault("label_share", []).append(votes.label_fraction)

    def add_last_hidden_layer(self, neighbors: Neighbors) -> None:
        """Record the votes at `MARGIN_TEMPERATURE`, from which the score `neighbour_margin` is computed."""
        votes = compute_weighted_votes(neighbors, self._labels, np.arange(len(self._labels)), MARGIN_TEMPERATURE)
        self._columns["broad_shares"] = [votes.label_fraction, votes.max_other_fraction]

    def build_columns(self) -> dict[str, np.ndarray]:
        """Return the columns `prediction` and `label_share`, both (N, layers), and `broad_shares` (N, 2)."""
        return {name: np.stack(arrays, 1) for name, arrays in self._columns.items()}


def compute_class_means(
    embeddings: np.ndarray, labels: np.ndarray, rows: np.ndarray, class_count: int, easiness: np.ndarray | None = None
) -> np.ndarray:
    """Return the mean (`class_count`, D) of each class's `embeddings` among `rows`, or NaN for an absent class.

    With `easiness`, which has a value for each of `rows`, only the 10 highest of each class are averaged.
    """
    if easiness is not None:
        permutation = get_fixed_permutation(len(rows))  # breaks ties independently of the input order
        rows = rows[permutation[np.argsort(-easiness[permutation], kind="stable")]]
    max_count = None if easiness is None else EASIEST_EXAMPLE_COUNT
    means = np.full((class_count, embeddings.shape[1]), np.nan, np.float32)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    present_labels, starts = np.unique(labels[rows], return_index=True)
    for label, class_rows in zip(present_labels, np.split(rows, starts[1:]), strict=True):
        means[label] = embeddings[class_rows[:max_count]].mean(0, dtype=np.float32)
    return means


def compute_class_cosines(embeddings: np.ndarray, rows: np.ndarray, class_vectors: np.ndarray) -> np.ndarray:
    """Return the float32 cosines (len(`rows`), C) between `embeddings[rows]` and `class_vectors` (C, D)."""
    directions = l2_normalize(class_vectors).T
    return np.concatenate([chunk @ directions for chunk in iterate_normalized_chunks(embeddings, rows)])


def compute_held_out_cosines(
    embeddings: np.ndarray, labels: np.ndarray, votes: LayerVotes, class_count: int, easiness: np.ndarray | None = None
) -> np.ndarray:
    """Return the cosines (held-out rows, `class_count`) with the class means of the training rows.

    `votes` provides the split. `easiness` has a value for each training row, as in `compute_class_means`.
    """
    class_vectors = compute_class_means(embeddings, labels, np.flatnonzero(votes.training), class_count, easiness)
    return compute_class_cosines(embeddings, np.flatnonzero(votes.held_out), class_vectors)
