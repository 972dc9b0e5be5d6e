"""Identify an example across versions of a dataset, in which its id, row and label may all change.

`report/assets/fingerprints.js` implements the same format and the same matching rules for the report.
"""

import hashlib
import re
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from deepcurl.config.schema import EMBEDDINGS, PROBABILITIES
from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.data.tables.labels import compute_label_key
from deepcurl.paths import PreparedPaths
from deepcurl.utils.hashing import compute_hash
from deepcurl.utils.parquet import read_arrays

CONTENT_HASH_LENGTH = 12
FINGERPRINT_PATTERN = re.compile(r"x([0-9a-f]{12})" + r"-([0-9]{1,12})" * 4 + r"-([0-9a-f]{8})" * 3)


class DatasetKey(NamedTuple):
    """Identifies one version of a dataset."""

    image_size: int  # 0 without images
    layout_hash: str  # of the ids and labels, in order
    min_content_hash: str  # a prefix of the smallest content hash; it changes when all embeddings are recomputed
    version_hash: str  # of the ids, labels and content hashes

    def __str__(self) -> str:
        return "-".join(map(str, self))


class Fingerprint(NamedTuple):
    """An example's content hash, and its position among the exact duplicates that share that hash."""

    content_hash: str
    duplicate_index: int  # among the duplicates that have the example's label
    same_label_count: int  # the number of those duplicates, including the example
    duplicate_count: int  # the number of duplicates with any label, including the example
    dataset: DatasetKey

    def __str__(self) -> str:
        """The prefix keeps a spreadsheet from parsing the cell as a number or a date."""
        return "x" + "-".join(map(str, self))


def parse_fingerprint(text: str) -> Fingerprint | None:
    """Return the inverse of `str(fingerprint)`, or None if `text` has another format."""
    if not (match := FINGERPRINT_PATTERN.fullmatch(text)):
        return None
    dataset = DatasetKey(int(match[5]), match[6], match[7], match[8])
    return Fingerprint(match[1], int(match[2]), int(match[3]), int(match[4]), dataset)


class ExampleReference(NamedTuple):
    """An example as it was in the dataset version `fingerprint.dataset`."""

    id: str
    source_label: str
    fingerprint: Fingerprint


