"""Store which environments computed a job's expensive results, by the results' keys.

Unlike a job record, an entry is not replaced when its job runs again and reuses the result.
"""

from pathlib import Path
from typing import Any

from deepcurl.paths import StudyPaths
from deepcurl.study.job_state import read_state_file
from deepcurl.utils.files import write_json


def _get_path(paths: StudyPaths, job_name: tuple[str, ...]) -> Path:
    return paths.state / "training" / f"{'-'.join(job_name)}.json"


def read_training_records(paths: StudyPaths, job_name: tuple[str, ...]) -> dict[str, Any]:
    """Return the job's entries by result key, or {} if an earlier release computed its results."""
    return read_state_file(_get_path(paths, job_name))


def add_training_records(paths: StudyPaths, job_name: tuple[str, ...], entries: dict[str, Any]) -> None:
    """Store `entries` by result key, beside the job's others. The caller holds the job's lock."""
    if entries:
        write_json(_get_path(paths, job_name), read_training_records(paths, job_name) | entries)
