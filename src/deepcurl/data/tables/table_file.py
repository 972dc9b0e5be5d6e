"""Read a table file (CSV, TSV, XLSX, XLS, ODS, JSON or JSONL) as rows of strings."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

lazy import chardet
lazy import python_calamine

from deepcurl.data.tables.json_records import parse_json_records
from deepcurl.errors import DeepCurlError, wrap_parse_errors

WORKBOOK_SUFFIXES = {".xlsx", ".xls", ".ods"}
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".lst", ".list", ".jsonl", ".json", *WORKBOOK_SUFFIXES}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 50
"""The last line that is searched for the header. Titles and blank lines may precede it."""
MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "none"}

RequiredColumns = Mapping[str, Sequence[str]]
"""The accepted names of each required column, in order of preference."""
Records = Iterator[tuple[int, list[str]]]
"""The line number and the cells of each row, starting with the header."""


class MissingColumnsError(DeepCurlError):
    """The file has no header with the required columns."""


@dataclass(frozen=True)
class TableFile:
    """The cells of a table file. A `row` is an index into `rows`, and errors report its line number."""

    path: Path
    delimiter: str | None  # None for workbooks and JSON, which store typed values
    header: list[str]
    line_numbers: list[int]  # of each row, from 1
    rows: list[list[str]]
    has_header: bool = True  # if False, `header` is generated, and the file has no such line

    def find_column(self, accepted_names: Sequence[str]) -> str | None:
        """Return the first of `accepted_names` that the table has, as the table spells it."""
        return next(iter(match_column_names(self.header, accepted_names)), None)

    def get_column(self, column_name: str) -> list[str]:
        """Return the cells of a column. Raise DeepCurlError if several columns have that name."""
        if [normalize_column_name(name) for name in self.header].count(normalize_column_name(column_name)) > 1:
            raise DeepCurlError(f"{self.path} has more than one column called {column_name!r}")
        column_index = self.header.index(column_name)
        return [row[column_index] for row in self.rows]

    def list_other_columns(self, *excluded_names: str | None) -> list[str]:
        """Return the column names other than `excluded_names` and the unnamed index column that pandas writes."""
        return [
            name
            for name in self.header
            if name and name not in excluded_names and not re.fullmatch(r"Unnamed: \d+", name)
        ]

    def build_row_error(self, row: int, problem: str) -> DeepCurlError:
        return DeepCurlError(f"{self.path}, {self.describe_row(row)}: {problem}")

    def describe_row(self, row: int) -> str:
        """Return the location of `row` for a message, such as `line 7`."""
        return f"{'entry' if self.path.suffix.lower() == '.json' else 'line'} {self.line_numbers[row]}"

    def validate_unique(self, column_name: str, keys: Sequence[object], advice: str = "") -> None:
        """Raise DeepCurlError if two rows have equal `keys`. The message quotes `column_name` and ends in `advice`."""
        first_rows: dict[object, int] = {}
        for row, key in enumerate(keys):
            if first_rows.setdefault(key, row) != row:
                cell, first_location = self.get_column(column_name)[row], self.describe_row(first_rows[key])
                raise self.build_row_error(row, f"{column_name} {cell!r} is also on {first_location}{advice}")

    def parse_numbers(self, column_name: str) -> list[float]:
        """Return a column as floats, with NaN for missing values. The decimal separator is a point or a comma."""
        cells = self.get_column(column_name)
        separator = self._detect_decimal_separator(column_name, cells)
        values = []
        for row, cell in enumerate(cells):
            text = unicodedata.normalize("NFKC", cell).replace("−", "-").replace(separator, ".")
            if text.lower() in MISSING_VALUES:
                values.append(math.nan)
            elif re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) and math.isfinite(float(text)):
                values.append(float(text))
            else:
                raise self.build_row_error(row, f"{cell!r} in column {column_name!r} is not a finite number")
        return values

    def _detect_decimal_separator(self, column_name: str, cells: list[str]) -> str:
        comma_rows = [row for row, cell in enumerate(cells) if "," in cell]
        point_rows = [row for row, cell in enumerate(cells) if "." in cell]
        if comma_rows and point_rows:
            row = comma_rows[0]
            raise self.build_row_error(
                row, f"column {column_name!r} mixes ',' and '.', as in {cells[row]!r}: use only '.'"
            )
        # A comma can be a thousands separator in any file, and a point in a semicolon-delimited file.
        ambiguous_rows = comma_rows or (point_rows if self.delimiter == ";" else [])
        if ambiguous_rows and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+", cells[row]) for row in ambiguous_rows):
            raise self.build_row_error(
                ambiguous_rows[0],
                f"{cells[ambiguous_rows[0]]!r} in column {column_name!r} may be a decimal or have a thousands "
                "separator: save the file comma-delimited, with decimal points and no thousands separators",
            )
        return "," if comma_rows else "."


def normalize_column_name(column_name: str) -> str:
    """Return a key that is equal for `Image ID`, `image_id` and `ImageId`."""
    return re.sub(r"[\s_-]+", "", column_name.lower())


def match_column_names[Name](column_names: Sequence[Name], accepted_names: Sequence[str]) -> list[Name]:
    """Return the `column_names` that equal one of `accepted_names` after normalization, in the latter's order."""
    names_by_key = {normalize_column_name(str(name)): name for name in reversed(column_names)}
    return [names_by_key[key] for key in map(normalize_column_name, accepted_names) if key in names_by_key]


def normalize_path(cell: str) -> str:
    """Return the path in `cell` with forward slashes, and without doubled slashes or a leading `./`."""
    return Path(cell.replace("\\", "/")).as_posix()


