"""Find the columns or arrays that assign a table's rows to splits. Standard library only."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from deepcurl.data.sources.named_splits import (
    SPLIT_PATTERNS,
    RowSplits,
    find_training_splits,
    infer_split_type,
    parse_split_word,
)
from deepcurl.data.tables.labels import normalize_label_text
from deepcurl.data.tables.table_file import match_column_names, normalize_column_name

SPLIT_COLUMNS = ("split", "splits", "data_split", "dataset_split", "split_name", "train_test_split", "partition")
"""Names that make a column a split column, regardless of its values."""
AMBIGUOUS_COLUMNS = ("subset", "set", "data_set", "usage", "phase", "stage", "mode", "fold", "train_test", "ml_use")
"""Names that make a column a split column if one of its values names a training, validation or test split."""
SPLIT_WORD = "|".join(SPLIT_PATTERNS[split_type] for split_type in ("train", "test", "val"))
FLAG_COLUMN = re.compile(rf"(?:is|in|for|mask)?(?P<name>{SPLIT_WORD})(?:set|split|data|image|img|mask|flag)?")
"""Matches the normalized name of a boolean column such as `is_valid` or `train_mask`."""
BOOLEAN_VALUES = {
    **dict.fromkeys(("1", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", ""), False),
}
MAX_SPLIT_COUNT = 20

ColumnReader = Callable[[str], Sequence[Any]]
"""Returns the values of the column with a given name."""


def find_split_columns(column_names: Iterable[str], read_column: ColumnReader) -> tuple[list[str], RowSplits | None]:
    """Return the split columns among `column_names`, which must exclude the labels, and the splits of the rows.

    If two columns give different training rows and no name in `SPLIT_COLUMNS` decides, the result has `error` set.
    """
    column_names = list(column_names)
    preferred_names = match_column_names(column_names, (*SPLIT_COLUMNS, *AMBIGUOUS_COLUMNS))
    splits_by_column = {}
    for name in dict.fromkeys([*preferred_names, *column_names]):
        values = read_column(name)
        if _is_split_column(name, values):
            splits_by_column[name] = RowSplits.from_names(map(cache(_format_cell), values), f"column {name!r}")
    flags = _read_flags([name for name in column_names if name not in splits_by_column], read_column)
    candidates = list(splits_by_column.values())
    if flags:
        candidates.append(_combine_flags(flags))
    if not candidates:
        return [], None
    candidates.sort(key=_has_training_split, reverse=True)
    splits, split_columns = candidates[0], [*splits_by_column, *flags]
    if not any(splits is splits_by_column.get(name) for name in match_column_names(column_names, SPLIT_COLUMNS)):
        for other in candidates[1:]:
            if _has_training_split(other) and _get_training_rows(other) != _get_training_rows(splits):
                error = f"{splits.origin} and {other.origin} name different splits; rename the one to use to 'split'"
                return split_columns, replace(splits, error=error)
    return split_columns, splits


def is_split_column_name(column_name: str) -> bool:
    """Return whether `column_name` is a standard name of a split column or a split flag."""
    return bool(
        match_column_names([column_name], (*SPLIT_COLUMNS, *AMBIGUOUS_COLUMNS))
        or FLAG_COLUMN.fullmatch(normalize_column_name(column_name))
    )


def _get_training_rows(splits: RowSplits) -> list[int]:
    return splits.get_rows(find_training_splits(splits.rows))


def _has_training_split(splits: RowSplits) -> bool:
    return bool(find_training_splits(splits.rows))


def _format_cell(value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return "" if value is None or value != value else normalize_label_text(str(value))


def _collect_distinct_cells(values: Sequence[Any]) -> set[str] | None:
    """Return the distinct `values` as strings, or None if they exceed `MAX_SPLIT_COUNT` or are not scalars."""
    distinct_values = set()
    for value in values:
        if not isinstance(value, str | bytes | int | float | None):
            return None
        distinct_values.add(value if value == value else None)
        if len(distinct_values) > MAX_SPLIT_COUNT:
            return None
    return set(map(_format_cell, distinct_values))


def _is_split_column(column_name: str, values: Sequence[Any]) -> bool:
    cells = (_collect_distinct_cells(values) or set()) - {""}
    if not cells:
        return False
    if match_column_names([column_name], SPLIT_COLUMNS):
        return True
    if match_column_names([column_name], AMBIGUOUS_COLUMNS) or "split" in normalize_column_name(column_name):
        return any(infer_split_type(cell) in ("train", "test", "val") for cell in cells)
    split_types = set(map(parse_split_word, cells))
    return "train" in split_types and len(split_types - {None}) > 1


def _read_flags(column_names: Sequence[str], read_column: ColumnReader) -> dict[str, list[bool]]:
    """Return the boolean columns that match `FLAG_COLUMN`. A lone `valid` is a quality flag, and is ignored."""
    flags = {}
    for name in column_names:
        if not FLAG_COLUMN.fullmatch(normalize_column_name(name)):
            continue
        values = read_column(name)
        cells = _collect_distinct_cells(values)
        if cells and all(cell.lower() in BOOLEAN_VALUES for cell in cells):
            booleans = {value: BOOLEAN_VALUES[_format_cell(value).lower()] for value in set(values)}
            flags[name] = [booleans[value] for value in values]
    return {} if list(map(normalize_column_name, flags)) == ["valid"] else flags


def _combine_flags(flags: dict[str, list[bool]]) -> RowSplits:
    """Return the splits of flag columns. An unflagged row is a training row, unless a column flags those."""
    indices: dict[str, list[int]] = {}
    for name, values in flags.items():
        match = FLAG_COLUMN.fullmatch(normalize_column_name(name))
        assert match
        indices.setdefault(match["name"], []).extend(row for row, value in enumerate(values) if value)
    unflagged_rows = [row for row, values in enumerate(zip(*flags.values(), strict=True)) if not any(values)]
    if not find_training_splits(indices):
        indices = {"train": unflagged_rows, **indices}
    elif len(indices) == 1:
        indices["test"] = unflagged_rows
    origin = f"{'columns' if len(flags) > 1 else 'column'} {' and '.join(map(repr, flags))}"
    return RowSplits.from_indices(indices, len(next(iter(flags.values()))), origin)
