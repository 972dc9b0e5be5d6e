"""Locate and reopen the source that a study was scored on, and verify that it has not changed since."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from deepcurl.config.schema import EMBEDDINGS, DatasetSettings
from deepcurl.config.serialization import from_json_value
from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.data.export.plan import ExportPlan
from deepcurl.data.export.source_changes import describe_content_changes, describe_row_changes
from deepcurl.data.source_index import SourceIndex
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS, IN_MEMORY
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.description import format_truncated_list
from deepcurl.data.sources.directory_layout import LABELS_FROM_DIRECTORIES
from deepcurl.data.sources.discovery import find_source_files
from deepcurl.data.sources.label_overrides import apply_label_file
from deepcurl.data.sources.loading import normalize_source_labels, open_source, read_source_files, resolve_source_path
from deepcurl.data.sources.named_splits import RowSplits
from deepcurl.errors import DeepCurlError, prefix_errors
from deepcurl.paths import StudyPaths
from deepcurl.study.migrations import v1
from deepcurl.study.preprocessing import read_preprocessing_record, resolve_split
from deepcurl.utils import hardware
from deepcurl.utils.files import is_complete_file, read_json, write_json
from deepcurl.utils.parquet import read_metadata
lazy from deepcurl.data.export.dataframes import list_frame_paths, store_frame

LOCATION_KEYS = ("data", "labels_from", "label_column")
WORKING_DIRECTORY_KEY = "working_folder"  # stored in `paths.origin`
FRAME_FILE_NAME = "frame.parquet"


def record_source_location(
    paths: StudyPaths, data: Any = None, labels_from: Any = None, label_column: Any = None, frame: Any = None
) -> None:
    """Record where in-memory data came from: the path `data` with its label options, or the DataFrame `frame`."""
    if frame is None:
        (paths.state / FRAME_FILE_NAME).unlink(missing_ok=True)
    else:
        store_frame(frame, paths.state / FRAME_FILE_NAME)
    values = _make_path_absolute(data) or IN_MEMORY, _make_path_absolute(labels_from), label_column
    write_json(paths.origin, dict(zip(LOCATION_KEYS, values, strict=True)) | {WORKING_DIRECTORY_KEY: str(Path.cwd())})


def _make_path_absolute(value: Any) -> Any:
    """Return `value` as an absolute path, unless it is None or a reserved name."""
    if value in (None, LABELS_FROM_DIRECTORIES, *BUILT_IN_DATASETS):
        return value
    return str(Path(value).expanduser().absolute())


def open_scored_source(paths: StudyPaths) -> tuple[str, ExportPlan]:
    """Return the location of the study's source, and an export plan for its current content with no rows yet.

    The location is a path, the name `digits`, or `IN_MEMORY`. Raise DeepCurlError if the source cannot be read.
    """
    settings = read_metadata(paths.scores)["settings"]
    options = {name: settings.get(name) for name in LOCATION_KEYS}
    if options["data"] == IN_MEMORY and is_complete_file(paths.origin):
        options = read_json(paths.origin)
    location, labels_from = options["data"], options["labels_from"]
    split = resolve_split(paths, settings.get("split"))
    working_directories = [Path(options[WORKING_DIRECTORY_KEY])] if WORKING_DIRECTORY_KEY in options else []

    source_files = source_path = frame_path = None
    if location == IN_MEMORY:
        source, source_path = _rebuild_in_memory_source(paths, working_directories)
        if (paths.state / FRAME_FILE_NAME).exists():
            frame_path = paths.state / FRAME_FILE_NAME
    elif location == "digits":
        source = open_source(location, "data")
    else:
        base_directory = _find_base_directory(paths, location, working_directories)
        source_path = base_directory / Path(resolve_source_path(location, "data")).expanduser()
        location = str(source_path)
        if labels_from not in (None, LABELS_FROM_DIRECTORIES):
            labels_from = str(base_directory / Path(labels_from).expanduser())
        with prefix_errors(f"an export needs the data that {paths.directory} was scored on"):
            source_files = find_source_files(location, "data", labels_from, options["label_column"], split)
            source = read_source_files(source_files)
    scored_source = normalize_source_labels(apply_label_file(source, source_files.label_file if source_files else None))
    plan = ExportPlan(source_files, scored_source, source.labels, {}, source_path, frame_path)
    return location, plan


def _find_base_directory(paths: StudyPaths, pattern: str, working_directories: list[Path]) -> Path:
    """Return the directory that the path or glob `pattern` was relative to. The default is the current directory.

    After `working_directories`, the parents of the study are tried, since a workflow writes its results below the
    directory in which it runs.
    """
    is_relative_glob = "*" in pattern and pattern[0] not in "/~"

    def has_match(directory: Path) -> bool:
        with suppress(OSError, ValueError):
            return (directory / pattern).exists() or (is_relative_glob and any(directory.glob(pattern)))
        return False

    candidates = [*working_directories, *paths.directory.absolute().parents]
    return next(filter(has_match, candidates), Path.cwd())


def _rebuild_in_memory_source(paths: StudyPaths, working_directories: list[Path]) -> tuple[DatasetSource, Path | None]:
    """Return a source for data that was passed in memory, rebuilt from the prepared files.

    For a DataFrame, whose ids are image paths, also return the directory that those are relative to.
    """
    index = SourceIndex.read_parquet(paths.data.index) if paths.data.index.exists() else None
    data = load_prepared_dataset(paths.data)
    ids = data.ids.tolist()
    if index:
        source = DatasetSource(index.ids, index.labels, None, "", index.groups, index.classes)
    else:
        labels = data.get_class_names(data.clean_labels).tolist()
        source = DatasetSource(ids, labels, None, "", class_names=data.summary["classes"])
    if index and index.splits:
        split_by_id = dict(zip(index.ids, index.splits, strict=True))
        scored_splits = list(dict.fromkeys(split_by_id[example_id] for example_id in ids))
        source = replace(source, splits=RowSplits.from_names(index.splits, "the data"), selected_splits=scored_splits)

    if isinstance(ids[0], str):
        base_directory, image_paths = _find_base_directory(paths, ids[0], working_directories), list_frame_paths(source)
        source = replace(
            source, image_loader=lambda rows: (base_directory / Path(image_paths[row]).expanduser() for row in rows)
        )
        return source, base_directory
    embeddings_path = paths.data.get_array_path(EMBEDDINGS)
    if not data.summary["size"] and embeddings_path.exists() and len(ids) == len(source.ids):
        source = replace(source, arrays={EMBEDDINGS: np.load(embeddings_path, "r")})
    return source, None


def find_scored_rows(paths: StudyPaths, location: str, source: DatasetSource) -> np.ndarray:
    """Return the row in `source` of each scored example. The arguments come from `open_scored_source`.

    Raise DeepCurlError if the rows or the content of `source` have changed since it was scored.
    """
    data, record = load_prepared_dataset(paths.data), read_preprocessing_record(paths)
    if paths.data.index.exists():
        changes = list(describe_row_changes(source, SourceIndex.read_parquet(paths.data.index)))
    else:
        changes = v1.describe_scored_row_changes(source, data)
    row_by_id = {example_id: row for row, example_id in enumerate(source.ids)}
    rows = np.array([row_by_id.get(example_id, -1) for example_id in data.ids.tolist()])

    settings = read_metadata(paths.scores)["settings"]
    dataset_settings = {name: settings[name] for name in DatasetSettings.__dataclass_fields__ if name in settings}
    if not changes and not v1.is_prepared_data_current(paths, from_json_value(DatasetSettings, dataset_settings)):
        crop = bool(record and record.framing.crop)
        changes = list(describe_content_changes(source, rows, paths.data, crop, hardware.count_cores()))
    if changes:
        name = "the data" if location == IN_MEMORY else location
        raise DeepCurlError(
            f"{name} has changed since it was scored ({format_truncated_list(changes)}): score it again, then export"
        )
    return rows
