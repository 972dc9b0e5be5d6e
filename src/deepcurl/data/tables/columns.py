"""Identify the image column and the label column of a table. Standard library only."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from deepcurl.data.tables.json_records import LABEL_STUDIO_KEYS
from deepcurl.data.tables.labels import find_first_multi_label
from deepcurl.data.tables.split_columns import ColumnReader, find_split_columns
from deepcurl.data.tables.table_file import MissingColumnsError, match_column_names, normalize_column_name
from deepcurl.errors import DeepCurlError, build_unknown_name_error

PATH_COLUMNS = (
    *("path", "file_path", "image_path", "file_name", "img_path", "image_file", "image_filename", "file", "files"),
    *("file_paths", "file_names", "fname", "image", "images", "img", "image_name", "img_name", "image_id", "img_id"),
    *("id_code", "id", "name"),
)
"""Standard names of the image column, in order of preference."""
LABEL_COLUMNS = (
    *("labels", "class_name", "label_name", "category_name", "class", "classes", "class_label", "category"),
    *("categories", "species", "breed", "diagnosis", "target", "tags", "tag", "ground_truth", "y"),
    *("label_id", "class_id", "category_id", "class_index", "class_idx", "label_idx"),
)
"""Standard names of the label column other than `label`. Class names are preferred to class indices."""
PLURAL_LABEL_COLUMNS = ("labels", "classes", "categories", "tags")
NON_LABEL_COLUMNS = {
    normalize_column_name(name)
    for name in (*PATH_COLUMNS, "group", "split", "fold", "index", "width", "height", *LABEL_STUDIO_KEYS)
}
MASK_WORDS = re.compile(r"mask|trimap|seg|depth|annotation", re.IGNORECASE)
MAX_SUGGESTED_COMMANDS = 6
SINGLE_LABEL_RULE = "DeepCurl takes one label per image"


def build_ambiguity_error(problem: str, commands: Sequence[Sequence[object]]) -> DeepCurlError:
    """Return the error for an ambiguous input. `commands` has the `deepcurl score` arguments of each interpretation."""
    return DeepCurlError(f"{problem}: run {' or '.join(map(format_command, commands[:MAX_SUGGESTED_COMMANDS]))}")


def format_command(arguments: Sequence[object]) -> str:
    return f"`deepcurl score {shlex.join(map(str, arguments))}`"


def find_standard_label_columns(column_names: Sequence[str]) -> list[str]:
    """Return `label` alone if it is among `column_names`, or else those that are in `LABEL_COLUMNS`."""
    return match_column_names(column_names, ["label"]) or match_column_names(column_names, LABEL_COLUMNS)


def exclude_label_columns(column_names: Sequence[str], label_column: str | None) -> list[str]:
    """Return `column_names` without `label_column`, or without the standard label columns if that is None."""
    if label_column:
        excluded = match_column_names(column_names, [label_column])
    else:
        excluded = find_standard_label_columns(column_names)
    return [name for name in column_names if name not in excluded]


def select_label_column(
    table_name: object,
    column_names: Sequence[str],
    read_column: ColumnReader,
    label_column: str | None,
    command_arguments: Sequence[object] = (),
) -> str:
    """Return the user's `label_column`, or the column with a standard name, or else the only categorical column.

    Raise MissingColumnsError if there is no candidate, and DeepCurlError if the candidates partition the rows
    differently. Messages name `table_name`, and suggest commands that extend `command_arguments` if there are any.
    """
    if label_column:
        if matches := match_column_names(column_names, [label_column]):
            return matches[0]
        raise DeepCurlError(f"{table_name}: {build_unknown_name_error('label_column', label_column, column_names)}")
    candidates = find_standard_label_columns(column_names) or _guess_label_columns(column_names, read_column)
    if not candidates:
        raise MissingColumnsError(
            f"{table_name} needs a column called 'label'; besides the images it has {list(column_names)}"
        )
    if all(is_same_partition(read_column(candidates[0]), read_column(other)) for other in candidates[1:]):
        return candidates[0]
    problem = f"{table_name} has several columns that could be the labels"
    if not command_arguments:
        raise DeepCurlError(f"{problem}: pass one of {candidates} as label_column")
    raise build_ambiguity_error(problem, [[*command_arguments, "--label-column", name] for name in candidates])


def _guess_label_columns(column_names: Sequence[str], read_column: ColumnReader) -> list[str]:
    """Return `choice`, Label Studio's default name, or else the categorical columns that are not split columns."""
    candidates = [name for name in column_names if normalize_column_name(name) not in NON_LABEL_COLUMNS]
    if matches := match_column_names(candidates, ["choice"]):
        return matches
    split_columns, _ = find_split_columns(candidates, read_column)
    return [name for name in candidates if name not in split_columns and is_categorical(read_column(name))]


def is_same_partition(first_labels: Sequence[Any], second_labels: Sequence[Any]) -> bool:
    """Return whether two label sequences are equal up to a renaming of the classes."""
    pairs = set(zip(first_labels, second_labels, strict=True))
    return len(set(first_labels)) == len(set(second_labels)) == len(pairs)


def find_multi_label_row(column_name: str, labels: Sequence[Any]) -> tuple[int, str] | None:
    """Return the first row that has several labels and an error message for it, or None."""
    row = find_first_multi_label(labels, is_plural_column=normalize_column_name(column_name) in PLURAL_LABEL_COLUMNS)
    if row is None:
        return None
    return row, (
        f"{labels[row]!r} is several labels, and {SINGLE_LABEL_RULE}; "
        f"to read each combination as a class, add --label-column {shlex.quote(column_name)}"
    )


def is_categorical(values: Sequence[Any]) -> bool:
    """Return whether `values` vary, and occur twice or more on average, unlike captions and measurements."""
    return 1 < len(set(values)) <= len(values) / 2
