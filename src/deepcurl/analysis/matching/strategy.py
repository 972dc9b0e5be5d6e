"""Choose the matching methods that apply to two studies, and reject studies of unrelated data."""

import numpy as np
import pandas as pd

from deepcurl.analysis.matching.examples import Examples
from deepcurl.analysis.matching.pairing import UNMATCHED, Pairing, find_unique_pairs
from deepcurl.analysis.matching.similarity import compute_image_descriptors, find_similar_keys
from deepcurl.config.schema import EMBEDDINGS, PROBABILITIES
from deepcurl.data.images.decoding import hash_array
from deepcurl.errors import DeepCurlError

METHOD_DESCRIPTIONS = {
    "pixels": "identical pixels",
    "file": "identical files",
    "similar_pixels": "nearly equal pixels (resized or re-encoded)",
    "embedding": "identical embeddings",
    "similar_embedding": "nearly equal embeddings",
    "probabilities": "identical probabilities",
    "id": "id",
    "row_order": "row order",
}
POSITIONAL_METHODS = ("id", "row_order")
"""These compare no content. Only the agreement of the labels supports them."""
MIN_MATCH_COUNT = 3
MIN_MATCHED_FRACTION = 0.05
"""Of the smaller study. Unrelated datasets may share a few examples, such as blank images."""
MIN_UNIQUE_PROBABILITY_FRACTION = 0.5
"""Rounded probabilities of different models coincide in some rows, so most rows must match."""
MIN_LABEL_KAPPA = 0.5


def match_examples(a: Examples, b: Examples) -> Pairing:
    """Return the rows of `a` and `b` that are the same example. Raise DeepCurlError if too few are."""
    pairing = Pairing(a, b)
    if a.images is not None and b.images is not None:
        _match_images(pairing, a.images, b.images)
        if a.is_cropped != b.is_cropped:  # a cropped and a stretched image have no comparable content
            _match_positions(pairing)
        if not _has_enough_matches(pairing):
            raise DeepCurlError(
                f"the datasets are unrelated: of their {len(a):,} and {len(b):,} images, {len(pairing):,} are in both"
            )
        return pairing
    for match_rows in (_match_embeddings, _match_probabilities, _match_positions):
        match_rows(pairing := Pairing(a, b))
        if _has_enough_matches(pairing):
            return pairing
    raise DeepCurlError(
        f"the datasets are unrelated, or cannot be matched: their {len(a):,} and {len(b):,} examples share neither "
        "content nor rows with the same labels. To compare two versions, give both the images or one model's embeddings"
    )


def _has_enough_matches(pairing: Pairing) -> bool:
    smaller_count = min(len(pairing.examples_a), len(pairing.examples_b))
    return len(pairing) >= max(MIN_MATCH_COUNT, MIN_MATCHED_FRACTION * smaller_count)


def _match_images(pairing: Pairing, images_a: np.ndarray, images_b: np.ndarray) -> None:
    a, b = pairing.examples_a, pairing.examples_b
    assert a.pixel_hashes is not None and b.pixel_hashes is not None
    if images_a.shape[1] == images_b.shape[1]:
        pairing.add_equal_keys(a.pixel_hashes, b.pixel_hashes, "pixels")
    if a.file_hashes is not None and b.file_hashes is not None and not pairing.is_complete:
        pairing.add_equal_keys(a.file_hashes, b.file_hashes, "file")
    if not pairing.is_complete:
        min_size = min(images_a.shape[1], images_b.shape[1])
        descriptors = compute_image_descriptors(images_a, min_size), compute_image_descriptors(images_b, min_size)
        keys = find_similar_keys(descriptors, (a.pixel_hashes, b.pixel_hashes), pairing.rows_in_b == UNMATCHED)
        pairing.add_equal_keys(*keys, "similar_pixels")


def _get_comparable_arrays(pairing: Pairing, name: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the precomputed array `name` of both studies, if both have it with the same width."""
    values_a, values_b = pairing.examples_a.arrays.get(name), pairing.examples_b.arrays.get(name)
    if values_a is None or values_b is None or values_a.shape[1] != values_b.shape[1]:
        return None
    return np.asarray(values_a), np.asarray(values_b)


def _hash_rows(values: np.ndarray) -> np.ndarray:
    return np.array([hash_array(row) for row in values], object)


def _match_embeddings(pairing: Pairing) -> None:
    if embeddings := _get_comparable_arrays(pairing, EMBEDDINGS):
        hashes = _hash_rows(embeddings[0]), _hash_rows(embeddings[1])
        pairing.add_equal_keys(*hashes, "embedding")
        if not pairing.is_complete:  # another batch size or device changes the last digits
            keys = find_similar_keys(embeddings, hashes, pairing.rows_in_b == UNMATCHED)
            pairing.add_equal_keys(*keys, "similar_embedding")


def _match_probabilities(pairing: Pairing) -> None:
    if probabilities := _get_comparable_arrays(pairing, PROBABILITIES):
        hashes = _hash_rows(probabilities[0]), _hash_rows(probabilities[1])
        if len(find_unique_pairs(*hashes)[0]) >= MIN_UNIQUE_PROBABILITY_FRACTION * min(map(len, hashes)):
            pairing.add_equal_keys(*hashes, "probabilities")


def _match_positions(pairing: Pairing) -> None:
    """Match by id or by row order, if the labels agree under that alignment."""
    a, b = pairing.examples_a, pairing.examples_b
    all_a, all_b = np.arange(len(a)), np.arange(len(b))
    # A row number names the same example only if no row was inserted or deleted.
    if a.has_text_ids == b.has_text_ids and (a.has_text_ids or a.source_row_count == b.source_row_count):
        alignments = [("id", *find_unique_pairs(a.ids, b.ids))]
    else:  # all rows, or those that an export retains
        candidates = (all_a, all_b), (all_a[~a.is_dropped], all_b), (all_a, all_b[~b.is_dropped])
        alignments = [("row_order", rows_a, rows_b) for rows_a, rows_b in candidates if len(rows_a) == len(rows_b)]
    for method, rows_a, rows_b in alignments:
        label_versions = (a.source_labels, b.source_labels), (a.labels, b.labels)
        if any(compute_kappa(first[rows_a], second[rows_b]) >= MIN_LABEL_KAPPA for first, second in label_versions):
            pairing.add_pairs(rows_a, rows_b, method)
            return


def compute_kappa(labels_a: np.ndarray, labels_b: np.ndarray) -> float:
    """Return Cohen's kappa of two aligned label arrays, or 0 if it is undefined.

    If they share no class name, as with names and numbers, each class of B stands for its most frequent class of A.
    """
    first, second = pd.Series(labels_a), pd.Series(labels_b)
    if first.empty:
        return 0.0
    if not first.isin(second).any() and first.nunique() == second.nunique():
        second = second.map(first.groupby(second).agg(lambda labels: labels.value_counts().idxmax()))
    chance = (first.value_counts(normalize=True) * second.value_counts(normalize=True)).sum()
    return float(((first == second).mean() - chance) / (1 - chance)) if chance < 1 else 0.0
