"""The state directory of a study: each job's lock, status and record, and the number of the latest run.

A job record stores the job's key, which hashes its step's version and its settings, and the key of its inputs. The job
is stale when either differs from the current value.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from deepcurl.errors import DeepCurlError
from deepcurl.paths import StudyPaths
from deepcurl.utils.files import read_json, write_json
from deepcurl.utils.hashing import compute_hash

RUN_NUMBER_ENV = "DEEPCURL_RUN"
"""The environment variable in which jobs inherit the number of the run that started them."""

RUN_FILE_NAME = "run.json"


def read_state_file(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty one if the file is missing or corrupt."""
    with suppress(FileNotFoundError, DeepCurlError):
        return dict(read_json(path))
    return {}


def _read_run_number(paths: StudyPaths) -> int:
    return int(read_state_file(paths.state / RUN_FILE_NAME).get("number", 0))


def start_run(studies: list[StudyPaths]) -> int:
    """Store and return a new run number for `studies`. That stops the orphaned jobs of a run that was killed."""
    run_number = 1 + max(map(_read_run_number, studies), default=0)
    for paths in studies:
        write_json(paths.state / RUN_FILE_NAME, {"number": run_number})
    return run_number


def is_run_superseded(paths: StudyPaths) -> bool:
    """Return whether a later run has started than the one that started this process.

    A lower stored number does not count: a cluster node may have an outdated view of the file.
    """
    return RUN_NUMBER_ENV in os.environ and _read_run_number(paths) > int(os.environ[RUN_NUMBER_ENV])


def compute_inputs_key(paths: StudyPaths, job_names: Iterable[str]) -> str:
    """Return a hash of the current results of the jobs `job_names`.

    A job that recorded a `content` hash contributes only that, so a rerun with the same output invalidates nothing.
    """
    records = (JobState(paths, name).read_record() for name in job_names)
    return compute_hash([record.get("content") or [record.get("key"), record.get("inputs")] for record in records])


class JobState:
    """The state files of the job `name`."""

    def __init__(self, paths: StudyPaths, name: str) -> None:
        self.paths, self.name = paths, name
        self.lock = paths.state / f"{name}.lock"
        self.record = paths.state / f"{name}.json"
        self.status = paths.state / f"{name}.status"
        self.notices = paths.state / f"{name}.notices"
        self.log = paths.logs / f"{name}.log"

    def read_record(self) -> dict[str, Any]:
        """Return `key`, `inputs`, `seconds`, `peak_mb` and optionally `content`, or {} if the job did not finish."""
        return read_state_file(self.record)

    def is_stale(self, key: str, input_names: list[str]) -> bool:
        """Return whether the record is missing, or differs from `key` or from the results of the jobs `input_names`."""
        record = self.read_record()
        if record.get("key") != key:
            return True
        if "inputs" in record:
            return bool(record["inputs"] != compute_inputs_key(self.paths, input_names))
        # Format 1 recorded no inputs. Such a record is valid until one of its input jobs has run again.
        return any("inputs" in JobState(self.paths, name).read_record() for name in input_names)

    def read_status(self) -> dict[str, Any]:
        """Return `progress` in [0, 1] or `error`, and what else `JobReporter` wrote. A queued job has neither."""
        return read_state_file(self.status)

    def write_status(self, status: dict[str, Any]) -> None:
        """Rewrite the file in place. A rename would give a reader on another NFS client a stale file handle."""
        self.status.write_text(json.dumps(status))

    def add_notice(self, line: str) -> None:
        """Store `line` for the controller to display, since users do not read job logs."""
        with self.notices.open("a", encoding="utf-8") as file:
            file.write(f"{line}\n")

    def read_notices(self) -> list[str]:
        return self.notices.read_text(encoding="utf-8").splitlines() if self.notices.exists() else []

    def clear_status(self) -> None:
        """Delete the status and the notices."""
        self.status.unlink(missing_ok=True)
        self.notices.unlink(missing_ok=True)
