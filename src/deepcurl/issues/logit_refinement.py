"""Refine the ensembles' held-out logits with a kernel classifier and the votes of the nearest neighbors.

Both use the joint embedding space, and neither sees the labels of an example's own group. Only a few scalars, such as
the temperatures, are fitted to all labels.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from deepcurl.issues.kernel_ridge import predict_out_of_group
from deepcurl.probes.knn.neighbors import Neighbors
from deepcurl.scores.calibration import fit_temperature
from deepcurl.utils import metrics
from deepcurl.utils.hashing import get_fixed_permutation

MIN_ROW_COUNT = 50
LOGITS_PER_CHUNK = 2**18
MIN_FIT_ROW_COUNT = 2000
KERNEL_WEIGHT, VOTE_WEIGHT = 0.55, 0.2  # the ensembles' logits have the remaining weight
VOTE_TEMPERATURE = 0.1  # a neighbor's weight is exp(similarity / VOTE_TEMPERATURE)
VOTE_SMOOTHING = 0.03  # added to each class's fraction of the votes before the logarithm
MAX_NET_LOSS = 1.0  # in standard errors of McNemar's test


def compute_neighbor_votes(
    graph: Neighbors, labels: np.ndarray, groups: np.ndarray, is_voter: np.ndarray, class_count: int
) -> sparse.csr_array:
    """Return each class's weighted fraction (N, C) of the `labels` (N,) of a row's neighbors in `graph`.

    A neighbor votes if it is in the mask `is_voter` (N,) and has another value of `groups` (N,). Without such a
    neighbor, the row is 0.
    """
    rows, columns = np.nonzero((graph.rows >= 0) & is_voter[graph.rows] & (groups[graph.rows] != groups[:, None]))
    weights = np.exp(graph.similarities[rows, columns].astype(np.float64) / VOTE_TEMPERATURE)
    weights /= np.bincount(rows, weights)[rows]
    voted_classes = labels[graph.rows[rows, columns]]
    return sparse.csr_array((weights.astype(np.float32), (rows, voted_classes)), (len(labels), class_count))


def _fit_logit_scale(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the factor that calibrates `scores` (N, C), of any scale, as the logits of `labels` (N,)."""
    std = max(float(np.sqrt(scores.var(1).mean())), 1e-6)
    return float(1 / (std * fit_temperature(scores / std, labels, "nll")[0]))


def fit_frequency_calibration(
    logits: np.ndarray, labels: np.ndarray, log_frequencies: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a scale (C,) and a bias (C,) that calibrate the row-centered `logits` (N, C) on `labels` (N,).

    Regularization shrinks a rare class's logits more than a common class's. The log-scale and the bias are linear in
    `log_frequencies` (C,), so there are three parameters, each with a standard normal prior.
    """
    logits, rows = logits.astype(np.float64), np.arange(len(labels))

    def compute_scale_and_bias(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.exp(parameters[0] + parameters[1] * log_frequencies), parameters[2] * log_frequencies

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale, bias = compute_scale_and_bias(parameters)
        log_probabilities = metrics.compute_log_softmax(logits * scale + bias)
        residuals = np.exp(log_probabilities)
        residuals[rows, labels] -= 1
        scale_gradient = (residuals * logits).sum(0) * scale
        gradient = [scale_gradient.sum(), scale_gradient @ log_frequencies, residuals.sum(0) @ log_frequencies]
        return parameters @ parameters / 2 - log_probabilities[rows, labels].sum(), gradient + parameters

    result = minimize(compute_loss, np.zeros(3), jac=True, method="L-BFGS-B", bounds=[(-3, 3)] * 3, tol=1e-6)
    return compute_scale_and_bias(result.x)


def _is_less_accurate(is_correct: np.ndarray, is_baseline_correct: np.ndarray) -> bool:
    """Return whether the mask `is_correct` (N,) loses to `is_baseline_correct` by over `MAX_NET_LOSS`."""
    net_loss = is_baseline_correct.sum() - is_correct.sum()
    return bool(net_loss > MAX_NET_LOSS * np.sqrt((is_correct != is_baseline_correct).sum()))


def refine_logits(
    logits: np.ndarray, embeddings: np.ndarray, graph: Neighbors, labels: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return held-out log-probabilities (N, C) that blend `logits` (N, C) with both classifiers.

    `embeddings` (N, D) have rows of norm 1, and `graph` has their nearest neighbors. A row that is NaN in `logits`
    stays NaN, and its label is not used. The result is `logits` itself if there are fewer than `MIN_ROW_COUNT` other
    rows, or if the blend agrees with fewer of the `labels` (N,).
    """
    class_count, is_observed = logits.shape[1], ~np.isnan(logits[:, 0])
    rows = np.flatnonzero(is_observed)
    if len(rows) < MIN_ROW_COUNT:
        return logits
    label_counts = np.bincount(labels[rows], minlength=class_count).astype(np.float32) + 1
    frequencies = label_counts / label_counts.mean()
    votes = compute_neighbor_votes(graph, labels, groups, is_observed, class_count)
    refined = predict_out_of_group(embeddings, labels, groups, is_observed, class_count)
    refined /= np.sqrt(frequencies)  # the standard deviation of a class's one-hot target

    def list_scores(rows: np.ndarray) -> list[np.ndarray]:
        return [logits[rows], refined[rows], np.log(votes[rows].toarray() / frequencies + VOTE_SMOOTHING)]

    fit_rows = rows[get_fixed_permutation(len(rows))[: max(MIN_FIT_ROW_COUNT, LOGITS_PER_CHUNK // class_count)]]
    weights = np.array([1 - KERNEL_WEIGHT - VOTE_WEIGHT, KERNEL_WEIGHT, VOTE_WEIGHT], np.float32)
    weights *= [_fit_logit_scale(scores, labels[fit_rows]) for scores in list_scores(fit_rows)]

    def blend_scores(rows: np.ndarray) -> np.ndarray:
        blended = np.tensordot(weights, list_scores(rows), 1)
        return np.asarray(blended - blended.mean(1, keepdims=True))

    scale, bias = fit_frequency_calibration(blend_scores(fit_rows), labels[fit_rows], np.log(frequencies))
    for chunk in np.array_split(rows, 1 + len(rows) * class_count // LOGITS_PER_CHUNK):
        refined[chunk] = metrics.compute_log_softmax(blend_scores(chunk) * scale + bias)
    is_correct, is_baseline_correct = ((values.argmax(1) == labels)[rows] for values in (refined, logits))
    return logits if _is_less_accurate(is_correct, is_baseline_correct) else refined
