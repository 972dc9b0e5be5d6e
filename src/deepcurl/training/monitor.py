"""Turn a trainer's losses into log lines and a progress report. It reads only arrays that are on the host."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from deepcurl.training.environment import Segment
from deepcurl.utils.durations import format_seconds

LOG_LINES_WITHOUT_EPOCHS = 20
RECENT_STEP_COUNT = 25


class TrainingMonitor:
    """Follows one training run. After the run, `segments` has the environments that took its steps.

    `log` receives a line for each epoch, or for each 5% of a run without epochs, with the mean loss of those steps.
    `report_model` receives `label` and the run's progress, and None for the progress once the run has ended.
    """

    def __init__(
        self, label: str, log: Callable[[str], None], report_model: Callable[[str, dict[str, Any] | None], None]
    ) -> None:
        self.label, self._log, self._report_model = label, log, report_model
        self.segments: list[Segment] = []

    def start_training(self, step_count: int, steps_per_epoch: int | None, restored_losses: np.ndarray) -> None:
        """`restored_losses` are those of the steps in a checkpoint. They are logged too, so the log is complete."""
        self._losses = np.zeros(step_count, np.float32)
        self._steps_per_epoch = steps_per_epoch
        self._steps_per_line = steps_per_epoch or math.ceil(step_count / LOG_LINES_WITHOUT_EPOCHS)
        self._logged_step = 0
        self._store_losses(0, restored_losses, None)
        if self._step:
            self._write_line(f"restored {self._step} of {step_count} steps from the checkpoint")
        self._reference_step, self._reference_time, self._is_warm = self._step, time.monotonic(), False

    def observe_losses(self, first_step: int, losses: np.ndarray) -> None:
        """Receive the `losses` of consecutive steps from `first_step`, counted from 0. No step may be skipped."""
        step, now = first_step + len(losses), time.monotonic()
        seconds_per_step = (now - self._reference_time) / max(1, step - self._reference_step)
        if not self._is_warm:  # the first steps include compilation, so later estimates exclude them
            self._reference_step, self._reference_time, self._is_warm = step, now, True
        self._store_losses(first_step, losses, seconds_per_step * (len(self._losses) - step))

    def finish_training(self, losses: np.ndarray, segments: list[Segment]) -> None:
        """Receive the `losses` of all steps that were taken, which are fewer than planned if the run diverged."""
        self.segments = segments
        self._store_losses(0, losses, None)
        if not (is_finite := np.isfinite(losses)).all():
            self._write_line(f"diverged: the loss is not finite at step {is_finite.argmin() + 1}")
        self._report_model(self.label, None)

    def _store_losses(self, first_step: int, losses: np.ndarray, seconds_left: float | None) -> None:
        self._step = step = first_step + len(losses)
        self._losses[first_step:step] = losses
        step_count = len(self._losses)
        while self._logged_step < (end := min(self._logged_step + self._steps_per_line, step_count)) <= step:
            epoch = self._describe_epoch(end - 1)
            parts = [f"epoch {epoch['epoch']}/{epoch['epoch_count']}"] if epoch else []
            parts += [f"step {end}/{step_count}", f"loss {self._compute_mean_loss(self._logged_step, end):.4f}"]
            self._write_line(", ".join([*parts, *([f"{format_seconds(seconds_left)} left"] if seconds_left else [])]))
            self._logged_step = end
        loss = self._compute_mean_loss(max(0, step - RECENT_STEP_COUNT), step)
        progress = {"step": step, "step_count": step_count, **self._describe_epoch(min(step, step_count - 1))}
        self._report_model(
            self.label, progress | {"loss": loss if math.isfinite(loss) else None, "seconds_left": seconds_left}
        )

    def _describe_epoch(self, step: int) -> dict[str, int]:
        """Return the epoch, counted from 1, of `step`, counted from 0. Return {} for a run without epochs."""
        if not self._steps_per_epoch:
            return {}
        return {"epoch": step // self._steps_per_epoch + 1, "epoch_count": len(self._losses) // self._steps_per_epoch}

    def _compute_mean_loss(self, start: int, end: int) -> float:
        return float(self._losses[start:end].mean(dtype=np.float64)) if end > start else math.nan

    def _write_line(self, line: str) -> None:
        self._log(f"{self.label}: {line}")
