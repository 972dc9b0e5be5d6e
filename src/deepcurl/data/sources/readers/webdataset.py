"""Read WebDataset: tar shards in which the members that share a key, such as `0001.jpg` and `0001.cls`, form a sample.

Members are read from the archive, and never extracted.
"""

import json
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from deepcurl.data.sources.dataset_source import (
    DatasetSource,
    ImageLoader,
    RawImage,
    concatenate_loaders,
    escape_file_name,
)
from deepcurl.data.sources.directory_tree import IMAGE_SUFFIXES
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.data.tables import columns
from deepcurl.data.tables.labels import parse_label_cells
from deepcurl.data.tables.split_columns import find_split_columns
from deepcurl.data.tables.table_file import MissingColumnsError, format_cell, match_column_names
from deepcurl.errors import DeepCurlError, wrap_parse_errors

FORMAT_NAME = "a tar archive"
CLASS_EXTENSIONS = ("cls", "cls.txt", "label", "label.txt", "class", "class.txt")
TEXT_EXTENSIONS = (*CLASS_EXTENSIONS, "cls2", "txt", "text", "group", "split")
MAX_METADATA_BYTES = 1 << 20


@dataclass
class Sample:
    """The members of a tar shard that share `key`."""

    key: str
    members: dict[str, tarfile.TarInfo] = field(default_factory=dict)  # by extension in lower case, in archive order
    fields: dict[str, str] = field(default_factory=dict)  # the text members by extension, and the keys of `json`

    @property
    def image(self) -> tarfile.TarInfo | None:
        """The image member. `jpg` has priority over `mask.png`, and `png` comes last, since masks are usually PNG."""
        extensions = [extension for extension in self.members if IMAGE_SUFFIXES.search(f".{extension}")]
        return self.members[min(extensions, key=_rank_image_extension)] if extensions else None


def _rank_image_extension(extension: str) -> tuple[bool, bool, bool]:
    return bool(columns.MASK_WORDS.search(extension)), "." in extension, extension.endswith("png")


def list_samples(path: Path) -> list[Sample]:
    """Return the samples of the shard `path` that have an image, in archive order. Each is a row of the source."""
    return [sample for sample in _list_all_samples(path) if sample.image]


def _list_all_samples(path: Path) -> list[Sample]:
    samples: list[Sample] = []
    with wrap_parse_errors(path, FORMAT_NAME), tarfile.open(path) as archive:
        samples_by_key: dict[str, Sample] = {}
        for member in archive:
            directory, slash, name = member.name.removeprefix("./").rpartition("/")
            stem, _, extension = name.partition(".")
            if not ((member.isfile() or member.islnk()) and stem and extension):
                continue
            key, extension = directory + slash + stem, extension.lower()
            if key not in samples_by_key or extension in samples_by_key[key].members:
                samples.append(sample := Sample(key))
                samples_by_key[key] = sample
            samples_by_key[key].members[extension] = member
            fields, earlier_fields = _read_fields(path, archive, member, extension), samples_by_key[key].fields
            samples_by_key[key].fields = fields | earlier_fields if extension == "json" else earlier_fields | fields
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it is truncated or corrupt: the end-of-archive marker is missing")
    return samples


def _read_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    stream = archive.extractfile(member)
    assert stream
    return stream.read()


def _read_fields(path: Path, archive: tarfile.TarFile, member: tarfile.TarInfo, extension: str) -> dict[str, str]:
    """Return the text of `member` by its `extension`, or the keys and values of a JSON object."""
    if extension != "json" and extension not in TEXT_EXTENSIONS:
        return {}
    if member.size > MAX_METADATA_BYTES:
        raise DeepCurlError(f"{path}: {member.name} has {member.size:,} bytes, and the limit is {MAX_METADATA_BYTES:,}")
    with wrap_parse_errors(path / member.name, "JSON" if extension == "json" else "UTF-8 text"):
        text = _read_member(archive, member).decode("utf-8-sig").strip()
        value = json.loads(text) if extension == "json" else text
    if isinstance(value, dict):
        return {name: format_cell(cell) for name, cell in value.items()}
    return {extension: format_cell(value)}


