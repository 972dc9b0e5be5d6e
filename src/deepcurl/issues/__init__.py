"""Detect data issues from arrays: label errors, duplicates, leaks, outliers and low-quality images."""
