"""The selection of the images that the page embeds."""

import base64
import io
import shutil

import pytest
from helpers.report import QUEUE, get_photo_id, update_table
from PIL import Image

from deepcurl.report.gallery import build_gallery
from deepcurl.report.images import EmbeddedImages
from deepcurl.report.study import Study
from deepcurl.study.embedding_space import load_study_embeddings
from deepcurl.utils.parquet import read_metadata


def embed_images(paths, max_bytes=10**7):
    study = Study(paths, False, lambda: load_study_embeddings(paths))
    return EmbeddedImages(study, build_gallery(study), max_bytes)


@pytest.fixture
def study_with_photo_copy(issue_study, copy_study, tmp_path):
    """A copy of the study that reads a copy of the photos, which a test may modify."""
    paths, photos = (
        copy_study(issue_study),
        shutil.copytree(issue_study.paths.directory.parent / "photos", tmp_path / "photos"),
    )
    update_table(paths.scores, {"settings": read_metadata(paths.scores)["settings"] | {"data": str(photos)}})
    return paths, photos


def test_large_images_go_to_the_top_issues_of_each_type_and_their_related_images(issue_study):
    large_images = embed_images(issue_study.paths).large_images
    assert list(large_images)[:9] == [5, 40, 1, 30, 31, 32, 11, 10, 25]
    assert Image.open(io.BytesIO(base64.b64decode(large_images[5]))).size == (160, 120)
    limited = embed_images(issue_study.paths, max_bytes=20_000).large_images
    assert 0 < len(limited) < len(QUEUE) and list(limited) == list(large_images)[: len(limited)]
    assert sum(len(base64.b64decode(content)) for content in limited.values()) <= 10_000


def test_a_file_that_changed_or_was_deleted_after_scoring_has_no_large_image(study_with_photo_copy):
    paths, photos = study_with_photo_copy
    shutil.copy(photos / get_photo_id(59), photos / get_photo_id(5))
    (photos / get_photo_id(25)).unlink()
    (photos / get_photo_id(45)).write_text("not an image")
    assert set(QUEUE[:4]) & set(embed_images(paths).large_images) == {6}


def test_a_study_whose_source_was_deleted_keeps_its_thumbnails(study_with_photo_copy):
    paths, photos = study_with_photo_copy
    shutil.rmtree(photos)
    images = embed_images(paths)
    assert images.thumbnails.slots.all() and (images.large_images, images.root_urls) == ({}, [])
