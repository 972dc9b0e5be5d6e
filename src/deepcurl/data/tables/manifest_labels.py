"""Read the labels of a manifest, from one column of class names or from one-hot columns."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from deepcurl.data.sources.named_splits import parse_split_word
from deepcurl.data.tables import columns
from deepcurl.data.tables.formula_guard import remove_formula_guard
from deepcurl.data.tables.labels import normalize_label_text
from deepcurl.data.tables.split_columns import FLAG_COLUMN
from deepcurl.data.tables.table_file import TableFile, normalize_column_name

ONE_HOT_VALUES = {"1": True, "true": True, "0": False, "false": False, "": False}


class ManifestLabels(NamedTuple):
    labels: list[str]  # "" for an unlabeled row
    column_names: list[str]  # the columns that hold the labels
    origin: str  # those columns, described for messages
    classes: list[str] | None = None  # the class order of one-hot columns
    is_guessed: bool = False  # whether the column was identified by its values alone


class OneHotLabels(NamedTuple):
    classes: list[str]
    row_classes: list[list[str]]  # for each row, the classes whose column is 1


def read_labels(
    table: TableFile, column_names: list[str], label_column: str | None, command_arguments: Sequence[object]
) -> ManifestLabels:
    """Return the labels in the user's `label_column`, or else in those of `column_names` that are detected as labels.

    Raise DeepCurlError if a row of detected labels has several. Suggested commands extend `command_arguments`.
    """
    standard_columns = columns.find_standard_label_columns(column_names)
    if not label_column:
        one_hot = _read_one_hot_columns(table, _exclude_split_flags(table, column_names), standard_columns)
        if one_hot:
            return _decode_one_hot_labels(table, one_hot)
    name = columns.select_label_column(table.path, column_names, table.get_column, label_column, command_arguments)
    labels = list(map(remove_formula_guard, table.get_column(name)))
    if not label_column and (multi_label := columns.find_multi_label_row(name, labels)):
        raise table.build_row_error(*multi_label)
    if not table.has_header:
        origin = f"column {table.header.index(name) + 1} of {table.path.name}"
        return ManifestLabels(labels, [name], origin, is_guessed=not (label_column or columns.is_categorical(labels)))
    is_guessed = not (label_column or standard_columns or table.find_column(["annotation_id"]))
    return ManifestLabels(labels, [name], f"column {name!r} of {table.path.name}", is_guessed=is_guessed)


def _decode_one_hot_labels(table: TableFile, one_hot: OneHotLabels) -> ManifestLabels:
    """Return the class of each row. A column called `unlabeled`, as Roboflow writes, is not a class."""
    for row, names in enumerate(one_hot.row_classes):
        if len(names) > 1:
            problem = f"{names} are several labels, and {columns.SINGLE_LABEL_RULE}"
            raise table.build_row_error(row, f"{problem}; if one column holds the labels, name it with --label-column")
    classes = [name for name in one_hot.classes if not re.fullmatch("unlabell?ed", name.lower())]
    labels = [names[0] if names and names[0] in classes else "" for names in one_hot.row_classes]
    return ManifestLabels(labels, classes, f"the class columns of {table.path.name}", classes)


def _exclude_split_flags(table: TableFile, column_names: list[str]) -> list[str]:
    """Return `column_names` without flags such as `is_valid`.

    A bare split word such as `train` is kept if it is a class: the columns are one-hot with it included.
    """
    split_words = [name for name in column_names if parse_split_word(name)]
    candidates = [
        name for name in column_names if name in split_words or not FLAG_COLUMN.fullmatch(normalize_column_name(name))
    ]
    one_hot = _read_one_hot_columns(table, candidates, []) if split_words else None
    if one_hot and set(one_hot.classes) - set(split_words) and all(len(names) <= 1 for names in one_hot.row_classes):
        return candidates
    return [name for name in candidates if name not in split_words]


def _read_one_hot_columns(
    table: TableFile, column_names: list[str], standard_columns: list[str]
) -> OneHotLabels | None:
    """Return the binary columns among `column_names`, or None if they do not encode the labels.

    A class may be called `target`. So if there are `standard_columns`, the first must be binary too, and every row must
    have exactly one class.
    """
    indicators = {}
    for name in column_names:
        if table.header.count(name) == 1 and normalize_column_name(name) not in columns.NON_LABEL_COLUMNS:
            cells = table.get_column(name)
            booleans = {cell: ONE_HOT_VALUES.get(normalize_label_text(cell).lower()) for cell in set(cells)}
            binary_count = sum(bool(cell) and booleans[cell] is not None for cell in cells)
            if 2 * binary_count > sum(map(bool, cells)):
                indicators[name] = [booleans[cell] for cell in cells]
    if len(indicators) < 2 or (standard_columns and standard_columns[0] not in indicators):
        return None
    row_classes = [
        [name for name, is_set in zip(indicators, row, strict=True) if is_set]
        for row in zip(*indicators.values(), strict=True)
    ]
    if standard_columns and any(len(names) != 1 for names in row_classes):
        return None
    for name, values in indicators.items():
        if None in values:
            row = values.index(None)
            raise table.build_row_error(row, f"{table.get_column(name)[row]!r} in column {name!r} is neither 0 nor 1")
    return OneHotLabels(list(indicators), row_classes)