def find_label_field(files: SourceFiles, samples: Sequence[Sample]) -> str:
    """Return the key of `Sample.fields` that holds the labels."""
    field_names = list(dict.fromkeys(name for sample in samples for name in sample.fields))
    if not files.label_column and (standard_fields := [name for name in CLASS_EXTENSIONS if name in field_names]):
        return standard_fields[0]
    read_column = partial(_read_column, samples)
    try:
        return columns.select_label_column(
            files.paths[0], field_names, read_column, files.label_column, files.command_arguments
        )
    except MissingColumnsError:
        raise MissingColumnsError(
            f"{files.paths[0]} has no labels: a WebDataset sample needs KEY.cls, or KEY.json with 'label', beside its "
            "image; extract any other archive first"
        ) from None


def _read_column(samples: Sequence[Sample], name: str) -> list[str]:
    return [sample.fields.get(name, "") for sample in samples]


def read_tar_shards(files: SourceFiles) -> DatasetSource:
    """Return a row for each sample with an image. Its id is its key, prefixed with the shard if it is not unique."""
    shards: dict[str, list[Sample]] = {}
    skipped_files: dict[str, str] = {}
    for name in files.file_names:
        shard_samples = _list_all_samples(files.root / name)
        shards[name] = [sample for sample in shard_samples if sample.image]
        skipped_files |= {
            escape_file_name(f"{name}/{sample.key}"): "a sample without an image"
            for sample in shard_samples
            if not sample.image
        }
    samples = [sample for shard_samples in shards.values() for sample in shard_samples]
    if not samples:
        raise DeepCurlError(f"{files.paths[0]} has no images")
    row_files = [name for name, shard_samples in shards.items() for _ in shard_samples]
    read_column = partial(_read_column, samples)
    label_field = find_label_field(files, samples) if files.requires_labels else ""
    cells = read_column(label_field)
    ids = _build_ids(files, samples, row_files)
    if not files.label_column and (multi_label := columns.find_multi_label_row(label_field, cells)):
        row, problem = multi_label
        raise DeepCurlError(f"{files.root / row_files[row]}, sample {ids[row]!r}: {problem}")
    field_names = list(dict.fromkeys(name for sample in samples for name in sample.fields))
    _, splits = find_split_columns(columns.exclude_label_columns(field_names, label_field), read_column)
    groups = [cell or None for cell in read_column(next(iter(match_column_names(field_names, ["group"])), "group"))]
    loaders: list[tuple[int, ImageLoader]] = [
        (len(shard_samples), partial(_load_images, files.root / name, shard_samples))
        for name, shard_samples in shards.items()
    ]
    label_origin = f"the samples' {label_field!r}"
    splits = files.assign_splits(row_files, splits)
    return DatasetSource(
        ids,
        parse_label_cells(cells),
        concatenate_loaders(loaders),
        label_origin,
        groups,
        skipped_files=skipped_files,
        splits=splits,
    )


def _build_ids(files: SourceFiles, samples: Sequence[Sample], row_files: Sequence[str]) -> list[str]:
    counts = Counter(sample.key for sample in samples)
    ids: dict[str, Any] = {}
    for sample, shard in zip(samples, row_files, strict=True):
        example_id = escape_file_name(sample.key if counts[sample.key] == 1 else f"{shard}/{sample.key}")
        if example_id in ids:
            raise DeepCurlError(f"{files.root / shard} has more than one sample with the key {sample.key!r}")
        ids[example_id] = None
    return list(ids)


def _load_images(path: Path, samples: Sequence[Sample], rows: np.ndarray) -> Iterator[RawImage]:
    with wrap_parse_errors(path, FORMAT_NAME), tarfile.open(path) as archive:
        for row in rows.tolist():
            member = samples[row].image
            assert member
            yield _read_member(archive, member)
