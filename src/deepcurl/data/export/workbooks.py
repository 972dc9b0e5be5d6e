"""A workbook as editable tables. An .xlsx keeps its worksheets and formatting; .xls and .ods become .xlsx."""

import posixpath
import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from itertools import groupby
from pathlib import Path
from typing import Any

lazy import openpyxl
lazy import python_calamine
lazy from openpyxl.formula import Tokenizer
lazy from openpyxl.utils import get_column_letter

from deepcurl.data.export.tables import ColumnPath, Table
from deepcurl.data.tables.table_file import WORKBOOK_SUFFIXES, TableFile, format_cell
from deepcurl.errors import DeepCurlError, wrap_parse_errors

XLSX = ".xlsx"
ILLEGAL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
ROW_REFERENCE = re.compile(r"(\$?[A-Z]{0,3}\$?)(\d+)(?::(\$?[A-Z]{0,3}\$?)(\d+))?")


def get_xlsx_path(path: str) -> str:
    """Return `path`, with the suffix .xlsx if it is a workbook of another format."""
    stem, suffix = posixpath.splitext(path)
    return stem + XLSX if suffix.lower() in WORKBOOK_SUFFIXES - {XLSX} else path


class WorksheetTable(Table):
    """Every row of a worksheet, so row `i` of the table is the worksheet's row `i + 1`."""

    def __init__(self, file_name: str, title: str, rows: list[list[Any]]) -> None:
        self.title, self.rows, self.header_row = title, rows, 0
        super().__init__(f"{file_name} (worksheet {title!r})", [], len(rows))
        self.columns = [(index,) for index in range(len(rows[0]) if rows else 0)]

    def set_header_row(self, row: int) -> None:
        self.header_row = row
        self.columns = [(str(cell).strip(), index) for index, cell in enumerate(self.rows[row])]

    def read_column(self, column: ColumnPath) -> list[Any]:
        values = (cells[index] if (index := int(column[-1])) < len(cells) else "" for cells in self.rows)
        return [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]

    def add_column(self, name: str) -> ColumnPath:
        column = (name, len(self.columns))
        self.columns.append(column)
        self.updates[self.header_row][column] = name
        return column


class WorkbookFile:
    """A workbook whose cell values are read with calamine, and whose edits are written with openpyxl."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with wrap_parse_errors(path, "a workbook"):
            workbook = python_calamine.CalamineWorkbook.from_path(path)
            worksheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names
            }
            self.tables = [
                WorksheetTable(path.name, name, worksheet.to_python(skip_empty_area=False))
                for name, worksheet in worksheets.items()
            ]

    def select_worksheet(self, table_file: TableFile) -> WorksheetTable:
        """Return the worksheet that `table_file` was read from, with its columns named."""

        def has_cells(row: list[Any], cells: list[str]) -> bool:
            return [format_cell(value).strip() for value in row[: len(cells)]] == cells

        for table in self.tables:
            records = zip(table_file.line_numbers, table_file.rows, strict=True)
            if table.row_count >= table_file.line_numbers[-1] and all(
                has_cells(table.rows[line - 1], cells) for line, cells in records
            ):
                header_rows = [
                    row
                    for row in range(table_file.line_numbers[0] - 1)
                    if has_cells(table.rows[row], table_file.header)
                ]
                if header_rows:
                    table.set_header_row(header_rows[-1])
                if header_rows or not table_file.has_header:
                    return table
        raise DeepCurlError(f"{self.path} changed during the export")

    def list_remarks(self) -> list[str]:
        """Return the summary lines about what `write_file` does not preserve."""
        if self.path.suffix.lower() != XLSX:
            return [f"{self.path.name} is written as an {XLSX} of its values, without formulas and formatting."]
        with zipfile.ZipFile(self.path) as archive:
            has_drawings = any(name.startswith("xl/drawings/drawing") for name in archive.namelist())
        if has_drawings and any(table.removed_rows for table in self.tables):
            return [f"The images and charts in {self.path.name} keep their positions, although rows are removed."]
        return []

    def write_file(self, output_path: Path) -> None:
        workbook = self._load_workbook()
        removed_rows = {table.title: sorted(row + 1 for row in table.removed_rows) for table in self.tables}
        for table in self.tables:
            if table.title in workbook.sheetnames and hasattr(worksheet := workbook[table.title], "iter_rows"):
                _update_formulas(worksheet, table, removed_rows)
                for row, cells in table.updates.items():
                    for column, value in cells.items():
                        _set_cell_value(worksheet.cell(row + 1, int(column[-1]) + 1), value)
                if table.removed_rows:
                    _remove_rows(worksheet, removed_rows[table.title])
                for name in worksheet.defined_names.values():
                    name.value = _shift_formula(f"={name.value}", table.title, removed_rows)[1:]
        for name in workbook.defined_names.values():
            name.value = _shift_formula(f"={name.value}", "", removed_rows)[1:]
        workbook.save(output_path)

    def _load_workbook(self) -> Any:
        if self.path.suffix.lower() == XLSX:
            with wrap_parse_errors(self.path, "a workbook"), warnings.catch_warnings(action="ignore"):
                return openpyxl.load_workbook(self.path, rich_text=True)
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for table in self.tables:
            worksheet = workbook.create_sheet(table.title)
            for row, cells in enumerate(table.rows, 1):
                for column, value in enumerate(cells, 1):
                    _set_cell_value(worksheet.cell(row, column), value)
        return workbook


def _set_cell_value(cell: Any, value: Any) -> None:
    """Set `cell` to `value`. Text is never stored as a formula, and a control character is escaped as `_x000B_`."""
    if isinstance(value, str) and value:
        cell.value = ILLEGAL_CHARACTER.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        cell.data_type = "s"
    else:
        cell.value = None if value == "" else value


def _update_formulas(worksheet: Any, table: WorksheetTable, removed_rows: dict[str, list[int]]) -> None:
    """Shift the references of each formula. In the rows of examples, replace it with its cached value.

    openpyxl writes no cached value, and only a spreadsheet program would compute one.
    """
    for cells in worksheet.iter_rows():
        for cell in cells:
            if cell.data_type != "f":
                continue
            is_example = cell.row - 1 in table.example_rows and cell.column <= len(table.rows[cell.row - 1])
            if is_example and (value := table.rows[cell.row - 1][cell.column - 1]) != "":
                _set_cell_value(cell, value)
            elif isinstance(cell.value, str):
                cell.value = _shift_formula(cell.value, table.title, removed_rows)
            elif hasattr(cell.value, "text"):  # an array formula
                cell.value.text = _shift_formula(cell.value.text, table.title, removed_rows)
                cell.value.ref = _shift_range(cell.value.ref, removed_rows[table.title]) or cell.value.ref


def _shift_formula(formula: str, title: str, removed_rows: dict[str, list[int]]) -> str:
    """Return the `formula` of the worksheet `title` as it reads after each worksheet's `removed_rows` are deleted."""
    tokenizer = Tokenizer(formula)
    for token in tokenizer.items:
        if token.subtype == token.RANGE:
            prefix, separator, cells = token.value.rpartition("!")
            rows = removed_rows.get(prefix.strip("'").replace("''", "'") or title, [])
            token.value = prefix + separator + (_shift_range(cells, rows) or "#REF!")
    return str(tokenizer.render())


