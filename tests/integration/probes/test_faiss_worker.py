"""FAISS in a worker process."""

import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors

from deepcurl.probes.knn import engines, faiss_worker
from deepcurl.probes.knn.neighbors import find_nearest_neighbors


def test_one_worker_without_torch_serves_all_searches_and_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr(engines, "_has_torch_conflict", lambda: True)
    worker = faiss_worker.get_faiss_worker()
    for seed in range(2):
        vectors = np.random.default_rng(seed).normal(size=(200, 12)).astype(np.float16)
        actual = find_nearest_neighbors(torch.from_numpy(vectors), np.arange(200), 5, 1000, knn_engine="faiss")
        _, expected = NearestNeighbors(n_neighbors=5, metric="cosine").fit(vectors.astype(float)).kneighbors()
        np.testing.assert_array_equal(actual.rows, expected)
    worker_modules = worker.submit(eval, "set(__import__('sys').modules)").result()
    assert "faiss" in worker_modules and "torch" not in worker_modules
