"""Random inputs for the subset selection rules."""

import numpy as np

from deepcurl.curricula.subset_selection import Candidates
from deepcurl.probes.embeddings import l2_normalize


def build_candidates(labels, seed=0, **overrides):
    """Return `Candidates` with random difficulties and embeddings, and without flags, decisions or duplicates."""
    rng, row_count = np.random.default_rng(seed), len(labels)
    difficulty = np.asarray(overrides.pop("difficulty", rng.random(row_count)), float)
    defaults = {
        "raw_difficulty": difficulty,
        "embeddings": l2_normalize(rng.normal(size=(row_count, 6))),
        "is_flagged": np.zeros(row_count, bool),
        "is_reviewed": np.zeros(row_count, bool),
        "duplicate_groups": np.arange(row_count),
    }
    return Candidates(np.asarray(labels), difficulty, **defaults | overrides)
