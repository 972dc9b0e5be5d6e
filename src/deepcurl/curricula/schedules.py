"""The built-in schedules, each an endless generator of batches of rows, and the lookup of a schedule by name."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from deepcurl.config.schema import Schedule
from deepcurl.curricula.custom_schedules import (
    CUSTOM_SETTINGS,
    generate_custom_batches,
    import_schedule_function,
    is_custom_schedule,
)
from deepcurl.curricula.pacing import PACING, compute_fraction_count
from deepcurl.curricula.schedule_context import ScheduleContext
from deepcurl.errors import build_unknown_name_error

BASELINE_SCHEDULE = "iid"


@dataclass(frozen=True)
class ScheduleSpec:
    """A schedule's batch generator, and the fields of `Schedule` that it reads.

    Runs that differ only in other fields are the same run.
    """

    generate_batches: Callable[[ScheduleContext], Iterator[np.ndarray]]
    setting_names: tuple[str, ...]

    @property
    def is_ordered(self) -> bool:
        return "order" in self.setting_names

    @property
    def is_weighted(self) -> bool:
        return "weighting" in self.setting_names


def _sample_from_pool(context: ScheduleContext, pool_sizes: Iterator[int]) -> Iterator[np.ndarray]:
    """Sample without replacement from a growing prefix of `context.order`. New rows join the current epoch."""
    batch_size = context.batch_size
    pending = np.empty(len(context.order), np.int64)  # the first `pending_count` indices are unused in this epoch
    pending_count = previous_size = 0
    for pool_size in pool_sizes:
        added_count = pool_size - previous_size
        pending[pending_count : pending_count + added_count] = np.arange(previous_size, pool_size)
        pending_count, previous_size = pending_count + added_count, pool_size
        if pending_count >= batch_size:
            slots = context.rng.choice(pending_count, batch_size, replace=False)
            indices = pending[slots]
            # Fill the sampled slots with the unsampled entries of the tail, in O(batch_size).
            pending_count -= batch_size
            is_unsampled = np.ones(batch_size, bool)
            is_unsampled[slots[slots >= pending_count] - pending_count] = False
            pending[slots[slots < pending_count]] = pending[pending_count : pending_count + batch_size][is_unsampled]
        else:  # the batch ends one epoch and starts the next
            remaining = pending[:pending_count].copy()
            candidates = np.delete(np.arange(pool_size), remaining)
            next_indices = context.rng.choice(candidates, batch_size - pending_count, replace=False)
            indices = np.concatenate([remaining, next_indices])
            pending_count = pool_size - len(next_indices)
            pending[:pending_count] = np.delete(np.arange(pool_size), next_indices)
        yield context.order[indices]


def _cycle_through_pool(context: ScheduleContext, pool_sizes: Iterator[int]) -> Iterator[np.ndarray]:
    """Read a growing prefix of `context.order` sequentially, wrapping at its end."""
    cursor = 0
    for pool_size in pool_sizes:
        indices = (cursor + np.arange(context.batch_size)) % pool_size
        cursor = int(indices[-1]) + 1
        yield context.order[indices]


def generate_iid_batches(context: ScheduleContext) -> Iterator[np.ndarray]:
    """Sample from all rows, reshuffled each epoch."""
    return _sample_from_pool(context, itertools.repeat(len(context.order)))


def generate_fixed_batches(context: ScheduleContext) -> Iterator[np.ndarray]:
    """Read all rows in the same order in each epoch."""
    return _cycle_through_pool(context, itertools.repeat(len(context.order)))


def generate_pruned_batches(context: ScheduleContext) -> Iterator[np.ndarray]:
    """Sample from the first fraction `keep` of the order."""
    pool_size = compute_fraction_count(len(context.order), context.settings.keep, context.batch_size)
    return _sample_from_pool(context, itertools.repeat(pool_size))


def generate_paced_batches(context: ScheduleContext) -> Iterator[np.ndarray]:
    """Take batches from a prefix of the order that grows by `pacing`: at random with `shuffle`, else sequentially."""
    pool_sizes = (
        compute_fraction_count(len(context.order), fraction, context.batch_size)
        for fraction in context.iterate_pool_fractions(context.settings.pacing)
    )
    if context.settings.shuffle:
        return _sample_from_pool(context, pool_sizes)
    return _cycle_through_pool(context, pool_sizes)


def generate_class_balanced_batches(context: ScheduleContext) -> Iterator[np.ndarray]:
    """Fill batches in rounds. Round r has the r-th row of each class, shuffled; an exhausted class wraps around.

    The pacing fraction applies to the size of the largest class, so every row is eventually used.
    """
    settings, batch_size = context.settings, context.batch_size
    rows_by_class = context.order[np.argsort(context.labels[context.order], kind="stable")]
    _, class_starts, class_sizes = np.unique(context.labels[rows_by_class], return_index=True, return_counts=True)
    class_count = len(class_sizes)
    pending_rows = np.empty(0, np.int64)
    cursor = 0
    for fraction in context.iterate_pool_fractions(settings.pacing):
        if settings.discrete:
            fraction = compute_fraction_count(settings.buckets, fraction, 1) / settings.buckets
        pool_size = compute_fraction_count(int(class_sizes.max()), fraction, math.ceil(batch_size / class_count))
        if (round_count := math.ceil((batch_size - len(pending_rows)) / class_count)) > 0:
            rounds = (cursor + np.arange(round_count)) % pool_size
            cursor = int(rounds[-1]) + 1
            rows = context.rng.permuted(rows_by_class[class_starts + rounds[:, None] % class_sizes], axis=1)
            pending_rows = np.concatenate([pending_rows, rows.ravel()])
        yield pending_rows[:batch_size]
        pending_rows = pending_rows[batch_size:]


def _generate_bucket_batches(context: ScheduleContext, keep_earlier: bool) -> Iterator[np.ndarray]:
    """Cycle through the active buckets of the order, shuffling within each.

    A fraction `b` of the buckets is active from the start. The next is added after `bucket_epochs` epochs, on
    `stagnation`, or at the latest at the linear pace that adds all within a fraction `a` of the steps. Without
    `keep_earlier`, adding a bucket deactivates the earlier ones.
    """
    settings, batch_size = context.settings, context.batch_size
    buckets = np.array_split(context.order, max(1, min(settings.buckets, len(context.order) // batch_size)))
    first_bucket = added_count = cursor = 0  # the active buckets are [first_bucket, added_count)
    epoch_count = epoch_start_step = 0
    previous_loss = math.inf
    pending_rows = np.empty(0, np.int64)
    for step, fraction in enumerate(context.iterate_pool_fractions("linear")):
        target_count = compute_fraction_count(len(buckets), fraction, 1)
        if target_count <= added_count and cursor == added_count and len(pending_rows) < batch_size:  # an epoch ends
            epoch_count += 1
            loss = context.get_mean_loss(epoch_start_step, step) if settings.stagnation is not None else math.nan
            is_stagnant = settings.stagnation is not None and loss > previous_loss * (1 - settings.stagnation)
            previous_loss, epoch_start_step = loss, step
            if is_stagnant or epoch_count == settings.bucket_epochs:
                target_count, cursor = min(added_count + 1, len(buckets)), first_bucket
        if target_count > added_count:
            if added_count and not keep_earlier:
                first_bucket, cursor, epoch_start_step = added_count, added_count, step
                if len(pending_rows) >= batch_size:  # a remainder of less than one batch is still trained on
                    pending_rows = pending_rows[:0]
            added_count, epoch_count, previous_loss = target_count, 0, math.inf
        if len(pending_rows) < batch_size:
            if cursor >= added_count:
                cursor = first_bucket
            pending_rows = np.concatenate([pending_rows, context.rng.permutation(buckets[cursor])])
            cursor += 1
        yield pending_rows[:batch_size]
        pending_rows = pending_rows[batch_size:]


def generate_baby_step_batches(context: ScheduleContext) -> Iterator[np.ndarray]:
    """Add the buckets one by one, and keep training on the earlier ones."""
    return _generate_bucket_batches(context, keep_earlier=True)


def generate_one_pass_batches(context: ScheduleContext) -> Iterator[np.ndarray]:
    """Add the buckets one by one, each replacing the earlier ones."""
    return _generate_bucket_batches(context, keep_earlier=False)


_BUCKET_SETTINGS = ("order", "a", "b", "buckets", "bucket_epochs", "stagnation")
_SELF_PACED_SETTINGS = ("a", "b", "weighting", "aging", "final_age")

SCHEDULES = {
    BASELINE_SCHEDULE: ScheduleSpec(generate_iid_batches, ()),
    "fixed": ScheduleSpec(generate_fixed_batches, ("order",)),
    "paced": ScheduleSpec(generate_paced_batches, ("order", "pacing", "a", "b", "shuffle")),
    "class_balanced": ScheduleSpec(
        generate_class_balanced_batches, ("order", "pacing", "a", "b", "discrete", "buckets")
    ),
    "baby_step": ScheduleSpec(generate_baby_step_batches, _BUCKET_SETTINGS),
    "one_pass": ScheduleSpec(generate_one_pass_batches, _BUCKET_SETTINGS),
    "prune": ScheduleSpec(generate_pruned_batches, ("order", "keep")),
    "self_paced": ScheduleSpec(generate_iid_batches, _SELF_PACED_SETTINGS),
    "self_paced_curriculum": ScheduleSpec(generate_iid_batches, ("order", *_SELF_PACED_SETTINGS, "mu")),
    "sam": ScheduleSpec(generate_iid_batches, ("rho",)),
}


def get_schedule_spec(name: str) -> ScheduleSpec:
    """Return the built-in schedule `name`, or the custom schedule `package.module:function` without importing it."""
    if is_custom_schedule(name):
        return ScheduleSpec(partial(generate_custom_batches, name), CUSTOM_SETTINGS)
    return SCHEDULES[name]


def validate_schedule_names(settings: Schedule) -> None:
    """Raise a DeepCurlError if `settings.schedule` or `settings.pacing` is unknown. This imports a custom schedule."""
    if is_custom_schedule(settings.schedule):
        import_schedule_function(settings.schedule)
    elif settings.schedule not in SCHEDULES:
        raise build_unknown_name_error("schedule", settings.schedule, [*SCHEDULES, "package.module:function"])
    if settings.pacing not in PACING:
        raise build_unknown_name_error("pacing", settings.pacing, PACING)


def build_training_order(
    easiest_first: np.ndarray, missing_count: int, order: str, rng: np.random.Generator
) -> np.ndarray:
    """Return the rows `easiest_first` (M,) in `order`: `easy_first`, `hard_first` or `random`.

    The last `missing_count` rows have no score, and stay last unless the order is random.
    """
    if order == "random":
        return rng.permutation(np.sort(easiest_first))
    scored_rows, unscored_rows = np.split(easiest_first, [len(easiest_first) - missing_count])
    return np.concatenate([scored_rows if order == "easy_first" else scored_rows[::-1], unscored_rows])
