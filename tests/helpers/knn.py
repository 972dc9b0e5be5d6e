"""Clustered vectors for tests of the k-NN probes."""

import numpy as np

ALWAYS_EXACT = 10**6
"""A value of `exact_up_to` above the size of every test."""


def generate_clusters(count=200, std=1.0, seed=0):
    """Return vectors (`count`, 12) in four Gaussian clusters, their labels, and a mask of 80% training rows."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=count)
    vectors = rng.normal(size=(4, 12))[labels] + std * rng.normal(size=(count, 12))
    return vectors.astype(np.float32), labels, rng.random(count) < 0.8