def _shift_range(cells: str, removed_rows: list[int]) -> str | None:
    """Return the range `cells` after `removed_rows` are deleted, or None if all its rows are."""
    match = ROW_REFERENCE.fullmatch(cells)
    if not match:
        return cells
    first, last = int(match[2]), int(match[4] or match[2])
    first, last = first - bisect_left(removed_rows, first), last - bisect_right(removed_rows, last)
    if first > last:
        return None
    return f"{match[1]}{first}:{match[3]}{last}" if match[4] else f"{match[1]}{first}"


def _remove_rows(worksheet: Any, removed_rows: list[int]) -> None:
    """Delete the ascending `removed_rows`, and shift everything that is attached to the rows below."""
    merged_ranges = [str(cells) for cells in worksheet.merged_cells.ranges]
    for cells in merged_ranges:
        value = worksheet[cells.partition(":")[0]].value
        worksheet.unmerge_cells(cells)
        first_column, first_row, _, last_row = openpyxl.utils.range_boundaries(cells)
        for row in range(first_row + 1, last_row + 1):  # the first row may be removed
            worksheet.cell(row, first_column).value = value
    removed_row_set, row_count, last_column = (
        set(removed_rows),
        worksheet.max_row,
        get_column_letter(worksheet.max_column),
    )
    dimensions = {row: (dimension.height, dimension.hidden) for row, dimension in worksheet.row_dimensions.items()}
    worksheet.row_dimensions.clear()
    for row, (height, hidden) in dimensions.items():
        if row not in removed_row_set:
            shifted = worksheet.row_dimensions[row - bisect_left(removed_rows, row)]
            shifted.height, shifted.hidden = height, hidden
    for is_removed, run in groupby(range(removed_rows[0], row_count + 1), removed_row_set.__contains__):
        if not is_removed and (rows := list(run)):
            worksheet.move_range(f"A{rows[0]}:{last_column}{rows[-1]}", rows=-bisect_left(removed_rows, rows[0]))
    worksheet.delete_rows(row_count - len(removed_row_set) + 1, len(removed_row_set))
    for cells in worksheet.iter_rows():
        for cell in cells:
            if cell.hyperlink:
                cell.hyperlink.ref = cell.coordinate
    for cells in merged_ranges:
        if ":" in (shifted_range := _shift_range(cells, removed_rows) or ""):
            worksheet.merge_cells(shifted_range)
    tables = list(worksheet.tables.values())
    for owner in (worksheet.auto_filter, *tables, *(table.autoFilter for table in tables)):
        if owner is not None and owner.ref:
            owner.ref = _shift_range(owner.ref, removed_rows) or owner.ref
