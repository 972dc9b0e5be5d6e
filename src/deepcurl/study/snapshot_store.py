"""The files of `RESULTS/snapshot/`. Each has the metadata entry `snapshot`, which no final table has."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deepcurl.errors import DeepCurlError, format_error_line
from deepcurl.paths import StudyPaths
from deepcurl.utils.files import is_truncated_before_signature, lock_file, wrap_disk_full_errors
from deepcurl.utils.parquet import has_metadata, read_metadata

SNAPSHOT_KEY = "snapshot"


class SnapshotPaths:
    """The files of a study's snapshot."""

    def __init__(self, study: StudyPaths) -> None:
        self.directory = directory = study.snapshot
        self.lock = directory / ".lock"
        self.scores = directory / "scores.parquet"
        self.member_counts = directory / "member_counts.parquet"
        self.members = directory / "members.parquet"
        self.reliability = directory / "reliability.parquet"
        self.tables = [self.scores, self.member_counts, self.members, self.reliability]


def is_snapshot_table(path: Path) -> bool:
    return has_metadata(path) and SNAPSHOT_KEY in read_metadata(path)


def reject_snapshot(scores_path: Path) -> None:
    """Raise DeepCurlError if `scores_path` is a snapshot's table, wherever it was copied to."""
    if is_snapshot_table(scores_path):
        raise DeepCurlError(
            f"{scores_path} is a snapshot, not a study's final table: name the study's own results directory"
        )


def validate_snapshot_directory(paths: SnapshotPaths) -> None:
    """Raise DeepCurlError if a snapshot would replace anything but an earlier snapshot."""
    if paths.directory.exists() and not paths.directory.is_dir():
        raise DeepCurlError(f"{paths.directory} is a file, not a directory for the snapshot: move it")
    for path in paths.tables:
        if path.exists() and not (path.is_file() and (is_snapshot_table(path) or is_truncated_before_signature(path))):
            raise DeepCurlError(f"{path} is not part of a snapshot, and will not be replaced: move it")


@contextmanager
def lock_snapshot_directory(paths: SnapshotPaths) -> Iterator[None]:
    """Create and lock the directory, so that concurrent snapshots write one after the other. No run takes this lock."""
    try:
        with wrap_disk_full_errors(paths.directory), lock_file(paths.lock):
            yield
    except OSError as error:
        raise DeepCurlError(f"cannot write to {paths.directory}: {format_error_line(error)}") from error
