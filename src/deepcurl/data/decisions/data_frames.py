"""Pass a DataFrame of decisions to the `decide` step as a temporary file."""

from contextlib import AbstractContextManager
from pathlib import Path

from deepcurl.data.decisions.file_format import COLUMN_NAMES, REQUIRED_COLUMNS
from deepcurl.data.tables.data_frames import get_temporary_file_name, provide_table_path

TEMPORARY_FILE_NAME = get_temporary_file_name("decisions")


def get_file_identity(path: Path) -> str:
    """Return the name under which a study logs the lines of `path`. All DataFrames count as one file."""
    return path.name if path.name == TEMPORARY_FILE_NAME else str(path.resolve())


def provide_decisions_path(decisions: object) -> AbstractContextManager[str | None]:
    """Return a context that yields the path of `decisions`: a path, a DataFrame or None."""
    column_names = [name for spellings in COLUMN_NAMES.values() for name in spellings]
    return provide_table_path(decisions, "decisions", REQUIRED_COLUMNS, column_names)
