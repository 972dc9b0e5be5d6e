"""Match the ids and class names in a user's table file to those of the dataset source."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np

from deepcurl.data.tables.image_lookup import compute_short_name, filter_matching_paths, index_by_short_name
from deepcurl.data.tables.labels import compute_label_key
from deepcurl.data.tables.relative_ids import make_ids_relative
from deepcurl.data.tables.table_file import TableFile, normalize_path

IndexLookup = Callable[[str], int | None]
"""Returns the index of the id or class that a cell names, or None if there is no match."""


def build_class_lookup(classes: Sequence[Any]) -> IndexLookup:
    """Return a lookup into `classes` that prefers an exact match, and otherwise accepts any spelling of a class."""
    exact_indices = {str(name): index for index, name in enumerate(classes)}
    compute_key = compute_label_key if isinstance(classes[0], str) else _compute_integer_key
    key_indices = {compute_key(name): index for name, index in exact_indices.items()}
    return lambda cell: exact_indices.get(cell, key_indices.get(compute_key(cell)))


def build_id_lookup(ids: Sequence[Any]) -> IndexLookup:
    """Return a lookup into `ids`. A path may omit its directories or its suffix if it then matches exactly one id."""
    if not isinstance(ids[0], str):
        return build_class_lookup(ids)
    exact_indices = {example_id: index for index, example_id in enumerate(ids)}
    key_indices = {_compute_path_key(example_id): index for example_id, index in exact_indices.items()}
    # The report writes relative ids to decisions.csv.
    exact_indices = {example_id: index for index, example_id in enumerate(make_ids_relative(ids))} | exact_indices
    get_short_name_index = cache(lambda: index_by_short_name(list(key_indices)))

    def find_index(cell: str) -> int | None:
        if cell in exact_indices:
            return exact_indices[cell]
        key = _compute_path_key(cell)
        if key in key_indices:
            return key_indices[key]
        matches = filter_matching_paths(key, get_short_name_index().get(compute_short_name(key), []))
        return key_indices[matches[0]] if len(matches) == 1 else None

    return find_index


def match_column(
    table: TableFile,
    column_name: str,
    rows: Iterable[int],
    known_values: Sequence[Any],
    value_type: Literal["id", "label"],
) -> np.ndarray:
    """Return the int64 index into `known_values` of the cell of `column_name` in each of `rows`.

    Raise DeepCurlError, with the line number, for a cell that matches none.
    """
    build_lookup = build_id_lookup if value_type == "id" else build_class_lookup
    find_index = cache(build_lookup(known_values))
    cells = table.get_column(column_name)
    indices = []
    for row in rows:
        if (index := find_index(cells[row])) is None:
            examples = ", ".join(map(repr, known_values[:3])) + (", ..." if len(known_values) > 3 else "")
            raise table.build_row_error(row, f"the data has no {value_type} {cells[row]!r}; it has {examples}")
        indices.append(index)
    return np.array(indices, dtype=np.int64)


def _compute_path_key(text: str) -> str:
    """Return a key that ignores the direction of slashes and the Unicode form: macOS decomposes accents."""
    return unicodedata.normalize("NFC", normalize_path(text.strip()))


def _compute_integer_key(text: str) -> str:
    """Return a key that ignores the leading zeros and the `.0` that a spreadsheet adds."""
    key = compute_label_key(text)
    return str(int(key)) if re.fullmatch(r"-?[0-9]{1,18}", key) else key
