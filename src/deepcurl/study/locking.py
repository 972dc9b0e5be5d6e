"""Lock study directories for one run, after checking that the run would overwrite none of the user's files."""

from contextlib import ExitStack
from pathlib import Path

from deepcurl.errors import DeepCurlError
from deepcurl.paths import SIGNATURE, StudyPaths
from deepcurl.study.job_state import start_run
from deepcurl.utils.files import has_signature, is_truncated_before_signature, lock_file, wrap_disk_full_errors
lazy from deepcurl.utils.parquet import has_metadata


def acquire_study_locks(studies: list[StudyPaths], locks: ExitStack) -> int:
    """Lock each of `studies` until `locks` is closed, and return the number of the new run.

    Raise DeepCurlError if another run holds a lock, or if an output path exists that DeepCurl did not write.
    """
    for paths in studies:
        validate_study_directory(paths)
        try:
            locks.enter_context(lock_file(paths.state / "run.lock", wait=False))
        except BlockingIOError:
            raise DeepCurlError(f"another run is using {paths.directory.resolve()}: wait for it to finish") from None
    with wrap_disk_full_errors(studies[0].directory if studies else Path()):
        return start_run(studies)


def validate_study_directory(paths: StudyPaths) -> None:
    """Raise DeepCurlError if a run would overwrite a file or directory that DeepCurl did not write."""
    if paths.directory.exists() and not paths.directory.is_dir():
        raise DeepCurlError(f"{paths.directory.resolve()} is a file, not a directory for results")
    for path in paths.list_top_level_paths():
        if path.exists() and not _is_study_output(path, paths):
            raise DeepCurlError(
                f"DeepCurl did not write {path.resolve()} and will not replace it: move it, or use another directory"
            )


def _is_study_output(path: Path, paths: StudyPaths) -> bool:
    """Return whether DeepCurl wrote `path`: a file with its signature, or a directory beside the state directory."""
    if path.is_dir() or not path.suffix:
        return path.is_dir() and paths.state.is_dir()
    is_signed = has_metadata(path) if path.suffix == ".parquet" else has_signature(path, SIGNATURE)
    return is_signed or (paths.state.is_dir() and is_truncated_before_signature(path))
