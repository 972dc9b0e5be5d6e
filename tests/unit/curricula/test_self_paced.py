"""Self-paced weights, and the weighted loss in the training loop."""

import copy
import math

import numpy as np
import pytest
import torch
from helpers.training import StepRecorder, build_vector_trainer
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from torch.nn import functional

from deepcurl.config.schema import Schedule
from deepcurl.curricula.self_paced import SelfPacedWeighter, compute_self_paced_weights


def compute_mixture_regularizer(v, upper, lower):
    zeta = upper * lower / (upper - lower)
    return -zeta * math.log(v + zeta / upper)


OBJECTIVES = {  # Jiang et al. 2014
    "hard": lambda v, loss, age: v * loss - age * v,
    "linear": lambda v, loss, age: v * loss + age * (v * v / 2 - v),
    "log": lambda v, loss, age: v * loss / (2 * age) + 0.5 * v - 0.5**v / math.log(0.5),  # rescaled: ζ = λ = 1/2
    "mixture": lambda v, loss, age: v * loss + compute_mixture_regularizer(v, age, age / 2),
}


@pytest.mark.parametrize("weighting", OBJECTIVES)
@given(ratio=st.floats(0, 0.99) | st.floats(1.01, 50), age=st.floats(0.01, 30))
def test_a_weight_minimizes_its_objective(weighting, ratio, age):
    loss = ratio * age
    expected_weight = minimize_scalar(OBJECTIVES[weighting], bounds=(0, 1), args=(loss, age), method="bounded").x
    assert compute_self_paced_weights(torch.tensor([loss]), torch.tensor(age), weighting).item() == pytest.approx(
        expected_weight, abs=1e-3
    )


@pytest.mark.parametrize(("aging", "midpoint_age"), [("linear", 10), ("geometric", 8)])
def test_after_the_warm_up_the_age_grows_from_the_b_quantile_to_the_final_age(aging, midpoint_age):
    weighter = SelfPacedWeighter(Schedule(a=0.45, b=0.4, final_age=16, aging=aging), 100, torch.zeros(20))
    rows, losses = torch.arange(11), torch.arange(11.0)  # the other nine rows have not been seen
    weight_sums = [weighter.compute_weights(step, rows, losses).sum().item() for step in range(6)]
    assert weight_sums == [11] * 5 + [4]
    assert [weighter.compute_age(step).item() for step in (5, 25, 45, 99)] == pytest.approx([4, midpoint_age, 16, 16])


@pytest.mark.parametrize(("schedule", "expected"), [("self_paced_curriculum", [1, 2, 0]), ("self_paced", [0, 0, 0])])
def test_only_a_curriculum_adds_mu_times_the_rank_to_the_loss(schedule, expected):
    weighter = build_vector_trainer(
        np.array([2, 0, 1]), schedule=schedule, mu=2, steps=20, a=0, final_age=4, weighting="linear"
    ).plan.loss_weighter
    for step in (0, 1):
        weights = weighter.compute_weights(step, torch.arange(3), torch.ones(3))
    assert weights.tolist() == pytest.approx(1 - (1 + np.array(expected)) / 4)


def test_a_weighted_student_gets_the_same_batches_as_the_iid_baseline():
    batches = []
    for schedule, order in [("iid", np.arange(20)), ("self_paced_curriculum", np.arange(20)[::-1])]:
        trainer = build_vector_trainer(order, schedule=schedule, steps=12, batch_size=4)
        batches.append(trainer.plan.callbacks.setdefault("recorder", StepRecorder()).rows)
        trainer.train_model()
    assert batches[0] == batches[1] != []


class FixedWeighter:
    def __init__(self, weights):
        self.weights = weights

    def compute_weights(self, step, rows, losses):
        return self.weights[rows]


@pytest.mark.parametrize("weights", [[0.5, 0, 0.25, 0], [0.0] * 4])
def test_the_batch_loss_is_the_weighted_mean_and_zero_if_all_weights_are(weights):
    trainer = build_vector_trainer(
        np.arange(4), schedule="iid", steps=1, lr=1, weight_decay=0, optimizer="sgd", recipe="thesis"
    )
    trainer.model[2].p, weights = 0, torch.tensor(weights)
    trainer.plan.loss_weighter = FixedWeighter(weights)
    initial_model = copy.deepcopy(trainer.model)
    losses = functional.cross_entropy(
        initial_model(torch.tensor(trainer.dataset.values)), trainer.dataset.labels, reduction="none"
    )
    (losses @ weights / 0.75).backward()
    trainer.train_model()
    torch.testing.assert_close(trainer.model[3].weight, initial_model[3].weight - initial_model[3].weight.grad)
