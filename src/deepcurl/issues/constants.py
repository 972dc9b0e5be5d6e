"""Limits that job planning needs without importing SciPy."""

MAX_REFINED_ROW_COUNT = 100_000
"""A larger study's logits are not refined, which would hold all embeddings and 4 kB per row in memory."""
