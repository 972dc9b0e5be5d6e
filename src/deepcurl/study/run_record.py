"""The record of a study's latest run: all of the study's jobs, which of them it scheduled, and how it ended."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deepcurl.config.serialization import from_json_value, to_json_value
from deepcurl.errors import DeepCurlError
from deepcurl.paths import StudyPaths
from deepcurl.utils.files import read_json, write_json

Outcome = Literal["finished", "failed", "interrupted"]


@dataclass(frozen=True)
class JobEntry:
    name: tuple[str, ...]
    model_count: int  # the members or student runs that the job trains; 1 for any other job
    disposition: Literal["scheduled", "current", "not_requested"]


@dataclass(frozen=True)
class RunRecord:
    heartbeat_id: str  # the controller's
    start_time: float
    jobs: list[JobEntry]
    outcome: Outcome | None = None  # None until the controller ends, and so also if it is killed
    end_time: float | None = None
    error: str | None = None


def get_run_record_path(paths: StudyPaths) -> Path:
    return paths.state / "monitoring" / "run.json"


def write_run_record(paths: StudyPaths, record: RunRecord) -> None:
    write_json(get_run_record_path(paths), to_json_value(record))


def read_run_record(paths: StudyPaths) -> RunRecord | None:
    """Return None if no run has written a record. Raise DeepCurlError if the file is corrupt."""
    if not (path := get_run_record_path(paths)).exists():
        return None
    try:
        record: RunRecord = from_json_value(RunRecord, read_json(path))
    except TypeError, KeyError, AttributeError:
        raise DeepCurlError(f"{path.resolve()} is corrupt or of a newer DeepCurl: delete it, or run again") from None
    return record
