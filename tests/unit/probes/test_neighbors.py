"""Nearest-neighbor search, against scikit-learn and FAISS's own search."""

import numpy as np
import pytest
from helpers.knn import ALWAYS_EXACT, generate_clusters
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

from deepcurl.probes.embeddings import l2_normalize
from deepcurl.probes.knn import faiss_index
from deepcurl.probes.knn.neighbors import Neighbors, SharedSearch, find_nearest_neighbors


def test_neighbors_match_scikit_learn():
    vectors, _, training = generate_clusters()
    support = np.flatnonzero(training)
    actual = find_nearest_neighbors(vectors, support, 7, ALWAYS_EXACT)
    reference = NearestNeighbors(n_neighbors=7, metric="cosine").fit(vectors[support])
    for mask, (distances, positions) in [
        (training, reference.kneighbors()),
        (~training, reference.kneighbors(vectors[~training])),
    ]:
        assert (actual.rows[mask] == support[positions]).all()
        np.testing.assert_allclose(actual.similarities[mask], 1 - distances, atol=1e-5)


def test_the_torch_engine_matches_faiss():
    vectors, _, training = generate_clusters()
    actual, expected = (
        find_nearest_neighbors(vectors, np.flatnonzero(training), 9, ALWAYS_EXACT, knn_engine=engine)
        for engine in ("torch", "faiss")
    )
    assert (actual.rows == expected.rows).all()
    np.testing.assert_allclose(actual.similarities, expected.similarities, atol=1e-5)


@pytest.mark.parametrize("support_fraction", [0.05, 0.8, 1])
def test_a_search_over_several_blocks_matches_scikit_learn(support_fraction):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(2 * faiss_index.BLOCK_SIZE + 700, 24)).astype(np.float32)
    in_support = rng.random(len(vectors)) < support_fraction
    support = np.flatnonzero(in_support)
    actual = find_nearest_neighbors(vectors, support, 7, ALWAYS_EXACT)
    distances, positions = NearestNeighbors(n_neighbors=8, metric="cosine").fit(vectors[support]).kneighbors(vectors)
    columns = in_support[:, None] + np.arange(7)  # skips the first result of a support row, which is the row itself
    np.testing.assert_allclose(actual.similarities, 1 - np.take_along_axis(distances, columns, 1), atol=1e-5)
    assert (actual.rows == support[np.take_along_axis(positions, columns, 1)]).mean() > 0.999  # rounding reorders ties


def test_the_approximate_search_has_high_recall():
    vectors, _, training = generate_clusters(3000)
    exact, approximate = (
        find_nearest_neighbors(vectors, np.flatnonzero(training), 30, exact_up_to).rows
        for exact_up_to in (ALWAYS_EXACT, 1000)
    )
    assert (exact[:, :, None] == approximate[:, None, :]).any(2).mean() > 0.95
    assert training[approximate].all() and (approximate != np.arange(3000)[:, None]).all()


@pytest.mark.parametrize("values_per_chunk", [2**24, 500])
def test_the_inverted_list_search_matches_the_faiss_search(values_per_chunk, monkeypatch):
    monkeypatch.setattr(faiss_index, "VALUES_PER_CHUNK", values_per_chunk)
    monkeypatch.setattr(faiss_index, "has_faiss_gpus", lambda: False)
    vectors, _, training = generate_clusters(3000)
    vectors[:1500:2] = vectors[0]  # makes one list long and some lists empty
    index, queries = faiss_index.FaissIndex(vectors, np.flatnonzero(training), 30, 1000), l2_normalize(vectors)
    ((similarities, positions),) = index.search_in_chunks(np.arange(3000))
    index.ivf_index.nprobe = faiss_index.PROBED_LIST_COUNT
    np.testing.assert_allclose(similarities, index.ivf_index.search(queries, 30)[0], rtol=0, atol=1e-5)
    cosines = np.einsum("qd,qkd->qk", queries, queries[training][positions])
    np.testing.assert_allclose(similarities, cosines, rtol=0, atol=1e-3)


@given(st.integers(1, 6), st.integers(2, 12), st.integers(1, 15), st.booleans())
def test_an_example_is_never_its_own_neighbor_even_among_duplicates(distinct_count, repeat_count, k, is_shared):
    vectors = np.tile(np.eye(distinct_count, 6, dtype=np.float32), (repeat_count, 1))
    rows = np.arange(len(vectors))
    if is_shared:
        neighbors = SharedSearch(vectors, k, 0.2, ALWAYS_EXACT).select_neighbors(rows >= 0)
    else:
        neighbors = find_nearest_neighbors(vectors, rows, k, ALWAYS_EXACT)
    assert (neighbors.rows != rows[:, None]).all()
    assert ((neighbors.rows >= 0).sum(1) == min(k, len(rows) - 1)).all()
    assert ((neighbors.similarities > 0.5).sum(1) == min(k, repeat_count - 1)).all()  # no duplicate is removed instead


@pytest.mark.parametrize("held_out", ["random rows", "one cluster", "all but three"])
def test_a_shared_search_equals_a_separate_search_of_the_split(held_out):
    vectors, labels, random_mask = generate_clusters(std=0.5)
    training = {"random rows": random_mask, "one cluster": labels != 0, "all but three": np.arange(200) < 3}[held_out]
    actual = SharedSearch(vectors, 5, 0.2, ALWAYS_EXACT).select_neighbors(training)
    expected = find_nearest_neighbors(vectors, np.flatnonzero(training), 5, ALWAYS_EXACT)
    assert (actual.rows == expected.rows).all()
    np.testing.assert_allclose(actual.similarities, expected.similarities, atol=1e-5)


@given(st.integers(0, 1000), st.integers(1, 9))
def test_selected_neighbors_keep_their_order_and_are_padded(seed, k):
    rng = np.random.default_rng(seed)
    rows, allowed = rng.integers(-1, 20, (5, 7), np.int32), rng.random((5, 7)) < 0.6
    actual = Neighbors(rows.astype(np.float32) / 32, rows).select_nearest(k, allowed)
    expected_rows = [
        [*neighbor_rows[mask & (neighbor_rows >= 0)], *[-1] * 7][: min(k, 7)]
        for neighbor_rows, mask in zip(rows, allowed, strict=True)
    ]
    np.testing.assert_array_equal(actual.rows, expected_rows)
    np.testing.assert_array_equal(actual.similarities, np.where(actual.rows < 0, -np.inf, actual.rows / 32))
