"""Table files (CSV, XLSX, JSON) and what users keep in them: manifests, labels, split columns, votes and scores.

Snakemake imports this package on every parse, so this file imports nothing.
"""
