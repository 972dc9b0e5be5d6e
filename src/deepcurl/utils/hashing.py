"""Stable hashes, and random generators that are seeded by name and so independent of execution order."""

import hashlib
import json

import numpy as np


def compute_hash(*parts: object) -> str:
    """Return 16 hex digits of the SHA-256 of the JSON-serializable `parts`. Stored cache keys depend on this format."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def create_rng(*names: object) -> np.random.Generator:
    """Return a generator seeded by the hash of `names`, as in `create_rng(seed, "split", cycle)`.

    Changing a name that a caller passes changes that caller's results.
    """
    return np.random.default_rng(int(compute_hash(*names), 16))


def get_fixed_permutation(count: int) -> np.ndarray:
    """Return a constant permutation of `range(count)`, to remove the effect of a source that is sorted by class."""
    return np.random.default_rng(0).permutation(count)
