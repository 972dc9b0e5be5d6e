import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from deepcurl.issues.borders import find_content_boxes

PICTURE = np.random.default_rng(0).integers(60, 200, (24, 30), dtype=np.uint8)


@pytest.mark.parametrize("keep_background", [False, True])
def test_nested_and_uneven_borders_are_trimmed(keep_background):
    image = np.pad(np.pad(PICTURE, ((4, 6), (5, 4)), constant_values=255), ((0, 3), (7, 2)))
    assert find_content_boxes(image[None], keep_background).tolist() == [[4, 28, 12, 42]]


def test_image_without_a_border_and_uniform_image_stay_whole():
    assert find_content_boxes(np.stack([PICTURE, np.zeros_like(PICTURE)])).tolist() == [[0, 24, 0, 30]] * 2


def test_keep_background_keeps_the_background_of_a_round_object():
    rows, columns = np.ogrid[:64, :64]
    disk = np.where(np.hypot(rows - 30, columns - 34) <= 20, 0, 255).astype(np.uint8)[None]
    assert find_content_boxes(disk).tolist() == [[10, 51, 14, 55]]
    assert find_content_boxes(disk, keep_background=True).tolist() == [[0, 64, 0, 64]]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(arrays(np.uint8, array_shapes(min_dims=3, max_dims=3, max_side=12)), st.booleans())
def test_box_is_inside_the_image_and_not_empty(images, keep_background):
    for top, bottom, left, right in find_content_boxes(images, keep_background):
        assert 0 <= top < bottom <= images.shape[1] and 0 <= left < right <= images.shape[2]
