"""Open studies of format 1 without retraining their members.

Format 1 stored no source index and no preprocessing record, and had another default learning rate for timm models.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from deepcurl.config.schema import DatasetSettings, Recipe, Study
from deepcurl.config.serialization import to_cache_key_value
from deepcurl.data.dataset import PreparedDataset, load_prepared_dataset
from deepcurl.data.source_index import SourceIndex
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.directory_tree import IMAGE_SUFFIXES, STUDY_ENTRY_NAMES
from deepcurl.data.sources.discovery import find_source_files
from deepcurl.data.sources.fingerprints import hash_file_stats
from deepcurl.data.sources.loading import open_source, read_source_files
from deepcurl.data.sources.named_splits import LEGACY_ROWS
from deepcurl.errors import DeepCurlError
from deepcurl.paths import STATE_DIRECTORY_NAME, PreparedPaths, StudyPaths
from deepcurl.study.job_state import JobState
from deepcurl.study.preprocessing import read_preprocessing_record
from deepcurl.utils.hashing import compute_hash
lazy from deepcurl.data.export.source_changes import describe_row_changes

V1_TIMM_LEARNING_RATE = 0.4
"""The default of format 1 for a timm model that is trained with SGD and the `thesis` recipe."""


def is_v1_study(paths: StudyPaths) -> bool:
    """Return whether the study was created in format 1, even if later releases have run it since."""
    record = read_preprocessing_record(paths)
    return bool(record and record.began_in_format_1)


def rebuild_source_index(paths: PreparedPaths, location: str) -> SourceIndex:
    """Return the index of the source at `location`, if it still has the prepared ids and labels.

    Otherwise return an index of the prepared rows alone.
    """
    data = load_prepared_dataset(paths)
    ids, labels = data.ids.tolist(), data.get_class_names(data.clean_labels).tolist()
    for read_source in (
        lambda: open_source(location, "data", split=LEGACY_ROWS),
        lambda: read_source_files(find_source_files(location, split=LEGACY_ROWS)),
    ):
        with suppress(DeepCurlError):
            index = SourceIndex.from_source(read_source())
            label_by_id = dict(zip(index.ids, index.labels, strict=True))
            if list(map(label_by_id.get, ids)) == labels:
                return index
    return SourceIndex(ids, labels, [None] * len(ids), sorted(set(labels)), ordered=False)


def describe_scored_row_changes(source: DatasetSource, data: PreparedDataset) -> list[str]:
    """Return how the rows of `data` differ in `source`. Without an index, an unscored row cannot be called new."""
    index = SourceIndex(data.ids.tolist(), data.get_class_names(data.clean_labels).tolist(), [], [], True)
    return [change for change in describe_row_changes(source, index) if not change.endswith("is new")]


def is_prepared_data_current(paths: StudyPaths, settings: DatasetSettings) -> bool:
    """Return whether the stored key of the `prepare` job is the key that format 1 gives `settings` and their files."""
    key = JobState(paths, "prepare").read_record().get("key")
    if not key or paths.preprocessing.exists():
        return False
    with suppress(OSError, DeepCurlError):
        return any(
            compute_hash(1, {"source": to_cache_key_value(settings)}, [fingerprint]) == key
            for fingerprint in _iterate_fingerprints(settings.data)
        )
    return False


def _iterate_fingerprints(location: str) -> Iterator[str]:
    """Yield each fingerprint that format 1 may have computed for the source at `location`."""
    if location in BUILT_IN_DATASETS:
        yield location
        return
    if (root := Path(location).expanduser()).is_dir():
        study_entries = STUDY_ENTRY_NAMES if (root / STATE_DIRECTORY_NAME).exists() else set()
        names = _iterate_visible_files(root, "", {root.resolve()})
        source_names = sorted(name for name in names if name.partition("/")[0] not in study_entries)
        yield hash_file_stats(root, filter(IMAGE_SUFFIXES.search, source_names))
    files = find_source_files(location, split=LEGACY_ROWS)
    yield hash_file_stats(files.root, [*files.file_names, *(files.manifest.paths if files.manifest else [])])


def _iterate_visible_files(directory: Path, prefix: str, ancestors: set[Path]) -> Iterator[str]:
    """Yield `prefix` plus the relative path of each file, skipping hidden entries, studies and symlink cycles."""
    with os.scandir(directory) as scan:
        entries = [entry for entry in scan if not entry.name.startswith(".")]
    for entry in entries:
        if not entry.is_dir():
            yield prefix + entry.name
            continue
        subdirectory = Path(entry.path).resolve()
        if subdirectory not in ancestors and not (subdirectory / STATE_DIRECTORY_NAME).exists():
            yield from _iterate_visible_files(subdirectory, f"{prefix}{entry.name}/", ancestors | {subdirectory})


def restore_v1_learning_rates(study: Study, raw_config: dict[str, Any]) -> Study:
    """Return `study` with `V1_TIMM_LEARNING_RATE` wherever it applies and the study's `raw_config` sets no `lr`."""

    def restore_rate[Settings: Recipe](settings: Settings, section: str, name: str) -> Settings:
        explicit_keys = next(entry for key, entry in raw_config[section].items() if str(key) == name)
        is_trained_timm_model = settings.timm_name and not settings.frozen
        has_thesis_recipe = (settings.optimizer, settings.recipe) == ("sgd", "thesis")
        if is_trained_timm_model and has_thesis_recipe and "lr" not in explicit_keys:
            return replace(settings, lr=V1_TIMM_LEARNING_RATE)
        return settings

    ensembles = {name: restore_rate(ensemble, "ensembles", name) for name, ensemble in study.ensembles.items()}
    curricula = {
        name: replace(curriculum, cells=[restore_rate(cell, "curricula", name) for cell in curriculum.cells])
        for name, curriculum in study.curricula.items()
    }
    return replace(study, ensembles=ensembles, curricula=curricula)
