"""Pool the logits of several ensembles into calibrated log-probabilities of new examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from deepcurl.scores.calibration import MAX_FITTED_LOGITS, fit_temperature
from deepcurl.utils.hashing import get_fixed_permutation
from deepcurl.utils.metrics import compute_log_softmax


class Logits(NamedTuple):
    held_out: np.ndarray  # (N, C) of the study's examples; NaN in a row that no valid member held out
    new: np.ndarray  # (M, C) of the new examples


def pool_logits(ensembles: Sequence[Logits], labels: np.ndarray) -> Logits:
    """Return the calibrated log-probabilities of `ensembles`, given the `labels` (N,) of the study's examples.

    Each ensemble is scaled by its own temperature, and the log-probabilities are averaged. That mean is
    underconfident, since it is more accurate than its terms, so it gets a temperature too.
    """
    calibrated = [_calibrate_logits(logits, labels) for logits in ensembles]
    counts = sum(np.isfinite(logits.held_out[:, :1]) for logits in calibrated)
    held_out = sum(np.nan_to_num(logits.held_out) for logits in calibrated) / np.where(counts, counts, np.nan)
    return _calibrate_logits(Logits(held_out, np.mean([logits.new for logits in calibrated], 0)), labels)


def _calibrate_logits(logits: Logits, labels: np.ndarray) -> Logits:
    rows = np.flatnonzero(np.isfinite(logits.held_out[:, 0]))
    rows = rows[get_fixed_permutation(len(rows))[: max(1000, MAX_FITTED_LOGITS // logits.new.shape[1])]]
    temperature = fit_temperature(logits.held_out[rows], labels[rows], "nll")
    return Logits(*(compute_log_softmax((values / temperature).astype(np.float32)) for values in logits))
