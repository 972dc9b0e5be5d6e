import numpy as np
import pytest
from helpers.textured_images import apply_transform, generate_textured_images
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from sklearn.datasets import load_digits

from benchmarks.detectors.transforms import DUPLICATE_KINDS, make_duplicate
from deepcurl.data.grouping import find_first_occurrences
from deepcurl.issues.duplicate_ranks import compute_file_merits, rank_duplicates
from deepcurl.issues.image_comparison import RECOLORED, ImageComparer
from deepcurl.issues.image_duplicates import build_image_matcher, find_image_duplicates
from deepcurl.issues.image_views import ImageViews
from deepcurl.issues.resampling import orient_boxes, orient_images, sample_boxes

IMAGES = generate_textured_images()[0][:40]


def group_images(images, labels=None):
    """Return the first row of each image's group, and the transforms that change the class."""
    labels = np.zeros(len(images), int) if labels is None else np.asarray(labels)
    exact_duplicate_index = find_first_occurrences(image.tobytes() for image in images)
    groups, class_changes = find_image_duplicates(ImageViews.from_images(images), labels, exact_duplicate_index)
    return groups.first_rows.tolist(), class_changes


def copy_image(image, kind, strength=1, seed=0):
    return apply_transform(image, lambda original, rng: make_duplicate(original, kind, strength, rng), seed)


def compare_with_data(query, data_images):
    comparer = ImageComparer(ImageViews.from_images(query[None]), ImageViews.from_images(data_images))
    return comparer.compare_rows(np.zeros(len(data_images), int), np.arange(len(data_images)))


@pytest.mark.parametrize("orientation", range(8))
def test_oriented_box_shows_the_oriented_patch(orientation):
    image, box = IMAGES[:1, ..., 0].astype(np.float32), np.float32([[[0.2, 0.5], [-0.4, 0.3]]])
    patch = sample_boxes(orient_images(image, orientation), orient_boxes(box, np.array([orientation])), 8, 0.5)
    assert patch == pytest.approx(orient_images(sample_boxes(image, box, 8, 0.5), orientation), abs=0.01)


@given(st.sampled_from(DUPLICATE_KINDS), st.integers(0, 30))
@settings(max_examples=25)
def test_near_duplicate_is_similar_only_to_its_original(kind, row):
    original, *others = compare_with_data(copy_image(IMAGES[row], kind, seed=row), IMAGES[row : row + 5]).similarities
    assert original > 0.75 and max(others) < 0.5


def test_square_crop_of_a_wide_image_is_similar():
    crop = apply_transform(IMAGES[0], lambda image, rng: image.crop((8, 0, 40, 48)))
    assert compare_with_data(crop, IMAGES[:1]).similarities[0] > 0.9


def test_copies_are_grouped_without_embeddings():
    kinds = ["resized", "recompressed", "mirrored", "flipped", "rotated", "brightness", "padded", "watermarked"]
    copies = [copy_image(IMAGES[row], kind) for row, kind in enumerate(kinds)]
    assert group_images(np.concatenate([IMAGES, copies, np.rot90(IMAGES[8:9], 1, (1, 2))]))[0] == [
        *range(40),
        *range(9),
    ]


@pytest.mark.parametrize("canvas", ["black", "white", "textured"])
def test_images_on_one_canvas_are_not_duplicates(canvas):
    images = IMAGES.copy()
    images[:12] = {"black": 0, "white": 255, "textured": IMAGES[0]}[canvas]
    images[:12, 15:33, 15:33] = IMAGES[1:13, 2:20, 2:20]
    assert group_images(images)[0] == list(range(40))


def test_similar_digits_are_not_duplicates():
    images = (load_digits().images[:300, ..., None] * 15).astype(np.uint8).repeat(3, 1).repeat(3, 2)
    assert (np.array(group_images(images)[0]) != np.arange(300)).mean() < 0.01


def test_many_exact_duplicates_form_one_group():
    assert group_images(np.concatenate([IMAGES, IMAGES[[7] * 300]]))[0] == [*range(40), *[7] * 300]


@pytest.mark.parametrize(("original_count", "copy_count"), [(1, 100), (8, 11)])
def test_near_duplicates_are_grouped_when_they_are_the_majority(original_count, copy_count):
    rows = np.arange(original_count).repeat(copy_count)
    copies = (IMAGES[rows] + np.random.default_rng(0).normal(0, 3, IMAGES[rows].shape)).clip(0, 255).astype(np.uint8)
    assert group_images(np.concatenate([IMAGES[:20], copies]))[0] == [*range(20), *rows]


def test_recolored_copy_is_a_duplicate_unless_its_label_differs():
    images = np.concatenate([IMAGES[:10], np.roll(IMAGES[:10], 1, 3)])
    assert group_images(images) == ([*range(10), *range(10)], set())
    assert group_images(images, np.arange(20) // 10) == (list(range(20)), {(RECOLORED, 0), (RECOLORED, 1)})


def test_one_mirrored_photo_with_another_label_is_a_duplicate():
    images = np.concatenate([IMAGES, IMAGES[:1, :, ::-1]])
    assert group_images(images, [*np.arange(40) % 2, 1]) == ([*range(40), 0], set())


def draw_six(seed):
    image = Image.fromarray(IMAGES[seed] // 3)
    ImageDraw.Draw(image).text((11, 0), "6", "white", ImageFont.load_default(40), stroke_width=1)
    return np.asarray(image)


@pytest.mark.parametrize("rotated_count", [1, 10])
def test_rotated_six_is_no_duplicate_of_a_nine(rotated_count):
    sixes = np.array([draw_six(seed) for seed in range(10)])
    nines = np.array([draw_six(seed if seed < rotated_count else 10 + seed) for seed in range(10)])[:, ::-1, ::-1]
    assert group_images(np.concatenate([sixes, nines]), np.arange(20) // 10) == (list(range(20)), {(3, 0), (3, 1)})


def test_unlabeled_query_does_not_match_by_a_transform_that_changes_the_class():
    comparer = ImageComparer(ImageViews.from_images(IMAGES[:2, ::-1, ::-1]), ImageViews.from_images(IMAGES[:2]))
    matcher = build_image_matcher(comparer, np.array([0, 1]), frozenset({(3, 0)}))
    assert matcher.compute_similarity(np.arange(2), np.arange(2)) == pytest.approx([0, 1], abs=0.01)


def test_files_are_ranked_by_the_resolution_of_their_content_unless_they_are_blurred():
    padded = apply_transform(IMAGES[0], lambda image, rng: ImageOps.expand(image, 4))
    blurred = apply_transform(IMAGES[0], lambda image, rng: image.filter(ImageFilter.GaussianBlur(2)))
    views = ImageViews.from_images(np.stack([blurred, IMAGES[1], IMAGES[0], padded, IMAGES[0]]))
    first_rows = np.array([0, 1, 0, 0, 0])
    merits = compute_file_merits(views, np.array([500, 10, 30, 56, 50]), first_rows)
    assert rank_duplicates(first_rows, merits, np.zeros(5, bool)).tolist() == [3, 0, 2, 1, 0]
    assert rank_duplicates(first_rows, merits, np.arange(5) == 4).tolist() == [2, 0, 1, 0, 3]
