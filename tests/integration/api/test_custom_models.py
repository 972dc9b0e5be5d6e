"""`deepcurl.score` with a custom module, architecture, DataFrame or Dataset, and the embedding cache."""

import copy
import io
import shutil
import subprocess

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from helpers.errors import get_error_message
from helpers.studies import FROZEN, PAIR, SmallStudy
from helpers.synthetic_data import generate_images, write_npz_dataset
from PIL import Image
from torch import nn

import deepcurl
from deepcurl.data.images import decoding
from deepcurl.probes import frozen_features
from deepcurl.utils.parquet import read_metadata

LABELS = np.arange(60) % 3
IMAGES = generate_images(LABELS, channels=3)
CLASS_NAMES = ["owl", "cat", "dog"]


@pytest.fixture(autouse=True)
def _isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPCURL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(subprocess, "Popen", None)  # no test may start a subprocess


class CountingModel(nn.Module):
    """Counts the images that pass through it."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten())
        self.image_count = 0

    def forward(self, images):
        self.image_count += len(images)
        return self.layers(images)


def score_images(images=IMAGES, labels=LABELS, **arguments):
    return deepcurl.score(images, labels, progress=False, **{"model": CountingModel(), **arguments})


@pytest.fixture
def photos(tmp_path):
    paths = [tmp_path / "photos" / CLASS_NAMES[label] / f"{row:02}.png" for row, label in enumerate(LABELS)]
    for path, image in zip(paths, IMAGES, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return paths


def test_a_module_gives_the_scores_of_its_embeddings_and_is_not_modified():
    module = CountingModel()
    module.layers[2].eval()
    original = copy.deepcopy(module)
    scores = score_images(model=module)
    assert [layer.training for layer in module.modules()] == [layer.training for layer in original.modules()]
    torch.testing.assert_close(module.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert all(parameter.requires_grad and parameter.grad is None for parameter in module.parameters())
    embeddings = original.eval()(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255)
    np.testing.assert_allclose(scores.margin, score_images(None, model=None, embeddings=embeddings).margin, atol=1e-3)


def test_a_module_embeds_only_new_images_unless_its_weights_or_code_change():
    module = CountingModel()

    def count_embedded_images(**arguments):
        module.image_count = -2  # the cache key includes the output for two fixed images
        score_images(model=module, **arguments)
        return module.image_count

    assert count_embedded_images(images=IMAGES[:50], labels=LABELS[:50]) == 50
    assert count_embedded_images(images=IMAGES[::-1], labels=LABELS) == 10
    with torch.no_grad():
        module.layers[0].bias += 1
    assert count_embedded_images() == 60
    module.register_forward_hook(lambda _, inputs, output: output**2)
    assert count_embedded_images() == 60


def test_grayscale_images_work_with_a_module_of_one_or_three_channels():
    for channels in (1, 3):
        assert (
            score_images(IMAGES[..., 0], model=nn.Sequential(nn.Conv2d(channels, 4, 3), nn.Flatten())).c_score.mean()
            > 0.9
        )


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (nn.Linear(5, 2), "fails on images of batch × 3 × 8 × 8"),
        (nn.Flatten(0), "must return a tensor of batch × features"),
        (nn.Sequential(nn.Flatten(), nn.Threshold(2, np.nan)), "NaN"),
        (len, "a model's name or a torch module"),
    ],
)
def test_a_module_that_returns_no_valid_embeddings_is_rejected(model, expected):
    assert expected in get_error_message(score_images, model=model)


def test_a_dataframe_and_a_hugging_face_dataset_give_the_same_scores_as_an_array(photos):
    expected = score_images()
    frame = pd.DataFrame(
        {"Path": photos, "label": pd.Categorical.from_codes(LABELS, CLASS_NAMES)}, index=np.arange(60)[::-1]
    )
    cells = [{"bytes": path.read_bytes(), "path": None} if row % 2 else str(path) for row, path in enumerate(photos)]
    features = datasets.Features(img=datasets.Image(), kind=datasets.ClassLabel(names=CLASS_NAMES))
    hub_dataset = datasets.Dataset.from_dict({"img": cells[::-1], "kind": LABELS[::-1]}, features).select(
        range(59, -1, -1)
    )
    for source, ids in ((frame, list(map(str, photos))), (hub_dataset, list(range(60)))):
        scores = score_images(source, None)
        assert (scores.id.tolist(), scores.label.tolist()) == (ids, [CLASS_NAMES[label] for label in LABELS])
        pd.testing.assert_series_equal(scores.difficulty, expected.difficulty)


def test_a_dataframe_with_a_missing_column_or_a_repeated_path_is_rejected(photos):
    assert "a column called 'path'" in get_error_message(score_images, pd.DataFrame({"x": [1], "label": [1]}), None)
    assert "row 1 of the DataFrame repeats" in get_error_message(
        score_images, pd.DataFrame({"path": photos[:1] * 2, "label": [0, 1]}), None
    )


def test_an_unreadable_in_memory_image_is_an_error_instead_of_a_skipped_row():
    buffer = io.BytesIO()
    Image.fromarray(IMAGES[0]).save(buffer, "PNG")
    assert "image 1 cannot be scored" in get_error_message(score_images, [buffer.getvalue(), b"invalid", *IMAGES[2:]])


@pytest.fixture
def embedded_rows(monkeypatch):
    """A list that collects the rows that a frozen backbone embeds."""
    rows, extract_features = [], frozen_features.extract_features

    def record_rows(*arguments):
        rows.extend(arguments[-1])
        return extract_features(*arguments)

    monkeypatch.setattr(frozen_features, "extract_features", record_rows)
    return rows


def test_only_an_added_image_is_decoded_and_embedded_in_a_rerun(photos, embedded_rows, tmp_path, monkeypatch):
    decoded_images, decode_square_image = [], decoding.decode_square_image

    def record_image(image, *arguments):
        decoded_images.append(image)
        return decode_square_image(image, *arguments)

    monkeypatch.setattr(decoding, "decode_square_image", record_image)

    def run_study(name):
        decoded_images.clear()
        embedded_rows.clear()
        return SmallStudy(tmp_path / name, data=str(tmp_path / "photos"), ensembles={"a": FROZEN | PAIR}).run_scoring()

    run_study("first")
    photos[0].rename(photos[1].with_name("moved.png"))
    Image.fromarray(255 - IMAGES[0]).save(added_path := photos[2].with_name("added.png"))
    study = run_study("first")
    assert [image for image in decoded_images if not isinstance(image, np.ndarray)] == [added_path]
    assert len(embedded_rows) == 1
    shutil.rmtree(tmp_path / "cache")
    pd.testing.assert_frame_equal(run_study("uncached").read_table("scores"), study.read_table("scores"), atol=0.02)
    assert len(embedded_rows) == 61


def test_a_frozen_student_reuses_the_cached_embeddings_of_the_ensemble(tmp_path, embedded_rows):
    test_path = write_npz_dataset(tmp_path / "test.npz", np.arange(45) % 3, seed=1)
    study = SmallStudy(
        tmp_path, test=test_path, ensembles={"a": FROZEN | PAIR}, curricula={"c": {"steps": 30}}
    ).run_curricula()
    assert len(embedded_rows) == 60 + 45
    assert study.read_table("curricula").test_accuracy.min() > 0.6


MODULE_SOURCE = """
from torch import nn

