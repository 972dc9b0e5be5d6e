"""Open the score tables of a results directory, and report its missing files in one line."""

from collections.abc import Iterator
from contextlib import contextmanager

from deepcurl.errors import DeepCurlError, format_error_line
from deepcurl.paths import StudyPaths
from deepcurl.study.results_directory import open_results_directory
from deepcurl.utils.parquet import read_metadata


def open_score_tables(results: object) -> StudyPaths:
    """Return the paths of a study that has the outputs of the `scores` rule. It need not have `prepared/`."""
    paths = open_results_directory(results)
    parent = StudyPaths(paths.directory.absolute().parent)
    if not paths.state.is_dir() and parent.state.is_dir() and parent.snapshot.name == paths.directory.name:
        raise DeepCurlError(f"{results} is a snapshot, not a finished study: read {paths.scores} with pandas")
    if not paths.scores.is_file():
        raise DeepCurlError(
            f"{results} is not a finished study: it has no scores.parquet; `deepcurl status` shows what remains"
        )
    for path in (paths.scores, paths.probabilities, paths.members):
        if not path.is_file():
            raise DeepCurlError(f"{results} is not a finished study: it has no {path.name}")
        read_metadata(path)  # rejects a truncated or foreign file
    return paths


@contextmanager
def wrap_missing_file_errors() -> Iterator[None]:
    """Convert FileNotFoundError from the block to a DeepCurlError that names the file."""
    try:
        yield
    except FileNotFoundError as error:
        cause = error.filename or format_error_line(error)
        raise DeepCurlError(f"a file of the study is missing, so run the study again: {cause}") from error
