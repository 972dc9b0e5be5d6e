import numpy as np
import pytest
import torch

from deepcurl.models.heads import HEADS
from deepcurl.training.linear_heads import get_head_weights


@pytest.mark.parametrize("head_type", HEADS)
def test_arrays_give_the_logits_of_the_module(head_type):
    torch.manual_seed(0)
    head, embeddings = HEADS[head_type](5, 3).eval(), torch.randn(4, 5)
    embeddings[0] = 0
    actual = get_head_weights(head).compute_logits(embeddings.numpy())
    np.testing.assert_allclose(actual, head(embeddings).detach().numpy(), atol=1e-5)
