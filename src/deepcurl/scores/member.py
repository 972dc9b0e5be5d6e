"""The observations of one ensemble member, which are the argument of every per-member score function."""

from functools import cached_property

import numpy as np

from deepcurl.models.registry import COSINE_SCALE
from deepcurl.scores.calibration import cross_fit_temperature
from deepcurl.scores.inputs import MemberArtifacts
from deepcurl.utils import metrics


class Member:
    """One member's arrays, read on first access.

    Shapes use N examples, H held-out rows, T training rows, C classes and P probes. `held_out` (H,) and `training`
    (T,) are row indices. `labels` (H,) has the class index of each held-out row, and `all_labels` (N,) of every row.
    """

    def __init__(self, artifacts: MemberArtifacts, all_labels: np.ndarray, calibration: str) -> None:
        self._read_columns = artifacts.read_columns
        self.split, self.calibration = artifacts.split, calibration
        self.held_out: np.ndarray = self._read_columns("logits", ["row"])["row"]
        self.training: np.ndarray = self._read_columns("dynamics", ["row"])["row"]
        self.all_labels = all_labels
        self.labels: np.ndarray = all_labels[self.held_out]

    @cached_property
    def logits(self) -> np.ndarray:
        """The uncalibrated held-out logits (H, C)."""
        return self._read_columns("logits", ["logits"])["logits"]

    @cached_property
    def log_probabilities(self) -> np.ndarray:
        """The held-out log-probabilities (H, C), after temperature scaling by the method `calibration`."""
        return metrics.compute_log_softmax(cross_fit_temperature(self.logits, self.labels, self.calibration)[0])

    @cached_property
    def dynamics(self) -> dict[str, np.ndarray]:
        """The training dynamics (T,) by name, such as `forgetting` and `aum`."""
        return self._read_columns("dynamics", None)

    @cached_property
    def neighbors(self) -> dict[str, np.ndarray]:
        """The k-NN probe results of every row: `prediction` (N, P), `label_share` (N, P) and `broad_shares` (N, 2)."""
        return self._read_columns("neighbours", None)

    def read_geometry(self, name: str) -> np.ndarray:
        """Return the held-out `cosines` (H, C), `human_cosines` (H, C) or `gradient_norm` (H,)."""
        return self._read_columns("cosines", [name])[name]

    def compute_calibrated_cosines(self) -> np.ndarray:
        """Return the cosines (H, C) after class-wise temperature scaling (Peng et al. 2022). NaN is preserved."""
        cosines = self.read_geometry("cosines")
        scaled = cross_fit_temperature(COSINE_SCALE * np.nan_to_num(cosines, nan=-1), self.labels, "classwise")[0]
        return np.where(np.isnan(cosines), np.nan, scaled / COSINE_SCALE)
