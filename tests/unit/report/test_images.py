"""Thumbnails, source image sizes and the search for similar images."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image
from sklearn.neighbors import NearestNeighbors

from deepcurl.report.images import NEIGHBORS_PER_CLASS, find_class_neighbors
from deepcurl.report.source_images import read_image_size
from deepcurl.report.thumbnails import build_thumbnails


def test_thumbnails_are_built_in_order_until_the_byte_budget_is_used():
    images = np.random.default_rng(0).integers(256, size=(500, 100, 100, 1), dtype=np.uint8)
    thumbnails = build_thumbnails(images.__getitem__, 500, np.arange(500)[::-1], 1_000_000)
    assert sum(map(len, thumbnails.sprites)) <= 1_000_000
    count = np.count_nonzero(thumbnails.slots)
    assert 0 < count < 500
    assert thumbnails.slots[::-1].tolist() == [*range(1, count + 1), *[0] * (500 - count)]


@pytest.mark.parametrize("image_format", ["jpeg", "png", "tiff", "webp"])
def test_image_size_follows_the_exif_orientation(image_format):
    exif, content = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.zeros((20, 30), np.uint8)).save(content, image_format, exif=exif)
    assert read_image_size(content.getvalue()) == (20, 30)


def test_class_neighbors_match_scikit_learn():
    vectors = np.random.default_rng(0).normal(size=(90, 6))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rows = np.arange(90)
    labels, candidates = np.where(rows < 88, rows % 2, 2), rows % 5 > 0
    actual = find_class_neighbors(vectors, labels, candidates, np.array([2, 2, 88, 1]), np.array([0, 1, 2, 3]))
    for label in (0, 1):
        members = np.flatnonzero((labels == label) & candidates & (rows != 2))
        nearest = (
            NearestNeighbors(metric="cosine").fit(vectors[members]).kneighbors(vectors[[2]], NEIGHBORS_PER_CLASS)[1][0]
        )
        assert actual[label].tolist() == members[nearest].tolist()
    assert actual[2:].tolist() == [[89, -1, -1, -1], [-1] * 4]
