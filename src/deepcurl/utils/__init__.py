"""Utilities that know nothing about studies: files, Parquet, hashing, hardware, threads and shared formulas."""
