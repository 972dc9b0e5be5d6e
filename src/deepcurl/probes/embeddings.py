"""Normalization, standardization and concatenation of embeddings, in NumPy."""

from collections.abc import Iterator

import numpy as np

VALUES_PER_CHUNK = 2**24


def l2_normalize(vectors: np.ndarray) -> np.ndarray:
    """Return a float32 copy of `vectors` (N, D) with rows of norm 1. A zero row stays zero, so its cosines are 0."""
    normalized = vectors.astype(np.float32)
    normalized /= np.maximum(np.sqrt(np.einsum("ij,ij->i", normalized, normalized)), 1e-30)[:, None]
    return normalized


def iterate_normalized_chunks(vectors: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `l2_normalize(vectors[rows])` in consecutive chunks of 1,024 to 65,536 rows, to bound memory."""
    chunk_size = min(max(1024, VALUES_PER_CHUNK // vectors.shape[1]), 2**16)
    for start in range(0, len(rows), chunk_size):
        yield l2_normalize(vectors[rows[start : start + chunk_size]])


def standardize_embeddings(
    embeddings: list[np.ndarray], class_count: int, is_precomputed: bool = False
) -> list[np.ndarray]:
    """Standardize float32 arrays (N_i, D) in place with the statistics of the first, and return them.

    Each feature gets mean 0 and the same standard deviation, such that a row's norm is about 4 √(`class_count` / 10).
    One learning rate and one weight decay then suit heads on every backbone and for every class count. Labels are not
    used. A backbone's nearly constant features are not amplified. Features that are `is_precomputed` may be table
    columns in unrelated units, so they are scaled independently of each other.
    """
    reference = embeddings[0]
    mean = reference.mean(0, dtype=np.float64).astype(np.float32)
    for array in embeddings:
        array -= mean
    squares = np.einsum("ij,ij->j", reference, reference, dtype=np.float64 if is_precomputed else None)
    std = np.sqrt(squares / len(reference))
    min_std = 1e-6 * np.abs(mean) + 1e-30 if is_precomputed else 1e-3 * std.mean() + 1e-12
    scale = 4 * np.sqrt(class_count / 10 / reference.shape[1]) / np.maximum(std, min_std)
    for array in embeddings:
        array *= scale
    return embeddings


def concatenate_embeddings(embeddings: list[np.ndarray]) -> np.ndarray:
    """Combine `embeddings` (N, D_i) of the same examples into float16 rows (N, ΣD_i) of norm 1.

    The inner product of two rows is the mean of their cosines in each of the `embeddings`.
    """
    rows = np.arange(len(embeddings[0]))
    scale = np.float32(len(embeddings) ** -0.5)
    scaled = [
        np.concatenate([(chunk * scale).astype(np.float16) for chunk in iterate_normalized_chunks(array, rows)])
        for array in embeddings
    ]
    return scaled[0] if len(scaled) == 1 else np.concatenate(scaled, 1)
