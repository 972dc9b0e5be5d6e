"""The learning-rate schedules, and the updates against `torch.optim`'s classes."""

import copy
from functools import partial

import pytest
import torch
from torch import nn

from deepcurl.config.schema import Recipe
from deepcurl.training.optimizer import Optimizer, compute_learning_rate

STEP_COUNT = 6
REFERENCES = [
    ({"recipe": "thesis"}, partial(torch.optim.SGD, momentum=0.9)),
    ({"recipe": "one_cycle"}, partial(torch.optim.SGD, momentum=0.9, nesterov=True)),
    ({"momentum": 0}, torch.optim.SGD),
    ({"optimizer": "adamw"}, torch.optim.AdamW),
]


def test_the_thesis_learning_rate_decays_on_a_cosine_and_one_cycle_warms_up():
    rates = [compute_learning_rate(Recipe(lr=2, recipe="thesis"), step, 3) for step in range(3)]
    assert rates == pytest.approx([2, 1.5, 0.5])
    rates = [compute_learning_rate(Recipe(lr=2, recipe="one_cycle"), step, 100) for step in range(100)]
    assert max(rates) == 2 and 0 < rates[0] < 0.5 and 0 < rates[-1] < 0.5


def train_with_both_optimizers(settings, create_reference, reference_format):
    """Return the weights of a channels-last model under `Optimizer`, and of a copy under the reference optimizer."""
    torch.manual_seed(0)
    recipe = Recipe(lr=0.05, weight_decay=0.01, **settings)
    reference_model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 2, 3))
    model = copy.deepcopy(reference_model).to(memory_format=torch.channels_last)
    reference_model.to(memory_format=reference_format)
    optimizer = Optimizer(model.parameters(), recipe)
    reference_optimizer = create_reference(reference_model.parameters(), weight_decay=0.01)
    for step, inputs in enumerate(torch.randn(STEP_COUNT, 5, 3, 7, 7)):
        model(inputs).square().mean().backward()
        optimizer.set_learning_rate(compute_learning_rate(recipe, step, STEP_COUNT))
        optimizer.apply_gradients()
        reference_model(inputs).square().mean().backward()
        reference_optimizer.param_groups[0]["lr"] = compute_learning_rate(recipe, step, STEP_COUNT)
        reference_optimizer.step()
        reference_optimizer.zero_grad()
    return model.state_dict(), reference_model.state_dict()


@pytest.mark.parametrize(("settings", "create_reference"), REFERENCES)
def test_updates_of_channels_last_weights_match_the_default_torch_optimizers(settings, create_reference):
    actual, expected = train_with_both_optimizers(settings, create_reference, torch.contiguous_format)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("settings", "create_reference"), REFERENCES)
def test_updates_are_bit_identical_to_the_fused_torch_optimizers(settings, create_reference):
    actual, expected = train_with_both_optimizers(settings, partial(create_reference, fused=True), torch.channels_last)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("settings", "stored_tensors", "expected"),
    [
        # The momentum becomes 0.9 × 2 + 1.
        ({"recipe": "thesis"}, [[2.0]], -0.1 * 2.8),
        # The averages become 0.9 × 2 + 0.1 and 0.999 × 3 + 0.001, with the bias corrections of step 5.
        ({"optimizer": "adamw"}, [[2.0], [3.0], 4.0], -0.1 * 1.9 / (1 - 0.9**5) / (2.998 / (1 - 0.999**5)) ** 0.5),
    ],
)
def test_the_state_format_of_released_checkpoints_is_loaded(settings, stored_tensors, expected):
    parameter = nn.Parameter(torch.zeros(1))
    optimizer = Optimizer([parameter], Recipe(weight_decay=0, **settings))
    optimizer.load_state_dict({"state": [[torch.tensor(values) for values in stored_tensors]]})
    parameter.grad = torch.ones(1)
    optimizer.set_learning_rate(0.1)
    optimizer.apply_gradients()
    assert parameter.item() == pytest.approx(expected, rel=1e-4)
