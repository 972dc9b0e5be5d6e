"""Download the built-in datasets into the cache directory.

torchvision downloads and verifies each dataset. It is then stored as an .npz or a manifest, for the ordinary readers.
"""

import csv
import hashlib
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any
from urllib.request import urlopen

import numpy as np

from deepcurl.errors import DeepCurlError, format_error_line
from deepcurl.paths import get_cache_directory
from deepcurl.utils.files import lock_file, read_json

TORCHVISION_CLASS_NAMES = {
    "mnist": "MNIST",
    "fashion_mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}
"""The `torchvision.datasets` class of each dataset that is cached as an .npz."""
VOTES_URL = "https://raw.githubusercontent.com/jcpeterson/cifar-10h/48da312/data/cifar10h-counts.npy"
VOTES_SHA256 = "9b36b4550349af56c79083356312eb4af856cc5fd3caf1f669d40b9d0bbb69ff"
TIMEOUT_SECONDS = 60
"""For connecting and for each read. A download that keeps receiving data has no time limit."""
_default_timeout_lock = Lock()


def download_split(name: str, train: bool) -> Path:
    """Return the cached file of the training or test split of the dataset `name`, downloading it if necessary."""
    split = "train" if train else "test"
    if name in TORCHVISION_CLASS_NAMES:
        return _get_or_download(name, partial(_download_arrays, name)) / f"{split}.npz"
    return _get_or_download(name, _download_food101) / f"{split}.csv"


def download_cifar10h_votes() -> Path:
    """Return the cached .npy of CIFAR-10H's (10000, 10) vote counts, downloading it if necessary."""
    return _get_or_download("cifar10h", _download_votes) / "counts.npy"


@contextmanager
def _set_default_socket_timeout() -> Iterator[None]:
    """Set the process-wide socket timeout within the block, since torchvision's downloader takes no timeout."""
    with _default_timeout_lock:
        previous_timeout = socket.getdefaulttimeout()
        socket.setdefaulttimeout(TIMEOUT_SECONDS)
        try:
            yield
        finally:
            socket.setdefaulttimeout(previous_timeout)


def _get_or_download(name: str, download: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`. If it is missing, `download` fills a temporary one, which is then renamed.

    A file lock makes concurrent processes wait for a single download.
    """
    directory = get_cache_directory() / name
    if directory.is_dir():
        return directory
    temporary_directory = directory.with_name(f".draft-{name}")
    try:
        with lock_file(directory.with_name(f".{name}.lock")):
            if not directory.is_dir():
                shutil.rmtree(temporary_directory, ignore_errors=True)
                temporary_directory.mkdir()
                with _set_default_socket_timeout():
                    download(temporary_directory)
                temporary_directory.rename(directory)
    except Exception as error:  # network, disk, archive or checksum errors
        raise DeepCurlError(
            f"cannot download {name} into {directory.parent} ({format_error_line(error)}): "
            "retry with network access, or pass the path of a local copy; 'digits' needs no download"
        ) from error
    return directory


def _download_arrays(name: str, directory: Path) -> None:
    from torchvision import datasets

    raw_directory = directory / "originals"
    for split in ("train", "test"):
        dataset = getattr(datasets, TORCHVISION_CLASS_NAMES[name])(raw_directory, train=split == "train", download=True)
        arrays: dict[str, Any] = {
            "images": np.ascontiguousarray(np.asarray(dataset.data)),
            "labels": np.asarray(dataset.targets),
        }
        if name != "mnist":  # its classes stay 0 to 9, instead of "0 - zero" and so on
            arrays["classes"] = np.array(dataset.classes)
        np.savez(directory / f"{split}.npz", **arrays)
    shutil.rmtree(raw_directory)


def _download_food101(directory: Path) -> None:
    from torchvision import datasets

    datasets.Food101(directory, download=True)
    (directory / "food-101.tar.gz").unlink(missing_ok=True)
    for split in ("train", "test"):
        stems_by_class = read_json(directory / "food-101" / "meta" / f"{split}.json")
        rows = [(f"food-101/images/{stem}.jpg", label) for label, stems in stems_by_class.items() for stem in stems]
        with (directory / f"{split}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("path", "label"), *rows])


def _download_votes(directory: Path) -> None:
    with urlopen(VOTES_URL, timeout=TIMEOUT_SECONDS) as response:
        content = response.read()
    if hashlib.sha256(content).hexdigest() != VOTES_SHA256:
        raise ValueError("the SHA-256 checksum does not match")
    (directory / "counts.npy").write_bytes(content)
