"""The interface of an editable table, and its implementation for nested records."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from deepcurl.data.export.label_columns import MISSING

type ColumnPath = tuple[str | int, ...]
"""The keys and list indices that lead to a field. In a flat table: the column's name and index."""


class Table(ABC):
    """Rows to read, with the pending edits that the table's file applies when it is written."""

    def __init__(self, name: str, columns: Sequence[ColumnPath], row_count: int) -> None:
        self.name, self.columns, self.row_count = name, list(columns), row_count
        self.example_rows: dict[int, int] = {}  # the source row for each row that describes an example
        self.is_label_list = False  # whether every column that the label determines depends on it, whatever its name
        self.removed_rows: set[int] = set()
        self.updates: dict[int, dict[ColumnPath, Any]] = defaultdict(dict)

    @abstractmethod
    def read_column(self, column: ColumnPath) -> Iterable[Any]:
        """Return the source's value in each row."""

    @property
    def is_edited(self) -> bool:
        return bool(self.removed_rows or any(self.updates.values()))

    def locate_rows(self, line_numbers: Sequence[int]) -> Sequence[int]:
        """Return the table's row for each of the `line_numbers` of the reader's `TableFile`."""
        return [number - 1 for number in line_numbers]

    def set_header_row(self, row: int) -> None:
        """Name the columns after the cells of `row`, if the table was read without a header."""
        return

    def is_path_candidate(self, column: ColumnPath) -> bool:
        """Return False if the metadata shows that `column` has no file paths, which saves reading it."""
        return True

    def add_column(self, name: str) -> ColumnPath:
        self.columns.append((name,))
        return self.columns[-1]

    def update_column(self, column: ColumnPath, values: Mapping[int, Any]) -> None:
        """Record the new `values` of `column`, by table row."""
        for row, value in values.items():
            self.updates[row][column] = value


class EditableFile(Protocol):
    """A file of one or more tables. `write_file` writes a copy with their pending edits applied."""

    @property
    def tables(self) -> Sequence[Table]: ...

    def write_file(self, output_path: Path) -> None: ...


def get_column_name(column: ColumnPath) -> str:
    """Return the dotted name of `column`, which is empty in a table without a header."""
    return ".".join(key for key in column if isinstance(key, str))


class RecordTable(Table):
    """JSON values. Each nested scalar, or list of scalars, is a column."""

    def __init__(self, name: str, records: Sequence[Any]) -> None:
        self.records = records
        self._fields = [dict(flatten_record(record)) for record in records]
        super().__init__(name, list(dict.fromkeys(key for fields in self._fields for key in fields)), len(records))

    def read_column(self, column: ColumnPath) -> list[Any]:
        return [fields.get(column, MISSING) for fields in self._fields]

    def build_record(self, row: int) -> Any:
        """Return the record in `row` with its updates."""
        record = self.records[row]
        for column, value in self.updates.get(row, {}).items():
            record = replace_field(record, column, value)
        return record


def flatten_record(value: Any, column: ColumnPath = ()) -> Iterator[tuple[ColumnPath, Any]]:
    """Yield the path and value of each leaf of the JSON `value`. A list of numbers is one leaf."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from flatten_record(item, (*column, key))
    elif isinstance(value, list) and any(isinstance(item, dict | str) for item in value):
        for index, item in enumerate(value):
            yield from flatten_record(item, (*column, index))
    else:
        yield column, value


def replace_field(record: Any, column: ColumnPath, value: Any) -> Any:
    """Return a copy of `record` with `value` at `column`."""
    if not column:
        return value
    key, rest = column[0], column[1:]
    if isinstance(key, int) and not isinstance(record, list):  # this record has a scalar where others have a list
        return value
    if isinstance(key, int):
        return [replace_field(item, rest, value) if index == key else item for index, item in enumerate(record)]
    return (record or {}) | {key: replace_field((record or {}).get(key), rest, value)}
