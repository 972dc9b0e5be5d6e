"""Pass a DataFrame to a step that reads a table file, and may run in another process, as a temporary file."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

lazy import pandas as pd

from deepcurl.data.tables.table_file import RequiredColumns, match_column_names
from deepcurl.errors import DeepCurlError

FIRST_DATA_LINE = 2


def get_temporary_file_name(parameter: str) -> str:
    return f"deepcurl-{parameter}-data-frame.csv"


@contextmanager
def provide_table_path(
    table: object, parameter: str, required_columns: RequiredColumns, column_names: Sequence[str] = ()
) -> Iterator[str | None]:
    """Yield the path of `table`, the value of `parameter`: a path, a DataFrame or None.

    Of a DataFrame, only `required_columns` and `column_names` are written. Errors about it name its row position.
    """
    if table is None or isinstance(table, str | os.PathLike):
        yield None if table is None else os.fspath(table)
        return
    if not isinstance(table, pd.DataFrame):
        raise DeepCurlError(f"`{parameter}` must be a path or a pandas DataFrame, not {type(table).__name__}")
    frame = table if match_column_names(list(table.columns), ["id"]) else table.reset_index()
    for name, spellings in required_columns.items():
        if not match_column_names(list(frame.columns), spellings):
            raise DeepCurlError(f"the `{parameter}` DataFrame needs a column {name!r}; it has {list(table.columns)}")
    known_names = [*column_names, *(name for spellings in required_columns.values() for name in spellings)]
    frame = frame[list(dict.fromkeys(match_column_names(list(frame.columns), known_names)))]
    with tempfile.TemporaryDirectory(prefix="deepcurl-") as directory:
        frame.to_csv(path := Path(directory, get_temporary_file_name(parameter)), index=False, encoding="utf-8-sig")
        try:
            yield str(path)
        except DeepCurlError as error:
            if str(path) in str(error):
                message = str(error).replace(str(path), f"the `{parameter}` DataFrame")
                error.args = (re.sub(r"\bline (\d+)", lambda match: f"row {int(match[1]) - FIRST_DATA_LINE}", message),)
            raise
