"""The batches that each built-in schedule delivers through the training loop."""

import itertools
import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from helpers.training import StepRecorder, build_vector_trainer
from hypothesis import given, settings
from hypothesis import strategies as st

from deepcurl.config.schema import Schedule
from deepcurl.curricula.schedules import SCHEDULES, ScheduleContext, build_training_order, generate_baby_step_batches

PACING_FORMULAS = {
    "linear": lambda u: u,
    "quad": lambda u: u * u,
    "root": lambda u: u**0.5,
    "exp": lambda u: (math.e ** (10 * u) - 1) / (math.e**10 - 1),
    "log": lambda u: 1 + 0.1 * math.log(u + math.e**-10),
    "step": lambda u: u // 1,
}
PACING_SETTINGS = st.fixed_dictionaries(
    {
        "pacing": st.sampled_from(list(PACING_FORMULAS)),
        "a": st.sampled_from([0, 0.01, 0.2, 0.8, 1.6]),
        "b": st.sampled_from([0, 0.0025, 0.1, 0.29, 0.8, 1]),
    }
)


def record_batches(row_count, labels=None, **student_settings):
    """Train on a shuffled order, and return each step's batch as ranks in that order. `labels` are indexed by rank."""
    order = np.random.default_rng(1).permutation(row_count)
    ranks = np.argsort(order)
    trainer = build_vector_trainer(order, None if labels is None else np.array(labels)[ranks], **student_settings)
    recorder = trainer.plan.callbacks["recorder"] = StepRecorder()
    trainer.train_model()
    return ranks[np.array(recorder.rows)].tolist()


def compute_pool_sizes(total, minimum, step_count, pacing, a, b):
    """Return the expected pool size at each step, with `a` and `b` as exact fractions."""
    a, b = Fraction(str(a)), Fraction(str(b))
    progresses = [min(1, step / (a * step_count)) if a else 1 for step in range(step_count)]
    fractions = [b + (1 - b) * PACING_FORMULAS[pacing](progress) for progress in progresses]
    return [min(total, max(minimum, math.floor(total * fraction + 1e-11))) for fraction in fractions]


