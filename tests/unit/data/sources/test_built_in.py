"""Built-in datasets, with torchvision's downloader replaced by a mock."""

import hashlib
import io
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.dataset_workspace import generate_noise, read_rows
from helpers.errors import get_error_message
from sklearn.datasets import load_digits

from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.data.sources import downloads
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS


@pytest.fixture
def mock_datasets(workspace, monkeypatch):
    """A mock of `torchvision.datasets`. `calls` records the `train` argument of each download."""

    def download_arrays(root, train, download):
        mock.calls.append(train)
        root.mkdir(exist_ok=True)
        time.sleep(0.02)
        labels = [1, 0, 1] if train else [1, 0]
        return SimpleNamespace(data=generate_noise(len(labels), seed=train), targets=labels, classes=["plane", "car"])

    mock = SimpleNamespace(calls=[], CIFAR10=download_arrays, MNIST=download_arrays)
    monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace(datasets=mock))
    return mock


def test_digits_match_scikit_learn_with_a_fifth_of_each_class_held_out(workspace):
    digits = load_digits()
    dataset = workspace.prepare_dataset("digits")
    assert not workspace.prepare_auxiliary_data()["test"]
    workspace.prepare_auxiliary_data(needs_test=True)
    test = load_prepared_dataset(workspace.paths.test)
    assert sorted([*dataset.ids, *test.ids]) == list(range(1797))
    assert np.array_equal(np.bincount(test.get_class_names(test.labels)), np.bincount(digits.target) // 5)
    assert np.array_equal(dataset.get_class_names(dataset.labels), digits.target[dataset.ids])
    assert np.array_equal(dataset.images[..., 0], np.rint(digits.images[dataset.ids] * 255 / 16))
    expected = BUILT_IN_DATASETS["digits"]
    assert (len(dataset), dataset.class_count, dataset.summary["size"]) == (
        expected.example_count,
        expected.class_count,
        expected.image_size,
    )


def test_built_in_dataset_sets_its_own_flip(workspace, mock_datasets):
    summary = workspace.prepare_dataset("mnist").summary
    assert (summary["channels"], summary["flip"], summary["classes"]) == (3, False, [1, 0])


def test_cifar10h_swaps_the_splits_and_verifies_its_votes(workspace, mock_datasets, monkeypatch):
    content = io.BytesIO()
    np.save(content, [[1, 49], [50, 0]])
    monkeypatch.setattr(downloads, "urlopen", lambda url, timeout: io.BytesIO(content.getvalue()))
    assert len(workspace.prepare_dataset("cifar10h")) == 2
    assert (
        "cannot download cifar10h" in (message := get_error_message(workspace.prepare_auxiliary_data))
        and "checksum does not match" in message
    )
    monkeypatch.setattr(downloads, "VOTES_SHA256", hashlib.sha256(content.getvalue()).hexdigest())
    assert workspace.prepare_auxiliary_data(needs_test=True) == {
        "test": True,
        "votes": True,
        "extra": [],
        "classes": ["plane", "car"],
        "others": ["test"],
    }
    assert read_rows(workspace.paths.votes) == [([49, 1], None), ([0, 50], None)]
    assert len(load_prepared_dataset(workspace.paths.test)) == 3


def test_votes_checksum_matches_the_published_file(real_data):
    assert hashlib.sha256((real_data / "cifar10h-counts.npy").read_bytes()).hexdigest() == downloads.VOTES_SHA256


def test_concurrent_jobs_download_once(mock_datasets):
    with ThreadPoolExecutor(3) as pool:
        file_exists = list(pool.map(lambda _: downloads.download_split("cifar10", train=True).exists(), range(3)))
    assert (file_exists, mock_datasets.calls) == ([True] * 3, [True, False])


def test_failed_download_raises_one_line_and_retry_starts_clean(workspace, mock_datasets):
    def fail_download(root, train, download):
        (root.parent / "half.tar").touch()
        raise RuntimeError("Error downloading:\nno route")

    download_arrays, mock_datasets.CIFAR10 = mock_datasets.CIFAR10, fail_download
    assert "(Error downloading: no route)" in get_error_message(workspace.prepare_dataset, "cifar10")
    mock_datasets.CIFAR10 = download_arrays
    assert workspace.prepare_dataset("cifar10").summary["classes"] == ["car", "plane"]
    assert not list(workspace.directory.rglob("half.tar"))


def test_food101_follows_its_split_lists(workspace, mock_datasets):
    def download_food101(root, download):
        workspace.write_images(["pie/1.jpg", "pie/2.jpg", "soup/3.jpg"], root=root / "food-101/images")
        workspace.write_file(root / "food-101/meta/train.json", json.dumps({"pie": ["pie/2"], "soup": ["soup/3"]}))
        workspace.write_file(root / "food-101/meta/test.json", json.dumps({"pie": ["pie/1"]}))

    mock_datasets.Food101 = download_food101
    assert workspace.prepare_dataset("food101").ids.tolist() == [
        "food-101/images/pie/2.jpg",
        "food-101/images/soup/3.jpg",
    ]
    workspace.prepare_auxiliary_data(needs_test=True)
    assert load_prepared_dataset(workspace.paths.test).ids.tolist() == ["food-101/images/pie/1.jpg"]
