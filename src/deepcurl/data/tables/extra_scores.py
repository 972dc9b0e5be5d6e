"""Read the user's `extra_scores` file: an `id` column, and one column for each score."""

from pathlib import Path

import numpy as np

from deepcurl.data.source_index import SourceIndex
from deepcurl.data.tables.matching import match_column
from deepcurl.data.tables.table_file import MISSING_VALUES, read_table_file
from deepcurl.errors import DeepCurlError


def read_extra_scores(path: Path, index: SourceIndex) -> dict[str, np.ndarray]:
    """Return each score column as (N,) float64 over the rows of `index`, NaN where missing. Skip free-text columns."""
    table = read_table_file(path, {"id": ["id"]})
    id_column = table.find_column(["id"])
    assert id_column
    score_names = [name for name in table.list_other_columns(id_column) if not _is_free_text(table.get_column(name))]
    if not score_names:
        raise DeepCurlError(f"{path} has no column of scores besides 'id'")
    source_rows = match_column(table, id_column, range(len(table.rows)), index.ids, "id")
    table.validate_unique(id_column, source_rows.tolist())
    scores = {name: np.full(len(index.ids), np.nan) for name in score_names}
    for name, values in scores.items():
        values[source_rows] = table.parse_numbers(name)
    return scores


def _is_free_text(cells: list[str]) -> bool:
    values = [cell for cell in cells if cell.lower() not in MISSING_VALUES]
    return bool(values) and not any(value.lstrip("+-−.,(")[:1].isdigit() for value in values)
