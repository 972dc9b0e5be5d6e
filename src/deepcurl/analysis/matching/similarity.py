"""Recognize an example whose content is nearly equal: an image at another size, or a recomputed embedding."""

import numpy as np
import pandas as pd
lazy from sklearn.neighbors import NearestNeighbors

from deepcurl.utils.hashing import create_rng

MAX_FREQUENCY_COUNT = 8
MAX_FREQUENCY_FRACTION = 0.625
"""Resizing attenuates the frequencies above this fraction of the smaller image's highest."""
MAX_SEARCH_WIDTH = 64
VALUES_PER_CHUNK = 2**22
MAX_DISTANCE_RATIO = 0.4
"""A match is unambiguous if its distance is at most this fraction of the distance to the second nearest example."""
MAX_RELATIVE_DISTANCE = 0.25
"""The maximum distance of a match, as a fraction of the norm of the centered vectors."""
PROBE_COUNT = 500


def compute_image_descriptors(images: np.ndarray, min_size: int) -> np.ndarray:
    """Return (N, 3 K²): the lowest K × K cosine-transform coefficients of each channel of `images` (N, S, S, C).

    They depend little on S. `min_size` is the smaller S of the two studies, and determines K.
    """
    size = images.shape[1]
    frequencies = np.arange(max(1, min(MAX_FREQUENCY_COUNT, int(MAX_FREQUENCY_FRACTION * min_size))))[:, None]
    basis = np.cos(np.pi * frequencies * (np.arange(size) + 0.5) / size) * np.where(frequencies, np.sqrt(2), 1) / size
    basis = basis.astype(np.float32)
    descriptors = np.empty((len(images), 3, len(basis), len(basis)), np.float32)
    for rows in _list_chunks(images):
        chunk = np.asarray(images[rows], np.float32)
        columns = (basis @ chunk.reshape(len(chunk), size, -1)).reshape(len(chunk), len(basis), size, -1)
        descriptors[rows] = columns.transpose(0, 3, 1, 2) @ basis.T  # one channel is broadcast over three
    return descriptors.reshape(len(images), -1)


def find_similar_keys(
    vectors: tuple[np.ndarray, np.ndarray], hashes: tuple[np.ndarray, np.ndarray], is_unmatched_a: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a key for each row of A and of B, which is equal where the vectors are nearly equal, or else None.

    `vectors` are (N, D) for each study, and `hashes` are equal for exact duplicates within a study. Only the rows of
    `is_unmatched_a` are looked up, but every row competes, so that a new near-duplicate does not pass for its original.
    """
    codes_a, codes_b = (pd.factorize(study_hashes)[0] for study_hashes in hashes)
    first_rows_a, first_rows_b = (np.unique(codes, return_index=True)[1] for codes in (codes_a, codes_b))
    unique_a, unique_b = _project_vectors(vectors[0])[first_rows_a], _project_vectors(vectors[1])[first_rows_b]
    matches_a, matches_b = _match_vectors(unique_a, unique_b, np.unique(codes_a[is_unmatched_a]))
    keys_a, keys_b = np.full(len(unique_a), None, object), np.full(len(unique_b), None, object)
    keys_a[matches_a] = keys_b[matches_b] = matches_b
    return keys_a[codes_a], keys_b[codes_b]


def _match_vectors(vectors_a: np.ndarray, vectors_b: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return those of the rows `queries` of A that have a match in B, and their matches."""
    no_matches = queries[:0], queries[:0]
    if min(len(vectors_a), len(vectors_b)) < 2:
        return no_matches
    center = vectors_a.mean(0)
    vectors_a, vectors_b = vectors_a - center, vectors_b - center
    max_distance = MAX_RELATIVE_DISTANCE * np.median(np.linalg.norm(vectors_a, axis=1))
    if len(queries) > PROBE_COUNT:  # the full search is quadratic, and finds nothing in unrelated data
        sample = create_rng("matching", "probe").choice(queries, PROBE_COUNT, replace=False)
        distances, _ = _find_two_nearest(vectors_a[sample], vectors_b)
        if not (distances[:, 0] <= np.minimum(MAX_DISTANCE_RATIO * distances[:, 1], max_distance)).any():
            return no_matches
    distances, neighbors = _find_two_nearest(vectors_a[queries], vectors_b)
    reverse_distances, reverse_neighbors = _find_two_nearest(vectors_b[neighbors[:, 0]], vectors_a)
    distance, second_distance = distances[:, 0], np.minimum(distances[:, 1], reverse_distances[:, 1])
    is_mutual = reverse_neighbors[:, 0] == queries
    is_match = is_mutual & (distance <= np.minimum(MAX_DISTANCE_RATIO * second_distance, max_distance))
    if 2 * is_match.sum() > min(len(vectors_a), len(vectors_b)):
        # The whole dataset was converted, so the unambiguous matches show how far that moves a vector. Within that
        # distance, the nearest of several near-duplicates is accepted too.
        is_match |= is_mutual & (distance <= np.quantile(distance[is_match], 0.95))
    return queries[is_match], neighbors[is_match, 0]


def _find_two_nearest(queries: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Euclidean distances and the rows (len(`queries`), 2) of the nearest `vectors`."""
    distances, rows = NearestNeighbors(n_neighbors=2, algorithm="brute").fit(vectors).kneighbors(queries)
    return distances, rows


def _project_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` (N, D) in at most `MAX_SEARCH_WIDTH` dimensions, by a projection that depends only on D."""
    if vectors.shape[1] <= MAX_SEARCH_WIDTH:
        return np.asarray(vectors, np.float64)
    projection = create_rng("matching", "projection").normal(size=(vectors.shape[1], MAX_SEARCH_WIDTH))
    return np.concatenate([vectors[rows] @ projection for rows in _list_chunks(vectors)])


def _list_chunks(values: np.ndarray) -> list[slice]:
    row_count = max(1, VALUES_PER_CHUNK // values[0].size)
    return [slice(start, start + row_count) for start in range(0, len(values), row_count)]
