"""GPU code stays within its memory budget. These tests run it on the CPU."""

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from deepcurl.probes import features
from deepcurl.probes.knn import faiss_index, torch_index


@pytest.mark.parametrize("budget_bytes", [0, 3000, 10**9])
def test_a_blockwise_search_is_exact_for_any_memory_budget(budget_bytes, monkeypatch):
    monkeypatch.setattr("deepcurl.training.device.get_memory_budget", lambda device: budget_bytes)
    monkeypatch.setattr(torch_index, "MAX_BLOCK_VALUES", 7 * 16)  # blocks of fewer rows than k
    vectors = np.random.default_rng(0).normal(size=(300, 16)).astype(np.float16)
    support, queries = np.arange(0, 300, 2), vectors.astype(np.float64)
    similarities, indices = torch_index.TorchIndex(vectors, support, torch.device("cpu")).search(np.arange(300), 10)
    distances, expected = NearestNeighbors(n_neighbors=10, metric="cosine").fit(queries[support]).kneighbors(queries)
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_allclose(similarities, 1 - distances, atol=1e-5)


@pytest.mark.parametrize(
    ("value_count", "k", "expected"), [(2**30, 2048, True), (2**30, 2049, False), (2**30 + 1, 30, False)]
)
def test_faiss_uses_a_16_gb_gpu_only_within_its_size_and_k_limits(value_count, k, expected, monkeypatch):
    monkeypatch.setattr(faiss_index, "has_faiss_gpus", lambda: True)
    monkeypatch.setattr("deepcurl.utils.hardware.get_min_gpu_bytes", lambda: 2**34)
    assert faiss_index._is_faiss_gpu_usable(value_count, k) == expected


@pytest.mark.parametrize(("max_bytes", "expected_size"), [(0, 1), (8 * 8800 - 1, 4), (8 * 8800, 8), (10**9, 128)])
def test_the_backward_batch_is_the_largest_power_of_two_that_fits(max_bytes, expected_size):
    # Autograd keeps an image's 100 inputs and 1,000 activations: 4,400 bytes, and as many for their gradients.
    network = torch.nn.Sequential(torch.nn.Linear(100, 1000), torch.nn.ReLU(), torch.nn.Linear(1000, 2))
    assert features._fit_backward_batch_size(network, torch.ones(2, 100), max_bytes) == expected_size
