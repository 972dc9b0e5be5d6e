"""The argument of every schedule function, built-in or custom."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from deepcurl.config.schema import Schedule
from deepcurl.curricula.pacing import compute_pool_fraction


@dataclass(frozen=True)
class ScheduleContext:
    """The inputs of a schedule."""

    settings: Schedule
    order: np.ndarray  # (M,) the rows to train on, in curriculum order
    labels: np.ndarray  # (N,) indexed by row
    steps: int
    batch_size: int  # at most M
    rng: np.random.Generator
    get_mean_loss: Callable[[int, int], float]  # the student's mean loss over the completed steps [start, end)

    def iterate_pool_fractions(self, pacing: str) -> Iterator[float]:
        """Yield the available fraction of `order` at each step, for `pacing` and the settings `a` and `b`."""
        for step in itertools.count():
            yield compute_pool_fraction(step, self.steps, pacing, self.settings.a, self.settings.b)
