"""k-NN probe predictions (Baldock et al. 2021), with each vote weighted by exp(similarity / temperature)."""

from typing import NamedTuple

import numpy as np

from deepcurl.probes.knn.neighbors import Neighbors
from deepcurl.utils import metrics

TEMPERATURES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
"""The candidates of `fit_temperature`. A tie selects the first."""
MARGIN_TEMPERATURE = 0.1
"""For the score `neighbour_margin`. A calibrated temperature is lower, and would tie all easy examples."""
MAX_CALIBRATION_ROWS = 5000
VOTES_PER_CHUNK = 2**22


class Votes(NamedTuple):
    """Each field has a value for each example. Fractions are of the total vote weight, in [0, 1]."""

    prediction: np.ndarray  # the class with the largest fraction
    label_fraction: np.ndarray  # for the example's label
    max_other_fraction: np.ndarray  # the largest for any other class


def compute_weighted_votes(neighbors: Neighbors, labels: np.ndarray, rows: np.ndarray, temperature: float) -> Votes:
    """Return the votes for the examples `rows`. `neighbors` (N, k) and `labels` (N,) cover all examples."""
    class_count = max(2, int(labels.max()) + 1)
    votes = Votes(np.empty(len(rows), np.int32), np.empty(len(rows), np.float32), np.empty(len(rows), np.float32))
    chunk_size = max(1, VOTES_PER_CHUNK // max(class_count, neighbors.rows.shape[1]))
    for start in range(0, len(rows), chunk_size):
        chunk = slice(start, start + chunk_size)
        chunk_rows = rows[chunk]
        similarities = neighbors.similarities[chunk_rows]
        weights = np.exp((similarities - np.maximum(similarities[:, :1], -1)) / temperature)
        weights /= np.maximum(weights.sum(1, keepdims=True), 1e-30)
        flat_indices = np.arange(len(chunk_rows))[:, None] * class_count + labels[neighbors.rows[chunk_rows]]
        fractions = np.bincount(flat_indices.ravel(), weights.ravel(), len(chunk_rows) * class_count)
        fractions = fractions.reshape(-1, class_count)
        votes.prediction[chunk] = fractions.argmax(1)
        votes.label_fraction[chunk] = metrics.gather_label_values(fractions, labels[chunk_rows])
        votes.max_other_fraction[chunk] = metrics.get_max_other_class(fractions, labels[chunk_rows])
    return votes


def fit_temperature(neighbors: Neighbors, labels: np.ndarray, rows: np.ndarray) -> float:
    """Return the one of `TEMPERATURES` with the lowest expected calibration error on the first 5,000 `rows`."""
    rows = rows[:MAX_CALIBRATION_ROWS]

    def compute_calibration_error(temperature: float) -> float:
        votes = compute_weighted_votes(neighbors, labels, rows, temperature)
        confidence = np.maximum(votes.label_fraction, votes.max_other_fraction)
        return float(metrics.compute_calibration_gaps(confidence, votes.prediction == labels[rows]).mean())

    return min(TEMPERATURES, key=compute_calibration_error) if len(rows) else TEMPERATURES[0]


def compute_calibrated_votes(neighbors: Neighbors, labels: np.ndarray, held_out: np.ndarray) -> Votes:
    """Return the votes for all N examples, at cross-fitted temperatures.

    The rows of the boolean mask `held_out` (N,) are split into two folds, and each uses the temperature fitted on the
    other. The remaining rows use the geometric mean of the two temperatures.
    """
    held_out_rows = np.flatnonzero(held_out)
    first_fold, second_fold = (held_out_rows[fold] for fold in metrics.split_two_folds(len(held_out_rows)))
    first_temperature = fit_temperature(neighbors, labels, second_fold)
    second_temperature = fit_temperature(neighbors, labels, first_fold)
    partitions = [
        (first_fold, first_temperature),
        (second_fold, second_temperature),
        (np.flatnonzero(~held_out), (first_temperature * second_temperature) ** 0.5),
    ]
    inverse_order = np.argsort(np.concatenate([rows for rows, _ in partitions]))
    partition_votes = [compute_weighted_votes(neighbors, labels, rows, temperature) for rows, temperature in partitions]
    return Votes(*(np.concatenate(arrays)[inverse_order] for arrays in zip(*partition_votes, strict=True)))