def format_bucket_indices(batches, bucket_size):
    return "".join(str(rank // bucket_size) for batch in batches for rank in batch)


@given(st.integers(8, 100), st.integers(2, 8), PACING_SETTINGS)
def test_a_shuffled_pool_follows_the_pacing_and_is_sampled_without_replacement(row_count, batch_size, pacing):
    batches = record_batches(row_count, schedule="paced", steps=30, batch_size=batch_size, **pacing)
    used_ranks = set()
    for batch, pool_size in zip(batches, compute_pool_sizes(row_count, batch_size, 30, **pacing), strict=True):
        unused_ranks = set(range(pool_size)) - used_ranks
        assert len(set(batch)) == batch_size and max(batch) < pool_size
        if len(unused_ranks) >= batch_size:
            assert set(batch) <= unused_ranks
            used_ranks |= set(batch)
        else:  # the batch completes the epoch, including the newest rows, and starts the next
            assert set(batch) >= unused_ranks
            used_ranks = set(batch) - unused_ranks


@given(st.integers(8, 100), st.integers(2, 8), PACING_SETTINGS)
def test_an_unshuffled_pool_is_read_sequentially_and_wraps_at_the_paced_size(row_count, batch_size, pacing):
    batches = record_batches(row_count, schedule="paced", shuffle=False, steps=30, batch_size=batch_size, **pacing)
    previous_rank = -1
    for batch, pool_size in zip(batches, compute_pool_sizes(row_count, batch_size, 30, **pacing), strict=True):
        for rank in batch:
            assert rank == (previous_rank + 1 if previous_rank + 1 < pool_size else 0)
            previous_rank = rank


def test_iid_reshuffles_each_epoch_and_fixed_does_not():
    first_epoch, second_epoch = np.reshape(record_batches(12, schedule="iid", steps=6, batch_size=4), (2, 12)).tolist()
    assert sorted(first_epoch) == sorted(second_epoch) == list(range(12)) and first_epoch != second_epoch
    assert record_batches(6, schedule="fixed", steps=3, batch_size=4) == [[0, 1, 2, 3], [4, 5, 0, 1], [2, 3, 4, 5]]


def test_prune_trains_uniformly_on_only_the_kept_fraction():
    batches = record_batches(100, schedule="prune", keep=0.29, steps=29, batch_size=4)
    assert Counter(np.ravel(batches)) == dict.fromkeys(range(29), 4)


@pytest.mark.parametrize("schedule", SCHEDULES)
@settings(max_examples=8)
@given(row_count=st.integers(2, 60), batch_size=st.integers(2, 20), steps=st.integers(1, 25), pacing=PACING_SETTINGS)
def test_every_schedule_yields_a_full_batch_for_each_step(schedule, row_count, batch_size, steps, pacing):
    batches = record_batches(row_count, schedule=schedule, steps=steps, batch_size=batch_size, **pacing)
    assert np.shape(batches) == (steps, min(batch_size, row_count))


@given(st.lists(st.integers(1, 20), min_size=2, max_size=4), st.integers(2, 9), PACING_SETTINGS, st.booleans())
def test_each_balanced_round_has_every_class_once_from_within_the_pool(class_sizes, batch_size, pacing, discrete):
    class_count, max_class_size = len(class_sizes), max(class_sizes)
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(class_count), class_sizes))
    options = {"schedule": "class_balanced", "discrete": discrete, "buckets": 4}
    batches = record_batches(len(labels), labels, steps=20, batch_size=batch_size, **options, **pacing)
    ranks, min_pool_size = np.ravel(batches), math.ceil(len(batches[0]) / class_count)
    rounds = labels[ranks[: len(ranks) // class_count * class_count]].reshape(-1, class_count)
    assert (np.sort(rounds) == np.arange(class_count)).all()
    rank_in_class = np.array([(labels[:rank] == label).sum() for rank, label in enumerate(labels)])
    if discrete:
        bucket_counts = compute_pool_sizes(4, 1, 20, **pacing)
        pool_sizes = [max(min_pool_size, max_class_size * bucket_count // 4) for bucket_count in bucket_counts]
    else:
        pool_sizes = compute_pool_sizes(max_class_size, min_pool_size, 20, **pacing)
    assert (rank_in_class[batches].max(1) < pool_sizes).all()


def test_round_r_has_the_r_th_easiest_of_each_class_and_a_small_class_wraps_around():
    batches = record_batches(7, [0, 0, 1, 0, 0, 1, 0], schedule="class_balanced", a=0, steps=30, batch_size=2)
    assert [sorted(batch) for batch in batches[:6]] == [[0, 2], [1, 5], [2, 3], [4, 5], [2, 6], [0, 2]]
    assert {batch[0] in (2, 5) for batch in batches} == {True, False}  # the order of the classes is random


@pytest.mark.parametrize(
    ("schedule", "overrides", "expected"),
    [
        ("baby_step", {"bucket_epochs": 2}, "0 0 01 01 012 012 012"),
        ("one_pass", {"bucket_epochs": 2}, "0 0 1 1 2 2 2 2"),
        ("one_pass", {"bucket_epochs": 1, "b": 0.7}, "01 2 2 2"),
        ("baby_step", {"a": 0.5}, "0 0 0 01 012 012 0"),  # bucket 1 is added at step 4 of 12, and bucket 2 at step 6
        ("one_pass", {"a": 0.5}, "0 0 0 0 0 11 2 2 2 2 2 2 2"),
        ("baby_step", {"a": 0}, "012 012"),
    ],
)
def test_buckets_are_added_at_the_specified_steps(schedule, overrides, expected):
    expected = expected.replace(" ", "")
    options = {"schedule": schedule, "buckets": 3, "a": 100, "b": 0, **overrides}
    batches = record_batches(12, steps=len(expected), batch_size=4, **options)
    assert format_bucket_indices(batches, 4) == "".join(bucket * 4 for bucket in expected)
    assert all(len(set(batch)) == 4 for batch in batches) and batches != np.sort(batches).tolist()


@given(st.integers(2, 5), st.integers(6, 13), st.integers(2, 6), st.integers(1, 2))
def test_one_pass_gives_every_row_its_epochs_for_any_batch_size(bucket_count, bucket_size, batch_size, epoch_count):
    options = {"schedule": "one_pass", "buckets": bucket_count, "bucket_epochs": epoch_count, "a": 100, "b": 0}
    row_count = bucket_count * bucket_size
    steps = math.ceil(row_count * epoch_count / batch_size)
    ranks = np.ravel(record_batches(row_count, steps=steps, batch_size=batch_size, **options))
    ranks = ranks[: row_count * epoch_count]
    assert Counter(ranks) == dict.fromkeys(range(row_count), epoch_count)
    assert (np.diff(ranks // bucket_size) >= 0).all()


@pytest.mark.parametrize("schedule", ["baby_step", "one_pass"])
@settings(max_examples=20)
@given(bucket_size=st.integers(4, 9), pacing=PACING_SETTINGS)
def test_no_bucket_is_used_early_and_one_pass_never_reuses_a_replaced_bucket(schedule, bucket_size, pacing):
    batches = record_batches(5 * bucket_size, schedule=schedule, buckets=5, steps=30, batch_size=4, **pacing)
    buckets = np.array(batches) // bucket_size
    added_counts = compute_pool_sizes(5, 1, 30, **{**pacing, "pacing": "linear"})
    assert (buckets.max(1) < added_counts).all()
    if schedule == "one_pass":
        first_active = [max((count for count in added_counts if count < limit), default=0) for limit in added_counts]
        is_unchanged = np.diff(added_counts, prepend=0) == 0  # the batch at a change may complete the previous epoch
        assert (buckets.min(1) >= first_active)[is_unchanged].all()


def test_a_bucket_is_added_when_an_epoch_reduces_the_loss_by_less_than_stagnation():
    losses = np.array([4, 2, 1.9, 3, 3, 2, 2, 2, 2.1, 9, 9, 9])
    schedule = Schedule(buckets=3, a=100, b=0, stagnation=0.1)
    context = ScheduleContext(
        schedule, np.arange(6), None, 12, 2, np.random.default_rng(0), lambda start, end: losses[start:end].mean()
    )
    batches = itertools.islice(generate_baby_step_batches(context), 12)
    assert format_bucket_indices(batches, 2)[::2] == "000" + "010101" + "012"


def test_rows_without_a_score_are_last_in_both_directions():
    rows, rng = np.array([3, 0, 4, 1, 2]), np.random.default_rng(0)
    assert build_training_order(rows, 2, "easy_first", rng).tolist() == [3, 0, 4, 1, 2]
    assert build_training_order(rows, 2, "hard_first", rng).tolist() == [4, 0, 3, 1, 2]
    assert build_training_order(rows, 0, "hard_first", rng).tolist() == [2, 1, 4, 0, 3]
