"""Per-example losses against hand calculations."""

from math import cos, exp, log, pi

import pytest
import torch

from deepcurl.config.schema import Recipe
from deepcurl.training.losses import apply_angular_margin, compute_example_losses

LABELS = torch.tensor([0])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, -log(0.8)),
        ({"loss": "focal"}, -(0.2**2) * log(0.8)),
        ({"loss": "focal", "focal_gamma": 0}, -log(0.8)),
        ({"loss": "label_smoothing"}, -0.975 * log(0.8) - 0.025 * log(0.2)),
        ({"cosface": 0.1}, log(1 + exp(3) / 4)),
    ],
)
def test_a_loss_has_its_hand_computed_value(settings, expected):
    logits = torch.tensor([[0.8, 0.2]]).log()
    assert compute_example_losses(logits, LABELS, Recipe(**settings)).item() == pytest.approx(expected, rel=1e-5)


def test_arcface_increases_only_the_label_angle_and_keeps_the_maximum_penalty_for_large_angles():
    logits = 30 * torch.tensor([[0.5, 0.3], [-0.9, 0.3]])
    penalized_logits = apply_angular_margin(logits, torch.tensor([0, 0]), 0, 0.4)
    max_penalty = cos(pi / 2 - 0.2) - cos(pi / 2 + 0.2)
    expected = [30 * cos(pi / 3 + 0.4), 9, 30 * (-0.9 - max_penalty), 9]
    assert penalized_logits.flatten().tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("settings", [{"loss": "focal", "focal_gamma": 0.5}, {"arcface": 0.3}])
def test_a_perfect_prediction_has_a_finite_gradient(settings):
    logits = torch.tensor([[30.0, -30.0]], requires_grad=True)
    compute_example_losses(logits, LABELS, Recipe(**settings)).backward()
    assert logits.grad.isfinite().all()
