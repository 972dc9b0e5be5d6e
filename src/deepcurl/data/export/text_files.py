"""Delimited text files as editable tables. The encoding and every unedited line are preserved."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

lazy import chardet

from deepcurl.data.export.tables import ColumnPath, Table
from deepcurl.data.tables.headerless_lists import WHITESPACE
from deepcurl.data.tables.table_file import DELIMITERS, ENCODINGS, TableFile

MAX_COLUMN_COUNT = 2000
WHITESPACE_CELL = re.compile(r"[^\s*]+")  # `md5sum` writes `*` before a path
PATH_AND_CELLS = re.compile(r"^.+?\.[A-Za-z]\w{1,3}(?=\s|$)|\S+")


def decode_text(content: bytes) -> tuple[str, str]:
    """Return the text and its encoding. Raise UnicodeDecodeError if `content` is not text."""
    encoding = chardet.detect(content, include_encodings=ENCODINGS, max_bytes=len(content) + 1)["encoding"] or "utf-8"
    return content.decode(encoding), encoding


def read_text_file(path: Path) -> tuple[str, str]:
    """Return the text of `path` and its detected encoding."""
    return decode_text(path.read_bytes())


def get_line_ending(text: str) -> str:
    """Return the trailing line breaks of `text`."""
    return text[len(text.rstrip("\r\n")) :]


class TextTable(Table):
    """A delimited text file, with the rows and columns that the reader parsed into `table_file`."""

    def __init__(self, table_file: TableFile) -> None:
        self._table_file = table_file
        text, self._encoding = read_text_file(table_file.path)
        self._lines = io.StringIO(text, newline="").readlines()
        columns = [(name if table_file.has_header else "", index) for index, name in enumerate(table_file.header)]
        super().__init__(table_file.path.name, columns, len(table_file.rows))
        self.is_label_list = table_file.delimiter == WHITESPACE

    @property
    def tables(self) -> list[Table]:
        return [self]

    def read_column(self, column: ColumnPath) -> list[str]:
        return [cells[index] if (index := int(column[1])) < len(cells) else "" for cells in self._table_file.rows]

    def locate_rows(self, line_numbers: Sequence[int]) -> range:
        return range(len(line_numbers))

    def set_header_row(self, row: int) -> None:
        cells = self._table_file.rows[row]
        if not self._table_file.has_header and all(cells[1:]) and not cells[0].startswith("#"):
            self.columns = [(name, index) for index, name in enumerate(cells)]

    def add_column(self, name: str) -> ColumnPath:
        self.columns.append((name, len(self.columns)))
        return self.columns[-1]

    def write_file(self, output_path: Path) -> None:
        lines = list(self._lines)
        starts = [line_number - 1 for line_number in self._table_file.line_numbers]
        for row, (start, stop) in enumerate(zip(starts, [*starts[1:], len(lines)], strict=True)):
            if row in self.removed_rows:
                self._replace_record(lines, start, stop, None)
            elif updates := self.updates.get(row):
                self._replace_record(lines, start, stop, updates, self._table_file.rows[row])
        if added_columns := self.columns[len(self._table_file.header) :]:
            start = next(index for index in reversed(range(starts[0])) if self._table_file.header[-1] in lines[index])
            self._replace_record(lines, start, start + 1, {column: column[0] for column in added_columns})
        output_path.write_text("".join(lines), self._encoding, newline="")

    def _replace_record(
        self,
        lines: list[str],
        start: int,
        stop: int,
        updates: Mapping[ColumnPath, Any] | None,
        cells: Sequence[str] = (),
    ) -> None:
        """Edit the record that begins at `lines[start]`, or blank it if `updates` is None."""
        delimiter = self._table_file.delimiter
        if not delimiter or delimiter == WHITESPACE:
            lines[start] = "" if updates is None else _replace_cells(lines[start], cells, updates)
            return
        reader = csv.reader(lines[start:stop], delimiter=delimiter, skipinitialspace=True)
        record, text = next(reader), io.StringIO()
        line_ending = get_line_ending(lines[start + reader.line_num - 1])
        lines[start : start + reader.line_num] = [""] * reader.line_num
        if updates is not None:
            record += [""] * (len(self.columns) - len(record))
            for column, value in updates.items():
                record[int(column[1])] = value
            csv.writer(text, delimiter=delimiter).writerow(record)
            lines[start] = text.getvalue().removesuffix("\r\n") + line_ending


def _replace_cells(line: str, cells: Sequence[str], updates: Mapping[ColumnPath, Any]) -> str:
    """Replace some of the `cells` of a whitespace-separated `line`, and preserve the text between them."""
    values, parts, position = {column[1]: str(value) for column, value in updates.items()}, [], 0
    for index, cell in enumerate(cells):
        match = re.compile(r"\s+".join(map(re.escape, cell.split()))).search(line, position)
        assert match
        parts += [line[position : match.start()], values.get(index, match[0])]
        position = match.end()
    return "".join([*parts, line[position:]])


def iterate_text_tables(path: Path) -> Iterator[TextTable]:
    """Yield `path` as a table of all its lines, without a header, for each separator that it can have."""
    lines = io.StringIO(read_text_file(path)[0], newline="").readlines()
    for delimiter in DELIMITERS:
        if any(delimiter in line for line in lines):
            with suppress(csv.Error):
                reader, records, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), {}, 1
                for record in reader:
                    records[start], start = [cell.strip() for cell in record], reader.line_num + 1
                yield _build_table(path, delimiter, records)
    for pattern in (WHITESPACE_CELL, PATH_AND_CELLS):
        yield _build_table(path, WHITESPACE, {number: pattern.findall(line) for number, line in enumerate(lines, 1)})


def _build_table(path: Path, delimiter: str, records: Mapping[int, list[str]]) -> TextTable:
    records = {number: cells for number, cells in records.items() if any(cells)}
    width = min(max(map(len, records.values()), default=0), MAX_COLUMN_COUNT)
    rows = [cells + [""] * (width - len(cells)) for cells in records.values()]
    return TextTable(TableFile(path, delimiter, [""] * width, list(records), rows, has_header=False))
