"""Track whether a study's scores reflect its decisions, and which dataset version they were computed from."""

import numpy as np

from deepcurl.data.decisions.examples import load_example_index
from deepcurl.data.decisions.history import DatasetHistory, get_modification_time
from deepcurl.errors import DeepCurlError
from deepcurl.paths import StudyPaths
from deepcurl.study.job_state import JobState
from deepcurl.utils.files import is_complete_file, read_json, write_json
from deepcurl.utils.parquet import read_arrays, read_metadata

PENDING_FILE_NAME = "pending_decisions.json"


def mark_decisions_pending(paths: StudyPaths, decisions: str | None) -> None:
    """Record that a run was given the file `decisions`, if any, and that the `decide` job has yet to read it."""
    if decisions:
        JobState(paths, "decide").record.unlink(missing_ok=True)  # so that any later run executes the job
        write_json(paths.state / PENDING_FILE_NAME, decisions)


def clear_pending_decisions(paths: StudyPaths) -> None:
    (paths.state / PENDING_FILE_NAME).unlink(missing_ok=True)


def validate_decisions_applied(paths: StudyPaths) -> None:
    """Raise DeepCurlError if a run stopped between receiving decisions and writing the scores that include them."""
    if (paths.state / PENDING_FILE_NAME).exists() or not _has_current_decisions(paths):
        raise DeepCurlError(
            f"the last run in {paths.directory} stopped before it applied its decisions: "
            "run the same command again to finish the run"
        )


def _has_current_decisions(paths: StudyPaths) -> bool:
    """Return whether `paths.scores` has the labels and actions in `paths.decided`."""
    if not is_complete_file(paths.decided):
        return True
    reviewed, scores = read_arrays(paths.decided), read_arrays(paths.scores, ["label", "decision"])
    if not np.array_equal(reviewed["action"], scores.get("decision", np.full(len(scores["label"]), None))):
        return False
    classes = read_metadata(paths.decided).get("classes") or read_json(paths.data.summary)["classes"]
    return bool([classes[index] for index in reviewed["label"].tolist()] == scores["label"].tolist())


def record_scored_version(paths: StudyPaths) -> None:
    """Add the prepared data to the study's dataset history. `scores.parquet` must have been computed from it."""
    DatasetHistory(paths).add_version(load_example_index(paths.data), get_modification_time(paths.scores))
