"""Six image domains. Each is a fixed sequence of distinct labeled images."""

import csv
import gzip
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.common import FASHION_MNIST_DIRECTORY
from benchmarks.detectors import documents, products, textures
from benchmarks.detectors.imaging import decode_image, encode_image

DEVELOPMENT_DOMAINS = ("photos", "clothing", "documents")  # constants may be chosen on these only
HELD_OUT_DOMAINS = ("products", "textures", "small_photos")
DOMAIN_NAMES = DEVELOPMENT_DOMAINS + HELD_OUT_DOMAINS
THUMBNAIL_DOMAINS = ("clothing", "small_photos")  # at most 32 pixels a side
REAL_DOMAINS = ("photos", "clothing", "small_photos")  # unmodified images may be duplicates of each other
MAX_IMAGE_COUNT = 5200

GENERATORS = {"documents": documents, "products": products, "textures": textures}


@dataclass(frozen=True)
class Domain:
    name: str
    labels: Sequence[str]  # the class name of each image
    read_file: Callable[[int], bytes]  # returns the PNG or JPEG file of the image at an index

    def load_image(self, index: int) -> Image.Image:
        return decode_image(self.read_file(index))


def _load_photos(data_directory: Path) -> Domain:
    sorted_paths = sorted((data_directory / "trashnet").glob("*/*.jpg"))
    if not sorted_paths:
        raise FileNotFoundError(f"{data_directory / 'trashnet'} has no class directories of JPEG files")
    paths = [sorted_paths[index] for index in np.random.default_rng(0).permutation(len(sorted_paths))]
    return Domain("photos", [path.parent.name for path in paths], lambda index: paths[index].read_bytes())


def _load_clothing() -> Domain:
    def read_idx(name: str, header_size: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((FASHION_MNIST_DIRECTORY / name).read_bytes()), np.uint8, -1, header_size)

    images = read_idx("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = [f"class_{label}" for label in read_idx("t10k-labels-idx1-ubyte.gz", 8)[:MAX_IMAGE_COUNT]]
    return Domain("clothing", labels, lambda index: encode_image(Image.fromarray(images[index])))


def _load_small_photos(data_directory: Path) -> Domain:
    with (data_directory / "cifar10_duplicates.csv").open() as file:
        pairs = [row for row in csv.DictReader(file) if row["other_part"] == "test"]
    duplicate_rows = {int(pair[column]) for pair in pairs for column in ("test_id", "other_id")}
    rows = pq.read_table(data_directory / "cifar10_test.parquet").to_pylist()
    rows = [row for index, row in enumerate(rows) if index not in duplicate_rows][:MAX_IMAGE_COUNT]
    return Domain("small_photos", [f"class_{row['label']}" for row in rows], lambda index: rows[index]["img"]["bytes"])


def _generate_domain(name: str) -> Domain:
    generator, seed = GENERATORS[name], DOMAIN_NAMES.index(name)
    labels = np.random.default_rng(seed).integers(len(generator.CLASS_NAMES), size=MAX_IMAGE_COUNT).tolist()

    def read_file(index: int) -> bytes:
        rng = np.random.default_rng([seed, index, 1])
        image = generator.generate_image(labels[index], rng)
        return encode_image(image, None if rng.random() < 0.1 else int(rng.integers(65, 96)))

    return Domain(name, [generator.CLASS_NAMES[label] for label in labels], read_file)


@cache
def load_domain(name: str, data_directory: Path) -> Domain:
    """Return the domain `name`, one of `DOMAIN_NAMES`. `photos` has 2,527 images, and the others `MAX_IMAGE_COUNT`."""
    match name:
        case "photos":
            return _load_photos(data_directory)
        case "clothing":
            return _load_clothing()
        case "small_photos":
            return _load_small_photos(data_directory)
        case _:
            return _generate_domain(name)
