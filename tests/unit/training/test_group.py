"""Several training tasks in one process."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers.training import build_vector_trainer

from deepcurl.training.group import run_group
from deepcurl.utils.hardware import PerformanceWarning
from deepcurl.utils.tasks import acquire_lock


def train_group(concurrency, learning_rates=(0.05, 0.05, 0.05)):
    """Return each model's losses. The models have dropout, and so draw from torch's global generator."""
    losses = {}

    def train_model(seed, lr):
        trainer = build_vector_trainer(np.arange(48), seed=seed, steps=30 + 7 * seed, batch_size=4, lr=lr)
        yield from trainer.iterate_steps()
        losses[seed] = trainer.losses

    assert run_group([partial(train_model, seed, lr) for seed, lr in enumerate(learning_rates)], concurrency) == []
    return losses


@pytest.mark.parametrize("concurrency", [1, 2, 3])
def test_a_model_in_a_group_has_the_losses_of_training_alone(concurrency):
    for seed, losses in train_group(concurrency).items():
        trainer = build_vector_trainer(np.arange(48), seed=seed, steps=30 + 7 * seed, batch_size=4)
        trainer.train_model()
        assert torch.equal(losses, trainer.losses)


def test_a_diverging_model_does_not_affect_the_others():
    expected, actual = train_group(3), train_group(3, learning_rates=(0.05, 1e30, 0.05))
    assert not actual[1].isfinite().all()
    assert torch.equal(actual[0], expected[0]) and torch.equal(actual[2], expected[2])


def test_tasks_run_round_robin_and_a_failure_ends_only_its_own_task():
    events = []

    def run_task(name):
        for step in range(2):
            events.append(f"{name}{step}")
            if name == "b":
                raise ValueError(name)
            yield

    errors = run_group([partial(run_task, name) for name in "abc"], 2)
    assert events == ["a0", "b0", "a1", "c0", "c1"]
    assert [error.args for error in errors] == [("b",)]


@pytest.mark.parametrize(("capacity", "final_concurrency"), [(5, 4), (3, 2), (1, 1)])
def test_running_out_of_memory_halves_the_concurrency_and_restarts_the_tasks(capacity, final_concurrency):
    allocated, finished = set(), []

    def run_task(index):
        allocated.add(index)
        try:
            if len(allocated) > capacity:
                raise torch.OutOfMemoryError
            yield from [None] * 3
            finished.append(index)
        finally:
            allocated.remove(index)

    with pytest.warns(PerformanceWarning) as caught:
        assert run_group([partial(run_task, index) for index in range(8)], 8) == []
    assert f": {final_concurrency} at a time" in str(caught[-1].message)
    assert sorted(finished) == list(range(8))


def test_running_out_of_memory_alone_is_a_failure():
    def run_task():
        yield
        raise torch.OutOfMemoryError

    with pytest.warns(PerformanceWarning):
        errors = run_group([run_task] * 2, 2)
    assert [type(error) for error in errors] == [torch.OutOfMemoryError] * 2


def test_a_task_that_waits_for_a_lock_lets_its_holder_finish(tmp_path):
    events = []

    def run_task(name):
        with (yield from acquire_lock(tmp_path / "lock")):
            for _ in range(3):
                events.append(name)
                yield

    assert run_group([partial(run_task, name) for name in "ab"], 2) == []
    assert "".join(events) == "aaabbb"