@dataclass(frozen=True, eq=False)
class ExampleIndex:
    """The examples of one version of a dataset, in row order."""

    ids: list[Any]
    labels: list[Any]  # class names, before any decision
    content_hashes: list[str]
    image_size: int
    _same_label_rows: dict[tuple[str, str], list[int]] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def key(self) -> DatasetKey:
        layout_hash = compute_hash(self.ids, self.labels)
        version_hash = compute_hash(layout_hash, self.content_hashes)
        return DatasetKey(self.image_size, layout_hash[:8], min(self.content_hashes)[:8], version_hash[:8])

    @property
    def has_numeric_ids(self) -> bool:
        return not isinstance(self.ids[0], str)

    @cached_property
    def rows_by_id(self) -> dict[str, int]:
        return {str(example_id): row for row, example_id in enumerate(self.ids)}

    @cached_property
    def _rows_by_content(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, content_hash in enumerate(self.content_hashes):
            rows[content_hash].append(row)
        return dict(rows)

    @cached_property
    def _label_keys(self) -> dict[Any, str]:
        return {label: compute_label_key(label) for label in set(self.labels)}

    def has_label(self, row: int, label: str) -> bool:
        """Return whether the source label of `row` is any spelling of `label`."""
        return self._label_keys[self.labels[row]] == compute_label_key(label)

    def _get_duplicates(self, content_hash: str, label: str) -> tuple[list[int], list[int]]:
        """Return the rows that have `content_hash`, and those of them that also have `label`."""
        rows, cache_key = self._rows_by_content.get(content_hash, []), (content_hash, compute_label_key(label))
        if cache_key not in self._same_label_rows:
            self._same_label_rows[cache_key] = [
                row for row in rows if self._label_keys[self.labels[row]] == cache_key[1]
            ]
        return rows, self._same_label_rows[cache_key]

    def get_reference(self, row: int) -> ExampleReference:
        """Return a reference to the example in `row`, which `find_row` resolves in any later version."""
        content_hash, label = self.content_hashes[row], str(self.labels[row])
        rows, same_label_rows = self._get_duplicates(content_hash, label)
        duplicate_index = bisect_left(same_label_rows, row)
        fingerprint = Fingerprint(content_hash, duplicate_index, len(same_label_rows), len(rows), self.key)
        return ExampleReference(str(self.ids[row]), label, fingerprint)

    def find_row(self, reference: ExampleReference) -> int | None:
        """Return the row of the example in `reference`, or None if it is missing or ambiguous among duplicates."""
        fingerprint, id_row = reference.fingerprint, self.rows_by_id.get(reference.id)
        if fingerprint.content_hash not in self._rows_by_content:
            return id_row if self._is_reencoded(fingerprint.dataset) else None
        if id_row is not None and self.content_hashes[id_row] != fingerprint.content_hash:
            id_row = None
        if id_row is not None and (not self.has_numeric_ids or fingerprint.dataset == self.key):
            return id_row
        rows, same_label_rows = self._get_duplicates(fingerprint.content_hash, reference.source_label)
        if len(rows) < fingerprint.duplicate_count:  # the deleted duplicate may be this example
            return None
        if len(same_label_rows) == fingerprint.same_label_count > fingerprint.duplicate_index:
            suffix = "/" + reference.id.rpartition("/")[2]
            moved_rows = [row for row in same_label_rows if not self.has_numeric_ids and self.ids[row].endswith(suffix)]
            return moved_rows[0] if len(moved_rows) == 1 else same_label_rows[fingerprint.duplicate_index]
        return rows[0] if len(rows) == 1 else id_row

    def find_renamed_row(self, reference: ExampleReference, earlier: ExampleIndex) -> int | None:
        """Return `find_row(reference)`, but never a duplicate that already had its path in the version `earlier`."""

        def is_other_example(row: int) -> bool:
            earlier_row = None if self.ids[row] == reference.id else earlier.rows_by_id.get(self.ids[row])
            return earlier_row is not None and earlier.content_hashes[earlier_row] == self.content_hashes[row]

        if (row := self.find_row(reference)) is None or self.has_numeric_ids or not is_other_example(row):
            return row
        _, same_label_rows = self._get_duplicates(reference.fingerprint.content_hash, reference.source_label)
        renamed_rows = [row for row in same_label_rows if not is_other_example(row)]
        return renamed_rows[0] if len(renamed_rows) == 1 else None

    def _is_reencoded(self, earlier: DatasetKey) -> bool:
        """Return whether ids name the same examples as in `earlier` although the content hashes are not comparable.

        All hashes change when images are decoded at another size, or when the user's arrays are recomputed.
        """
        has_same_layout = earlier.layout_hash == self.key.layout_hash
        if earlier.image_size != self.image_size:
            return has_same_layout or not self.has_numeric_ids
        return has_same_layout and not self.image_size and earlier.min_content_hash not in self._content_prefixes

    @cached_property
    def _content_prefixes(self) -> set[str]:
        return {content_hash[:8] for content_hash in self.content_hashes}


def load_example_index(paths: PreparedPaths) -> ExampleIndex:
    """Return the examples of the prepared dataset. The content is the pixels, else the embedding or probabilities."""
    data = load_prepared_dataset(paths)
    ids, labels, image_size = data.ids.tolist(), data.get_class_names(data.labels).tolist(), data.summary["size"]
    if image_size or EMBEDDINGS in data.summary.get("arrays", {}):
        hashes = read_arrays(paths.examples, ["pixels"])["pixels"].tolist()
    else:
        probabilities = np.load(paths.get_array_path(PROBABILITIES), mmap_mode="r")
        hashes = _hash_probabilities(probabilities, data.summary["classes"], compute_hash(ids, labels))
    return ExampleIndex(ids, labels, [content_hash[:CONTENT_HASH_LENGTH] for content_hash in hashes], image_size)


def _hash_probabilities(probabilities: np.ndarray, classes: list[Any], layout_hash: str) -> list[str]:
    """Return a hash for each row of `probabilities` (N, C) that is independent of the order of `classes`.

    Rows with equal probabilities are different examples, so their hashes also depend on the row and on `layout_hash`.
    """
    columns = np.argsort(classes)
    hashes = [hashlib.sha256(row[columns]).hexdigest() for row in np.asarray(probabilities)]
    _, inverse, counts = np.unique(np.array(hashes, "S16"), return_inverse=True, return_counts=True)
    for row in np.flatnonzero(counts[inverse] > 1).tolist():
        hashes[row] = hashlib.sha256(f"{hashes[row]} {row} {layout_hash}".encode()).hexdigest()
    return hashes
