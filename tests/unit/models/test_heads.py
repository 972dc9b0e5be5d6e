"""The cosine head."""

import pytest
import torch

from deepcurl.models.heads import CosineHead


def test_logits_are_scaled_cosines_and_class_vectors_update_only_in_training():
    head = CosineHead(2, 2)
    head.weight.data = torch.tensor([[2.0, 0], [0, -5]])
    assert head(torch.tensor([[3.0, 4]]))[0].tolist() == pytest.approx([18, -24])
    head.eval()(torch.ones(1, 2))
    assert head.class_vectors.flatten().tolist() == pytest.approx([0.01, 0, 0, -0.01])


def test_the_first_step_rotates_the_weights_by_a_small_angle():
    torch.manual_seed(0)
    head = CosineHead(64, 10)
    torch.nn.functional.cross_entropy(head(torch.randn(128, 64).relu()), torch.arange(128) % 10).backward()
    learning_rate = 0.1  # of the `thesis` recipe
    radians = learning_rate * head.weight.grad.norm(dim=1) / head.weight.norm(dim=1)
    assert radians.max() < 0.05
