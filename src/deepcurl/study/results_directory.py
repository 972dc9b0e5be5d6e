"""Open a results directory that a user names, and store the settings of its latest run."""

import os
from pathlib import Path

from deepcurl.config.schema import Study
from deepcurl.config.serialization import from_json_value, to_json_value
from deepcurl.errors import DeepCurlError
from deepcurl.paths import STATE_DIRECTORY_NAME, StudyPaths
from deepcurl.utils.files import read_json, write_json
lazy from deepcurl.study.decision_status import validate_decisions_applied
lazy from deepcurl.study.snapshot_store import reject_snapshot
lazy from deepcurl.utils.parquet import read_arrays, read_metadata


def open_results_directory(results: object) -> StudyPaths:
    """Return the paths of the study in `results`, finished or not. Raise DeepCurlError if it holds no study."""
    if not isinstance(results, str | os.PathLike):
        raise DeepCurlError(f"`results` must be the path of a study's directory, not a {type(results).__name__}")
    paths = StudyPaths(Path(results).expanduser())
    if not paths.state.is_dir():
        reject_snapshot(paths.scores)
    if paths.state.is_dir() or paths.scores.is_file():
        return paths
    if not paths.directory.is_dir():
        cause = "it is a file" if paths.directory.exists() else "it does not exist"
    elif studies := sorted(path.parent for path in paths.directory.glob(f"*/{STATE_DIRECTORY_NAME}")):
        cause = f"name one of its studies, such as {studies[0]}"
    else:
        cause = "DeepCurl has written nothing there"
    raise DeepCurlError(f"{results} is not a results directory: {cause}")


def open_scored_study(results: object) -> StudyPaths:
    """Like `open_results_directory`, but the study must have scores that match its prepared data and its decisions."""
    paths = open_results_directory(results)
    for path in (paths.scores, *paths.data.files):
        if not path.is_file():
            raise DeepCurlError(f"{results} is not a finished study: it has no {path.relative_to(paths.directory)}")
    reject_snapshot(paths.scores)
    scored_ids, prepared_ids = (
        [values.tolist() for values in read_arrays(path, ["id"]).values()]
        for path in (paths.scores, paths.data.examples)
    )
    has_same_hash = read_metadata(paths.scores).get("data_hash") == read_json(paths.data.summary)["hash"]
    if not has_same_hash or scored_ids != prepared_ids:
        raise DeepCurlError(f"the last run in {results} did not reach its scores: run it again")
    validate_decisions_applied(paths)
    return paths


def write_study_settings(paths: StudyPaths, settings: Study) -> None:
    write_json(paths.settings, to_json_value(settings))


def read_study_settings(paths: StudyPaths) -> Study | None:
    """Return the resolved settings of the study's latest run, or None if that run stored none."""
    return from_json_value(Study, read_json(paths.settings)) if paths.settings.exists() else None