def read_table_file(path: Path, required_columns: RequiredColumns, allow_empty: bool = False) -> TableFile:
    """Read the table whose header is the first row that names all `required_columns`.

    The suffix of `path` selects the format. Raise MissingColumnsError if there is no such header, and DeepCurlError if
    the file is malformed, or has no data rows and `allow_empty` is False.
    """
    suffix = path.suffix.lower()
    with wrap_parse_errors(path, "a table file"):
        parsed: tuple[str | None, Records] | None
        if suffix in WORKBOOK_SUFFIXES:
            parsed = _parse_workbook(path, required_columns)
        elif suffix == ".jsonl":
            parsed = _parse_json_lines(path, read_text(path), required_columns)
        elif suffix == ".json":
            entries = parse_json_records(path, read_text(path))
            parsed = _tabulate_entries(dict(enumerate(entries, 1)), required_columns)
        else:
            parsed = _parse_delimited_text(path, read_text(path), required_columns)
        if parsed is None:
            names = [repr(name) for name in required_columns]
            if len(names) < 2:
                names.append("another column")
            raise MissingColumnsError(f"{path} needs a header row that names {' and '.join(names)}")
        table = _build_table(path, *parsed)
    if not (table.rows or allow_empty):
        raise DeepCurlError(f"{path} has no rows under its header")
    return table


def read_text(path: Path) -> str:
    """Decode the file with the one of `ENCODINGS` that its whole content indicates."""
    content = path.read_bytes()
    encoding = chardet.detect(content, include_encodings=ENCODINGS, max_bytes=len(content) + 1)["encoding"]
    if encoding is None:
        raise DeepCurlError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
    return content.decode(encoding)


def read_worksheets(path: Path) -> dict[str, list[list[str]]]:
    """Return the cells of each worksheet of a workbook, as strings."""
    workbook = python_calamine.CalamineWorkbook.from_path(path)
    worksheets = {}
    for name in workbook.sheet_names:
        rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        worksheets[name] = [list(map(format_cell, row)) for row in rows]
    return worksheets


def format_cell(value: Any) -> str:
    """Return a typed value as a CSV cell: 2.0 is `2`, None and NaN are empty, and a one-element list is its element."""
    if isinstance(value, list) and len(value) < 2:
        return format_cell(value[0] if value else None)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value)


def _is_header(cells: Sequence[str], required_columns: RequiredColumns) -> bool:
    keys = set(map(normalize_column_name, cells)) - {""}
    return len(keys) > 1 and all(
        keys.intersection(map(normalize_column_name, accepted_names)) for accepted_names in required_columns.values()
    )


def _parse_delimited_text(path: Path, text: str, required_columns: RequiredColumns) -> tuple[str, Records] | None:
    lines = io.StringIO(text, newline="")
    for line_number, line in enumerate(islice(lines, MAX_HEADER_LINE), 1):
        with suppress(csv.Error):  # a title line may have no delimiter
            delimiter = csv.Sniffer().sniff(line[:10_000], DELIMITERS).delimiter
            if _is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)), required_columns):
                return delimiter, _iterate_csv_records(path, chain([line], lines), delimiter, line_number)
    return None


def _iterate_csv_records(path: Path, lines: Iterator[str], delimiter: str, first_line_number: int) -> Records:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = first_line_number
    try:
        for record in reader:
            yield line_number, record
            line_number = first_line_number + reader.line_num
    except csv.Error as error:
        raise DeepCurlError(f"{path}, line {line_number}: {error}; check the quotes") from None


def _parse_workbook(path: Path, required_columns: RequiredColumns) -> tuple[None, Records] | None:
    tables = {}
    for name, rows in read_worksheets(path).items():
        header_rows = [index for index, row in enumerate(rows[:MAX_HEADER_LINE]) if _is_header(row, required_columns)]
        if header_rows:
            tables[name] = islice(enumerate(rows, 1), header_rows[0], None)
    if len(tables) > 1:
        raise DeepCurlError(
            f"{path} has the required columns in each of the worksheets {list(tables)}: save one as a separate file"
        )
    return (None, tables.popitem()[1]) if tables else None


def _parse_json_lines(path: Path, text: str, required_columns: RequiredColumns) -> tuple[None, Records] | None:
    entries = {}
    for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            with suppress(ValueError):
                entries[line_number] = json.loads(line)
            if not isinstance(entries.get(line_number), dict):
                raise DeepCurlError(f"{path}, line {line_number}: not a JSON object")
    return _tabulate_entries(entries, required_columns)


def _tabulate_entries(
    entries: dict[int, dict[str, Any]], required_columns: RequiredColumns
) -> tuple[None, Records] | None:
    """Return JSON objects, keyed by line or entry number, as records. The header is the union of their keys."""
    header = list(dict.fromkeys(key for entry in entries.values() for key in entry))
    records = ((number, [format_cell(entry.get(key)) for key in header]) for number, entry in entries.items())
    return (None, chain([(0, header)], records)) if _is_header(header, required_columns) else None


def _build_table(path: Path, delimiter: str | None, records: Records) -> TableFile:
    """Collect `records`, skipping blank rows and repeats of the header, and padding short rows."""
    header = [cell.strip() for cell in next(records)[1]]
    column_count = max(index for index, name in enumerate(header) if name) + 1
    table = TableFile(path, delimiter, header[:column_count], [], [])
    for line_number, record in records:
        cells = [cell.strip() for cell in record]
        if delimiter and any(cells[column_count:]):
            raise DeepCurlError(
                f"{path}, line {line_number}: more cells than the header names, as when a value contains "
                f"{delimiter!r}; check the quotes"
            )
        if any(cells[:column_count]) and cells != header:
            table.line_numbers.append(line_number)
            table.rows.append(cells + [""] * (column_count - len(cells)))
    return table
