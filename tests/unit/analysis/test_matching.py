import io
from dataclasses import replace

import numpy as np
import pytest
from helpers.errors import get_error_message
from helpers.synthetic_data import generate_images
from helpers.textured_images import generate_textured_images
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import cohen_kappa_score

from deepcurl.analysis.matching.examples import Examples
from deepcurl.analysis.matching.strategy import compute_kappa, match_examples
from deepcurl.data.images.decoding import hash_array

LABELS = np.random.default_rng(0).integers(3, size=120)


def build_examples(labels, images=None, ids=None, **arrays):
    labels = np.array([str(label) for label in labels], object)
    return Examples(
        ids=np.arange(len(labels)) if ids is None else np.array(ids, object),
        source_labels=labels,
        labels=labels,
        is_dropped=np.zeros(len(labels), bool),
        source_row_count=len(labels),
        images=images,
        pixel_hashes=None if images is None else np.array([hash_array(image) for image in images], object),
        arrays=arrays,
    )


def resize_images(images, size):
    return np.stack([np.atleast_3d(Image.fromarray(image.squeeze()).resize((size, size))) for image in images])


def generate_vectors(seed, width=8, row_count=120):
    return np.random.default_rng(seed).normal(size=(row_count, width)).astype(np.float32)


def get_matches(a, b):
    """Return the row in `a` of each row of `b`, and the methods used."""
    pairing = match_examples(a, b)
    return pairing.rows_in_a.tolist(), set(pairing.methods) - {None}


@given(st.lists(st.integers(0, 15), min_size=5, max_size=30), st.lists(st.integers(0, 15), max_size=30))
def test_identical_content_is_paired_one_to_one_as_often_as_both_have_it(contents_a, other_contents):
    contents_b = [*other_contents, *contents_a[:3]]
    vectors = generate_vectors(0, 32, 16)
    a, b = (build_examples(LABELS[: len(rows)], embeddings=vectors[rows]) for rows in (contents_a, contents_b))
    rows_a, rows_b = match_examples(a, b).get_pairs()
    assert len(set(rows_b)) == len(rows_b) == sum(min(contents_a.count(i), contents_b.count(i)) for i in range(16))
    assert np.array(contents_a)[rows_a].tolist() == np.array(contents_b)[rows_b].tolist()


def test_duplicates_follow_their_neighbors_when_row_numbers_shift():
    images, labels = generate_images(LABELS), LABELS.copy()
    images[[40, 80]], labels[[40, 80]] = images[3], labels[3]
    rows = np.delete(np.arange(120), [3, 10])
    labels_b = labels[rows]
    labels_b[rows == 40] += 1
    assert get_matches(build_examples(labels, images), build_examples(labels_b, images[rows])) == (
        rows.tolist(),
        {"pixels"},
    )


def test_duplicates_follow_their_paths_and_then_their_file_names():
    images = generate_images(LABELS[:6])
    images[1:3] = images[0]
    a = build_examples([0] * 6, images, ["x/a", "x/b", "y/b", "x/d", "x/e", "x/f"])
    b = build_examples([0] * 6, images, ["y/b", "z/b", "z/a", "1", "2", "3"])
    assert get_matches(a, b)[0] == [2, 1, 0, 3, 4, 5]


@pytest.mark.parametrize(("size_a", "size_b"), [(48, 20), (16, 100), (48, 48)])
def test_images_match_at_other_sizes_without_matching_added_ones(size_a, size_b):
    images, labels = generate_textured_images()
    rows = np.random.default_rng(1).permutation(np.arange(10, 120))
    a = build_examples(labels[:110], resize_images(images[:110], size_a))
    b = build_examples(labels[rows], resize_images(images[rows], size_b))
    assert get_matches(a, b)[0] == np.where(rows < 110, rows, -1).tolist()


def test_small_gray_images_match_their_enlarged_color_versions():
    images = generate_images(LABELS)
    b = build_examples(LABELS[::-1], resize_images(images[::-1], 32).repeat(3, 3))
    assert get_matches(build_examples(LABELS, images), b) == (list(range(119, -1, -1)), {"similar_pixels"})


