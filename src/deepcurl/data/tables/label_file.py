"""Read a table of ids and labels, such as the `labels.csv` that the prediction page saves."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deepcurl.data.tables.columns import LABEL_COLUMNS, PATH_COLUMNS
from deepcurl.data.tables.formula_guard import remove_formula_guard
from deepcurl.data.tables.labels import compute_label_key
from deepcurl.data.tables.matching import match_column
from deepcurl.data.tables.table_file import read_table_file

ID_NAMES, LABEL_NAMES = ("id", *PATH_COLUMNS), ("label", *LABEL_COLUMNS)


def read_label_file(path: Path, ids: Sequence[Any]) -> dict[int, str]:
    """Return the label cell of each row of `path` that has one, by the index of its id in `ids`.

    Raise DeepCurlError, with the line number, for an unknown id and for an id with two different labels.
    """
    table = read_table_file(path, {"id": ID_NAMES, "label": LABEL_NAMES})
    id_column, label_column = table.find_column(ID_NAMES), table.find_column(LABEL_NAMES)
    assert id_column and label_column
    cells = list(map(remove_formula_guard, table.get_column(label_column)))
    rows = [row for row, cell in enumerate(cells) if compute_label_key(cell)]
    first_rows: dict[int, int] = {}
    for row, index in zip(rows, match_column(table, id_column, rows, ids, "id").tolist(), strict=True):
        first_row = first_rows.setdefault(index, row)
        if compute_label_key(cells[row]) != compute_label_key(cells[first_row]):
            problem = f"{ids[index]!r} has the label {cells[row]!r}, but {cells[first_row]!r}"
            raise table.build_row_error(row, f"{problem} on {table.describe_row(first_row)}")
    return {index: cells[row] for index, row in first_rows.items()}
