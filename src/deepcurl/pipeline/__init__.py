"""A study's jobs: their definitions, cache and resources, and the two runners (Snakemake, and one process)."""
