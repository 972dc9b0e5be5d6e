"""Read image lists that have no header, or no standard column name, such as `images/1.jpg 3`.

The cells that name existing images identify the delimiter and the path column.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from deepcurl.data.sources.directory_tree import IMAGE_SUFFIXES
from deepcurl.data.tables import columns, table_file
from deepcurl.data.tables.split_columns import find_split_columns
from deepcurl.data.tables.table_file import TableFile
from deepcurl.errors import DeepCurlError, wrap_parse_errors

WHITESPACE = " "
"""The `delimiter` of a list whose cells are separated by runs of whitespace. Its cells are not quoted."""
SAMPLE_SIZE = 100
"""The number of lines from which the delimiter and the path column are detected."""
LEADING_PATH = re.compile(
    rf"(?P<path>[^\"].*?{IMAGE_SUFFIXES.pattern.removesuffix('$')})\s+(?P<rest>.*)", re.IGNORECASE
)

Record = tuple[int, list[str]]
"""A line number and its cells."""
LineSplitter = Callable[[str], list[str]]
ImagePredicate = Callable[[str], bool]


def read_headerless_list(path: Path, predicates: Sequence[ImagePredicate]) -> tuple[TableFile, str] | None:
    """Return the list in `path` and the name of its path column, or None if it names no image.

    Each of `predicates` returns whether a cell names an image. They are tried in order, so pass the cheapest first.
    """
    with wrap_parse_errors(path, "a list"):
        if path.suffix.lower() in table_file.WORKBOOK_SUFFIXES:
            worksheets = [
                [(line_number, cells) for line_number, cells in enumerate(rows, 1) if any(cells)]
                for rows in table_file.read_worksheets(path).values()
            ]
            tables = (
                _build_table(path, None, records, [], is_image) for is_image in predicates for records in worksheets
            )
            return next(filter(None, tables), None)
        numbered_lines = enumerate(io.StringIO(table_file.read_text(path), newline=""), 1)
        lines = [(line_number, line.strip(" \r\n")) for line_number, line in numbered_lines if line.strip()]
        comments = [line.lstrip("# ") for _, line in lines if line.startswith("#")]
        lines = [(line_number, line) for line_number, line in lines if not line.startswith("#")]
        sample = [line for _, line in lines[:: len(lines) // SAMPLE_SIZE + 1]]
        for is_image in predicates:
            candidates = [
                (_find_path_column(list(map(split_line, sample)), is_image)[1], delimiter, split_line)
                for delimiter, split_line in _list_splitters()
            ]
            match_count, delimiter, split_line = max(candidates, key=lambda candidate: candidate[0])
            if match_count:
                records = [(line_number, cells) for line_number, line in lines if any(cells := split_line(line))]
                return _build_table(path, delimiter, records, list(map(split_line, comments)), is_image)
    return None


def _list_splitters() -> Iterator[tuple[str, LineSplitter]]:
    yield from ((delimiter, partial(_split_delimited, delimiter)) for delimiter in table_file.DELIMITERS)
    yield WHITESPACE, _split_after_path
    yield WHITESPACE, lambda line: _split_delimited(" ", line.replace("\t", " ").strip())
    yield WHITESPACE, lambda line: line.rsplit(maxsplit=1)


def _split_delimited(delimiter: str, line: str) -> list[str]:
    with suppress(csv.Error):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    return [line]


def _split_after_path(line: str) -> list[str]:
    """Split at whitespace, except in a leading path, which ends at its image suffix."""
    match = LEADING_PATH.fullmatch(line)
    return [match["path"], *match["rest"].split()] if match else line.split()


def _find_path_column(rows: Sequence[list[str]], is_image: ImagePredicate) -> tuple[int, int]:
    """Return the index of the column that names the most distinct images, and their count.

    Cells with an image suffix have priority, since a row number can equal the stem of an image.
    """
    cells = {(index, cell) for row in rows for index, cell in enumerate(row[:20]) if cell and is_image(cell)}
    suffixed_cells = {(index, cell) for index, cell in cells if IMAGE_SUFFIXES.search(cell)}
    counts = Counter(index for index, _ in sorted(suffixed_cells or cells))
    return counts.most_common(1)[0] if counts else (0, 0)


def _build_table(
    path: Path, delimiter: str | None, records: list[Record], comments: list[list[str]], is_image: ImagePredicate
) -> tuple[TableFile, str] | None:
    """Return the table and the name of its path column. The header is a preamble line or a comment, or is generated."""
    sample = [cells for _, cells in records[:: len(records) // SAMPLE_SIZE + 1]]
    path_index, match_count = _find_path_column(sample, is_image)
    if not match_count:
        return None

    def is_data_row(cells: list[str]) -> bool:
        return len(cells) > path_index and bool(IMAGE_SUFFIXES.search(cells[path_index]) or is_image(cells[path_index]))

    start = next(index for index, (_, cells) in enumerate(records) if is_data_row(cells))
    known_cells = {cell for cells in sample[1:] for cell in cells if cell}
    while start and len(records[start - 1][1]) > path_index and known_cells.intersection(records[start - 1][1][1:]):
        start -= 1  # a data row whose image is missing
    preamble, records = [cells for _, cells in records[:start]], records[start:]
    width_counts = Counter(len(cells) for _, cells in records)
    width = max(width_counts)
    headers = [*filter(_has_standard_column_name, comments), *preamble[-1:]]
    if delimiter == WHITESPACE and _has_multiword_labels(records, path_index, headers):
        width = path_index + 2
        records = [(number, [*cells[: width - 1], " ".join(cells[width - 1 :])]) for number, cells in records]
    header = next((cells for cells in reversed(headers) if _is_header(cells, width)), None)
    if width != width_counts.most_common(1)[0][0] and delimiter != WHITESPACE and not header:
        line_number = next(number for number, cells in records if len(cells) == width)
        raise DeepCurlError(f"{path}, line {line_number}: more cells than in the other rows; check the quotes")
    rows = [cells + [""] * (width - len(cells)) for _, cells in records]
    column_names = header or _generate_column_names(rows, path_index)
    line_numbers = [number for number, _ in records]
    table = TableFile(path, delimiter, column_names, line_numbers, rows, has_header=header is not None)
    return table, column_names[path_index]


def _is_header(cells: list[str], width: int) -> bool:
    """Return whether `cells` name all `width` columns but a row index. A title fills only its first cell."""
    return len(cells) == width and all(cells[1:])


def _has_standard_column_name(cells: list[str]) -> bool:
    has_path_column = bool(table_file.match_column_names(cells, columns.PATH_COLUMNS))
    return has_path_column or bool(columns.find_standard_label_columns(cells))


def _has_multiword_labels(records: list[Record], path_index: int, headers: list[list[str]]) -> bool:
    """Return whether the words after the path form one label, as in `1.jpg golden retriever`."""
    widths = {len(cells) for _, cells in records if len(cells) > path_index + 1}
    return len(widths) > 1 or bool(widths and headers and len(headers[-1]) == path_index + 2)


def _generate_column_names(rows: list[list[str]], path_index: int) -> list[str]:
    """Return `path`, `column_2` and so on. The first candidate column is `label` if it determines the later ones."""
    values = {f"column_{index + 1}": column for index, column in enumerate(zip(*rows, strict=True))}
    names = {f"column_{path_index + 1}": "path"}
    candidates = [name for name, column in values.items() if name not in names and any(column)]
    split_columns, _ = find_split_columns(candidates, values.__getitem__)
    candidates = [name for name in candidates if name not in split_columns]
    candidates = [name for name in candidates if len(set(values[name])) < len(rows)] or candidates
    if candidates:
        labels = values[candidates[0]]
        if all(len(set(zip(labels, values[name], strict=True))) == len(set(labels)) for name in candidates[1:]):
            names[candidates[0]] = "label"
    return [names.get(name, name) for name in values]
