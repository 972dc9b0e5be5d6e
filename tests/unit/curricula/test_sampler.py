"""`deepcurl.CurriculumSampler`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from helpers.errors import get_error_message
from torch.utils.data import DataLoader

from deepcurl import CurriculumSampler

DIFFICULTY = np.random.default_rng(0).permutation(60) / 60
LABELS = np.array(["cat", "dog", "owl"] * 20)
SCHEDULES = ["iid", "fixed", "paced", "class_balanced", "baby_step", "one_pass", "prune"]


def build_sampler(batch_size=4, **settings):
    return CurriculumSampler(DIFFICULTY, steps=20, batch_size=batch_size, labels=LABELS, **settings)


def test_a_data_loader_gets_the_easiest_first_and_eventually_all():
    scores = pd.Series(DIFFICULTY)
    batches = CurriculumSampler(scores, steps=np.int64(60), batch_size=6, seed=np.int64(1), b=0.1, a=0.5)
    loader = DataLoader(DIFFICULTY, batch_sampler=batches)
    difficulties = torch.stack(list(loader))
    assert len(loader) == 60 and difficulties.shape == (60, 6)
    assert difficulties[0].max() < 0.1 and difficulties[:16].max() < 0.55 and len(difficulties.unique()) == 60


def test_the_order_and_seed_are_applied_and_missing_scores_go_last():
    values = [0.5, np.nan, 0.9, 0.1]
    assert list(CurriculumSampler(values, 1, 9, schedule="fixed")) == [[3, 0, 2, 1]]
    assert list(CurriculumSampler(values, 1, 9, schedule="fixed", order="hard_first")) == [[2, 0, 3, 1]]
    assert list(build_sampler()) == list(build_sampler()) != list(build_sampler(seed=1))
    assert next(iter(CurriculumSampler(np.zeros(60), 1, 9, schedule="fixed"))) != list(range(9))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_resumed_sampler_yields_the_remaining_batches(schedule):
    first, resumed = build_sampler(schedule=schedule), build_sampler(schedule=schedule)
    batches = iter(DataLoader(range(60), batch_sampler=first))
    consumed_batches = [next(batches).tolist() for _ in range(7)]
    resumed.load_state_dict(first.state_dict())
    assert len(resumed) == 13 and consumed_batches + list(resumed) == list(build_sampler(schedule=schedule))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_ranks_partition_the_global_batch(schedule):
    ranks = [list(build_sampler(schedule=schedule, rank=rank, world_size=3)) for rank in range(3)]
    assert np.shape(ranks) == (3, 20, 4)
    assert (np.sort(np.hstack(ranks)) == np.sort(list(build_sampler(12, schedule=schedule)))).all()


def test_the_rank_defaults_to_that_of_the_process_group(monkeypatch):
    expected = list(build_sampler(rank=2, world_size=3))
    for name, value in {"is_initialized": True, "get_rank": 2, "get_world_size": 3}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    assert list(build_sampler()) == expected


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"schedule": "self_paced"}, "no access to the loss"),
        ({"schedule": "baby_step", "stagnation": 0.1}, "no access to the loss"),
        ({"schedule": "class_balanced"}, "needs labels"),
        ({"pacng": "root"}, "did you mean 'pacing'"),
        ({"b": 2}, ".b: "),
        ({"labels": [0]}, "one value for each example"),
        ({"steps": 0}, "must be positive"),
        ({"steps": 7.5}, "must be integers"),
        ({"rank": 2, "world_size": 2}, "rank < world_size"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, expected_message):
    assert expected_message in get_error_message(
        CurriculumSampler, DIFFICULTY, **{"steps": 5, "batch_size": 4, **arguments}
    )


def get_first_batch(values, **settings):
    return sorted(next(iter(CurriculumSampler(values, steps=5, batch_size=2, schedule="fixed", **settings))))


def test_a_filtered_series_requires_explicit_rows():
    filtered_scores = pd.Series([0.9, 0.5, 0.1, 0.8, 0.2]).drop(1)
    assert "rows=difficulty.index" in get_error_message(get_first_batch, filtered_scores)
    assert get_first_batch(filtered_scores, rows=filtered_scores.index) == [2, 4]
    assert get_first_batch(filtered_scores.to_numpy()) == [1, 3]
    assert "different indexes" in get_error_message(
        get_first_batch, filtered_scores, rows=filtered_scores.index, labels=filtered_scores.sort_values()
    )


@pytest.mark.parametrize("name", ["c_score", "dino_margin", "human_share"])
def test_a_score_in_which_higher_is_easier_requires_high(name):
    easy = pd.Series([0.9, 0.5, 0.1, 0.8], name=name)
    assert "high='easy'" in get_error_message(get_first_batch, easy)
    equivalent_inputs = [(easy, "easy"), (1 - easy, "hard"), (-easy, None), (easy.rank(ascending=False) - 1, None)]
    assert [get_first_batch(values, high=high) for values, high in equivalent_inputs] == [[0, 3]] * 4


def test_a_sampler_built_before_the_process_group_uses_that_group(monkeypatch):
    sampler, expected = build_sampler(batch_size=50), list(build_sampler(batch_size=50, rank=2, world_size=3))
    for name, value in {"is_initialized": True, "get_rank": 2, "get_world_size": 3}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    assert (sampler.rank, sampler.world_size, sampler.batch_size) == (2, 3, 20)
    assert list(sampler) == expected


def test_a_pickled_sampler_yields_the_same_batches():
    assert list(pickle.loads(pickle.dumps(build_sampler()))) == list(build_sampler())