def build_classifier(channels, num_classes):
    hidden = nn.Conv2d(channels, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 8)
    return nn.Sequential(*hidden, nn.Linear(8, num_classes))

def build_flatten():
    return nn.Flatten()
"""


def test_a_custom_architecture_is_trained_and_probed_and_a_code_change_invalidates_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (source := tmp_path / "my_networks.py").write_text(MODULE_SOURCE)
    trained = {
        "model": "my_networks:build_classifier",
        "epochs": 10,
        "lr": 0.02,
        "batch_size": 10,
        "augment": "none",
        **PAIR,
    }
    ensembles = {"a": trained, "b": {"model": "my_networks:build_flatten", "frozen": True, **PAIR}}
    study = SmallStudy(tmp_path, ensembles=ensembles).run_scoring()
    assert study.read_table("members").accuracy.min() > 0.8
    layers = read_metadata(study.paths.get_ensemble("a").get_member(0).neighbours)["layers"]
    assert layers == ["input", "0", "1", "2", "3", "pooled", "softmax"]

    def is_outdated_after_edit(text):
        source.write_text(text)
        return SmallStudy(tmp_path, ensembles=ensembles).jobs.get_job(("train", "a", "0")).spec.is_outdated()

    assert (
        is_outdated_after_edit(MODULE_SOURCE + "# a comment\n"),
        is_outdated_after_edit(MODULE_SOURCE.replace("ReLU", "GELU")),
    ) == (False, True)
    assert "no module 'missing_module'" in get_error_message(
        SmallStudy, tmp_path, ensembles={"a": {"model": "missing_module:net"}}
    )