def test_a_reencoded_image_matches_unless_its_original_is_still_there():
    images, labels = generate_textured_images()

    def encode_jpeg(image):
        Image.fromarray(image).save(buffer := io.BytesIO(), "jpeg", quality=80)
        return np.asarray(Image.open(buffer))

    images_b = np.stack([encode_jpeg(images[0]), encode_jpeg(images[5]), *images[2:]])
    matches, methods = get_matches(build_examples(labels, images), build_examples(labels, images_b))
    assert (matches, methods) == ([0, -1, *range(2, 120)], {"pixels", "similar_pixels"})


@pytest.mark.parametrize("size", [8, 16])
def test_other_images_with_the_same_ids_and_labels_are_unrelated(size):
    images_a, images_b = generate_images(LABELS), generate_images(LABELS, seed=1)
    images_a[0] = images_b[0] = 0
    a, b = build_examples(LABELS, images_a), build_examples(LABELS, resize_images(images_b, size))
    assert "unrelated: of their 120 and 120 images, 1 are in both" in get_error_message(match_examples, a, b)


def test_cropped_and_stretched_images_match_by_path():
    images, labels = generate_textured_images()
    ids = [f"{row}.png" for row in range(120)]
    a = replace(build_examples(labels, resize_images(images[:, :, 12:36], 48), ids), is_cropped=True)
    assert get_matches(a, build_examples(labels[5:], images[5:], ids[5:])) == (list(range(5, 120)), {"id"})


def test_recomputed_embeddings_match_although_rows_shift():
    embeddings = generate_vectors(0, 100, 700)
    labels, recomputed = np.arange(700) % 3, embeddings + 1e-3 * generate_vectors(1, 100, 700)
    a, b = (
        build_examples(labels[:690], embeddings=embeddings[:690]),
        build_examples(labels[9:], embeddings=recomputed[9:]),
    )
    assert get_matches(a, b) == ([*range(9, 690), *[-1] * 10], {"similar_embedding"})


@pytest.mark.parametrize("width", [8, 5])
def test_embeddings_of_different_models_match_by_id(width):
    labels_b = np.array(["cat", "dog", "owl"])[np.where(np.arange(120) < 10, 0, LABELS)]
    a = build_examples(LABELS, embeddings=generate_vectors(0))
    assert get_matches(a, build_examples(labels_b, embeddings=generate_vectors(1, width))) == (list(range(120)), {"id"})


@pytest.mark.parametrize(("labels_a", "labels_b"), [(LABELS, LABELS[::-1]), (np.sort(LABELS), np.sort(LABELS)[1:])])
def test_different_models_of_reordered_or_deleted_rows_are_rejected(labels_a, labels_b):
    a = build_examples(labels_a, embeddings=generate_vectors(0))
    b = build_examples(labels_b, embeddings=generate_vectors(1, row_count=len(labels_b)))
    assert "unrelated, or cannot be matched" in get_error_message(match_examples, a, b)


def test_an_export_without_the_dropped_rows_matches_by_row_order():
    is_dropped = np.isin(np.arange(120), [4, 50])
    a = replace(build_examples(LABELS, embeddings=generate_vectors(0)), is_dropped=is_dropped)
    b = build_examples(LABELS[~is_dropped], probabilities=generate_vectors(1, 3, 118))
    assert get_matches(a, b) == (np.flatnonzero(~is_dropped).tolist(), {"row_order"})


def test_probabilities_identify_rows_only_if_they_do_not_coincide_by_rounding():
    first, second = np.random.default_rng(0).dirichlet([1, 1], (2, 120))
    a, b = build_examples(LABELS, probabilities=first), build_examples(LABELS[:9:-1], probabilities=first[:9:-1])
    assert get_matches(a, b) == (list(range(119, 9, -1)), {"probabilities"})
    a, b = (build_examples(LABELS, probabilities=values.round(2)) for values in (first, second))
    assert get_matches(a, b) == (list(range(120)), {"id"})


def test_kappa_matches_scikit_learn():
    other_labels = np.where(np.arange(120) % 4, LABELS, 0)
    assert compute_kappa(LABELS, other_labels) == pytest.approx(cohen_kappa_score(LABELS, other_labels))
