"""`CurriculumSampler`: the schedules as a batch sampler for a user's training loop."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from deepcurl.config.parsing import parse_settings
from deepcurl.config.schema import MAX_STEPS, Schedule
from deepcurl.curricula.sampler_sharding import SelfShardingSampler, count_accelerate_shards, get_process_group_shard
from deepcurl.curricula.schedule_context import ScheduleContext
from deepcurl.curricula.schedules import build_training_order, get_schedule_spec, validate_schedule_names
from deepcurl.errors import DeepCurlError
from deepcurl.scores.registry import is_higher_easier
from deepcurl.training.external_runs import ExternalRun, find_external_run
from deepcurl.utils.hashing import create_rng
from deepcurl.utils.ranking import orient_scores, sort_easiest_first


def _orient_difficulty(difficulty: ArrayLike, high: str | None) -> np.ndarray:
    """Return `difficulty` as float64, oriented so that higher is harder.

    A Series keeps its name through `1 - series`, so the name of a higher-is-easier score does not determine the
    direction. It only makes `high` mandatory, unless the values are ranks or are negated.
    """
    if high not in (None, "hard", "easy"):
        raise DeepCurlError(f"high must be 'hard' or 'easy', not {high!r}")
    values = np.asarray(difficulty, dtype=np.float64)
    name = getattr(difficulty, "name", None)
    if high is None and isinstance(name, str) and is_higher_easier(name):
        is_ranking = np.array_equal(np.sort(values), np.arange(values.size))  # as in ranks.parquet
        if not is_ranking and (values > 0).any():
            raise DeepCurlError(
                f"a higher {name} is easier: pass high='easy', or high='hard' if you have inverted the values"
            )
    return orient_scores(values, high or "hard")


def _resolve_dataset_rows(difficulty: Any, labels: Any, rows: ArrayLike | None, value_count: int) -> np.ndarray:
    """Return the dataset index of each value. Raise if a pandas index makes that ambiguous."""
    indexes = [np.asarray(values.index) for values in (difficulty, labels) if hasattr(values, "iloc")]
    if len(indexes) == 2 and not np.array_equal(indexes[0], indexes[1]):
        raise DeepCurlError("difficulty and labels have different indexes: take both from one table")
    if rows is None:
        if hasattr(difficulty, "iloc") and not np.array_equal(indexes[0], np.arange(value_count)):
            raise DeepCurlError(
                "the index of difficulty is not 0 to n − 1: pass rows=difficulty.index if it holds dataset indices, "
                "or difficulty.to_numpy() if the dataset has exactly these examples, in this order"
            )
        return np.arange(value_count)
    dataset_rows = np.asarray(rows)
    if dataset_rows.shape != (value_count,) or dataset_rows.dtype.kind not in "iu" or (dataset_rows < 0).any():
        raise DeepCurlError("rows must have one dataset index, a non-negative integer, for each value of difficulty")
    return dataset_rows


def _reject_loss_access(start: int, end: int) -> float:
    raise DeepCurlError("a sampler has no access to the loss, so get_mean_loss is unavailable")


class CurriculumSampler(SelfShardingSampler):
    """A `batch_sampler` for a DataLoader that yields all `steps` batches of a run.

    Under Lightning or Hugging Face's `Trainer`, it continues after the batches that the trainer has trained on.

    Args:
        difficulty: One score per example, (N,). Higher is harder, and NaN goes last.
        steps: The number of batches. With gradient accumulation, that is more than the optimizer's steps.
        batch_size: The examples per batch and process, capped at N // `world_size`.
        labels: The class of each example, (N,). The `class_balanced` schedule requires it.
        rows: The dataset index of each example, (N,), if `difficulty` covers part of a dataset.
        high: `"easy"` for a score in which higher is easier, such as `c_score`.
        seed: Seeds the batches, random orders and ties. It must be equal in all processes.
        rank, world_size: In distributed training, each process gets `batch_size` rows of one global batch. The
            defaults are those of torch's process group at the start of an iteration.
        **settings: A curriculum's schedule settings: `schedule`, `order`, `pacing`, `a`, `b` and so on.
            `schedule` may name a function as `package.module:function`.
    """

    def __init__(
        self,
        difficulty: ArrayLike,
        steps: int,
        batch_size: int,
        *,
        labels: ArrayLike | None = None,
        rows: ArrayLike | None = None,
        high: Literal["hard", "easy"] | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        **settings: Any,
    ) -> None:
        self.settings = parse_settings(Schedule, settings, "CurriculumSampler")
        validate_schedule_names(self.settings)
        self._spec = get_schedule_spec(self.settings.schedule)
        if self._spec.is_weighted or "rho" in self._spec.setting_names or self.settings.stagnation is not None:
            raise DeepCurlError(
                "a sampler has no access to the loss, which self-paced schedules, sam and stagnation need"
            )
        scores = _orient_difficulty(difficulty, high)
        if labels is None and self.settings.schedule == "class_balanced":
            raise DeepCurlError("the class_balanced schedule needs labels")
        self._labels = np.zeros(scores.shape) if labels is None else np.asarray(labels)
        if scores.ndim != 1 or self._labels.shape != scores.shape:
            raise DeepCurlError("difficulty, and labels if given, must have one value for each example")
        self._dataset_rows = _resolve_dataset_rows(difficulty, labels, rows, len(scores))

        shard_arguments = [value for value in (rank, world_size) if value is not None]
        if not all(isinstance(value, Integral) for value in (steps, batch_size, seed, *shard_arguments)):
            raise DeepCurlError("steps, batch_size, seed, rank and world_size must be integers")
        if steps < 1 or batch_size < 1:
            raise DeepCurlError("steps and batch_size must be positive")
        self._rank, self._world_size, self._batch_size = rank, world_size, batch_size
        self._resolve_shard(*get_process_group_shard())
        if steps > MAX_STEPS:
            raise DeepCurlError(f"steps may be at most {MAX_STEPS:,}, not {steps:,}")
        self.steps, self.seed = int(steps), int(seed)
        easiest_first = sort_easiest_first(scores, create_rng(self.seed, "ties"))
        missing_count = int(np.isnan(scores).sum())
        order_rng = create_rng(self.seed, "order")
        self._order = build_training_order(easiest_first, missing_count, self.settings.order, order_rng)
        self._start_step = self._next_step = 0

    @property
    def rank(self) -> int:
        return self._resolve_shard(*get_process_group_shard())[0]

    @property
    def world_size(self) -> int:
        return self._resolve_shard(*get_process_group_shard())[1]

    @property
    def batch_size(self) -> int:
        return self._limit_batch_size(self.world_size)

    def __len__(self) -> int:
        return self._count_batches(find_external_run(include_hooks=False)) * self._count_yielded_shards()

    def __iter__(self) -> Iterator[list[int]]:
        run = find_external_run(include_hooks=False)
        if (shard_count := self._count_yielded_shards()) > 1:
            return self._generate_shards(range(shard_count), shard_count, run)
        rank, world_size = self._resolve_shard(*((run.rank, run.world_size) if run else get_process_group_shard()))
        return self._generate_shards([rank], world_size, run)

    def _resolve_shard(self, default_rank: int, default_world_size: int) -> tuple[int, int]:
        """Return the `rank` and `world_size` arguments, with the defaults in place of None."""
        rank = default_rank if self._rank is None else self._rank
        world_size = default_world_size if self._world_size is None else self._world_size
        if not 0 <= rank < world_size <= len(self._labels):
            raise DeepCurlError(
                f"expected 0 <= rank < world_size <= examples, not {rank}, {world_size} and {len(self._labels)}"
            )
        return rank, world_size

    def _limit_batch_size(self, world_size: int) -> int:
        return min(self._batch_size, len(self._labels) // world_size)

    def _count_yielded_shards(self) -> int:
        """Return how many shards of each global batch to yield. `world_size=1` leaves the sharding to Accelerate."""
        return 1 if self._world_size == 1 else count_accelerate_shards()

    def _count_batches(self, run: ExternalRun | None) -> int:
        """Return the batches per process. A resumed trainer subtracts the trained ones itself."""
        return self.steps if run and run.is_resumed else self.steps - self._start_step

    def _resolve_start_step(self, run: ExternalRun) -> int:
        """Return the step of the first batch to yield to `run`, and stop the run if no batch is left."""
        run.check_batch_count(self._count_batches(run))
        trained_count = run.count_trained_batches()
        if run.is_resumed:
            if self._start_step not in (0, trained_count):
                raise DeepCurlError(
                    f"CurriculumSampler's loaded state has step {self._start_step:,}, but the checkpoint has "
                    f"{trained_count:,} trained batches: remove load_state_dict, since the sampler follows the Trainer"
                )
            self._start_step = 0
        if run.skips_trained_batches:
            return self._start_step
        start_step = self._start_step + trained_count
        if start_step > self.steps:
            raise DeepCurlError(
                f"the Trainer is at batch {start_step:,}, but CurriculumSampler has steps={self.steps:,}: to start a "
                "new curriculum, load only the weights, and use a new Trainer"
            )
        if start_step == self.steps:
            warnings.warn(f"training stops after CurriculumSampler's {self.steps:,} batches", stacklevel=1)
            run.stop_training()
        return start_step

    def _generate_shards(self, ranks: Sequence[int], world_size: int, run: ExternalRun | None) -> Iterator[list[int]]:
        """Yield the shards of `ranks` for each remaining global batch."""
        context = ScheduleContext(
            settings=self.settings,
            order=self._order,
            labels=self._labels,
            steps=self.steps,
            batch_size=self._limit_batch_size(world_size) * world_size,
            rng=create_rng(self.seed, "batches"),
            get_mean_loss=_reject_loss_access,
        )
        self._next_step = self._resolve_start_step(run) if run else self._start_step
        for rows in islice(self._spec.generate_batches(context), self._next_step, self.steps):
            self._next_step += 1
            for rank in ranks:
                yield self._dataset_rows[rows[rank::world_size]].tolist()
            if run:
                run.check_start_step()

    def state_dict(self, steps_done: int | None = None) -> dict[str, int]:
        """Return the step to resume at. A DataLoader with workers prefetches batches, so there pass `steps_done`."""
        return {"step": self._next_step if steps_done is None else steps_done}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Start later iterations at the step in `state`, a result of `state_dict`."""
        if not 0 <= state["step"] <= self.steps:
            raise DeepCurlError(f"cannot resume at step {state['step']} of {self.steps}")
        self._start_step = self._next_step = state["step"]
