"""Build sets of images with planted issues, and their ground truth.

A domain defines one sequence of rows, in blocks of 20. Each block has 2 duplicates of its own rows, 2 low-quality
images and 2 distractors, and every fifth block has an outlier. A set is a range of blocks, so a smaller set is part
of a larger one, and the embedding cache serves both.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from benchmarks.detectors import transforms
from benchmarks.detectors.domains import DOMAIN_NAMES, THUMBNAIL_DOMAINS, Domain, load_domain
from benchmarks.detectors.imaging import decode_image, encode_image

SET_SIZES = (60, 500, 5000)
BLOCK_SIZE = 20
DUPLICATE_OFFSETS, DEFECT_OFFSETS, DISTRACTOR_OFFSETS, OUTLIER_OFFSET = (7, 16), (4, 11), (9, 18), 13
OUTLIER_PERIOD = 100  # rows
DUPLICATE_VARIANTS = list(product(transforms.DUPLICATE_KINDS, transforms.STRENGTHS))
DEFECT_VARIANTS = list(product(transforms.DEFECT_KINDS, transforms.STRENGTHS, transforms.DEFECT_CONTEXTS))


@dataclass(frozen=True)
class Example:
    row: int
    label: str
    content_row: int  # equal for the members of a duplicate group: the row of their original
    encoded: bytes  # a PNG or JPEG file
    role: str = "unmodified"  # or duplicate, low_quality, outlier, distractor
    kind: str = ""  # the transform; for an outlier, its domain
    strength: int = 0
    context: str = ""  # for a defect, one of DEFECT_CONTEXTS; for an outlier, single or cluster

    @property
    def id(self) -> str:
        """The path in the set's directory, which is also the example's id in a study."""
        return f"{self.label}/{self.row:04}.{'png' if self.encoded.startswith(b'\x89PNG') else 'jpg'}"

    def load_image(self) -> Image.Image:
        return decode_image(self.encoded)


def _select_variant[Variant](variants: list[Variant], domain: Domain, index: int) -> Variant:
    """Cycle through `variants` in an order that depends on the domain."""
    order = np.random.default_rng(DOMAIN_NAMES.index(domain.name)).permutation(len(variants))
    return variants[order[index % len(variants)]]


def _make_outlier(domain: Domain, row: int, data_directory: Path) -> tuple[Image.Image, str, str]:
    """Return the image, its domain's name and its context. Of every five outliers, the last three share a class."""
    outlier_index = row // OUTLIER_PERIOD
    is_clustered = outlier_index % 5 >= 2
    source_names = [  # an enlarged thumbnail would be blurry
        name
        for name in DOMAIN_NAMES
        if name != domain.name and (domain.name in THUMBNAIL_DOMAINS or name not in THUMBNAIL_DOMAINS)
    ]
    draw_index = outlier_index // 5 * 4 + min(outlier_index % 5, 2)
    source = load_domain(_select_variant(source_names, domain, draw_index), data_directory)
    class_name = np.random.default_rng(draw_index).choice(sorted(set(source.labels)))
    source_index = np.flatnonzero(np.array(source.labels) == class_name)[-1 - outlier_index]
    host_image = domain.load_image(row)
    image = ImageOps.fit(source.load_image(int(source_index)).convert(host_image.mode), host_image.size)
    return image, source.name, "cluster" if is_clustered else "single"


def build_example(domain: Domain, row: int, data_directory: Path) -> Example:
    block_index, offset = divmod(row, BLOCK_SIZE)
    rng = np.random.default_rng([DOMAIN_NAMES.index(domain.name), row, 2])
    content_row, strength, context = row, 0, ""
    if offset in DUPLICATE_OFFSETS:
        role, position = "duplicate", DUPLICATE_OFFSETS.index(offset)
        content_row = row - offset + (0 if block_index % 3 == 1 else position)  # every third block: a group of three
        kind, strength = _select_variant(DUPLICATE_VARIANTS, domain, 2 * block_index + position)
        image = transforms.make_duplicate(domain.load_image(content_row), kind, strength, rng)
    elif offset in DEFECT_OFFSETS:
        role, position = "low_quality", DEFECT_OFFSETS.index(offset)
        kind, strength, context = _select_variant(DEFECT_VARIANTS, domain, 2 * block_index + position)
        image = transforms.make_defect(domain.load_image(row), kind, strength, rng)
        image = transforms.add_defect_context(image, context, rng)
    elif offset in DISTRACTOR_OFFSETS:
        role, kind = "distractor", transforms.DISTRACTOR_KINDS[block_index % len(transforms.DISTRACTOR_KINDS)]
        strength = (block_index + 2) % len(transforms.STRENGTHS)
        image = transforms.make_distractor(domain.load_image(row), kind, strength, rng)
    elif row % OUTLIER_PERIOD == OUTLIER_OFFSET:
        role = "outlier"
        image, kind, context = _make_outlier(domain, row, data_directory)
    else:
        return Example(row, domain.labels[row], row, domain.read_file(row))
    is_lossless = domain.name in THUMBNAIL_DOMAINS or context == "plain"
    encoded = encode_image(image, None if is_lossless else 92)
    return Example(row, domain.labels[content_row], content_row, encoded, role, kind, strength, context)


def build_set(domain_name: str, size: int, data_directory: Path, start: int = 0) -> Iterator[Example]:
    """Yield the rows `start` to `start + size`, or to the domain's end. `start` is a multiple of `BLOCK_SIZE`."""
    if start % BLOCK_SIZE:
        raise ValueError(f"start must be a multiple of {BLOCK_SIZE}, not {start}")
    domain = load_domain(domain_name, data_directory)
    for row in range(start, min(start + size, len(domain.labels))):
        yield build_example(domain, row, data_directory)


def write_set(examples: Iterator[Example], output_directory: Path) -> pd.DataFrame:
    """Write `examples` as class directories. Return the ground truth: the fields of `Example`, indexed by id."""
    column_names = [field.name for field in fields(Example) if field.name != "encoded"]
    records = {}
    for example in examples:
        path = output_directory / example.id
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(example.encoded)
        records[example.id] = {name: getattr(example, name) for name in column_names}
    return pd.DataFrame.from_dict(records, orient="index").rename_axis("id")
