"""Migrate the decisions of a study that has no dataset history, and no fingerprints or times in its store."""

from pathlib import Path

from deepcurl.data.decisions.examples import (
    CONTENT_HASH_LENGTH,
    DatasetKey,
    ExampleIndex,
    ExampleReference,
    Fingerprint,
)
from deepcurl.data.decisions.history import DatasetHistory, get_modification_time
from deepcurl.data.decisions.line_log import LEGACY_FILE, LineLog
from deepcurl.data.decisions.records import Decision
from deepcurl.data.decisions.store import DecisionStore
from deepcurl.paths import StudyPaths
from deepcurl.study.decision_status import record_scored_version
from deepcurl.utils.files import is_complete_file, read_json
from deepcurl.utils.parquet import Row, read_metadata, read_rows

UNKNOWN_HASH = "0" * 8


def start_dataset_history(paths: StudyPaths) -> None:
    """Before the data is prepared again, record the scored version of a study that was written without a history."""
    if DatasetHistory(paths).versions or not all(map(is_complete_file, [paths.scores, *paths.data.files])):
        return
    summary = read_json(paths.data.summary)
    has_arrays = all(is_complete_file(paths.data.get_array_path(name)) for name in summary.get("arrays", {}))
    if has_arrays and read_metadata(paths.scores)["data_hash"] == summary["hash"]:
        record_scored_version(paths)


def is_legacy_store(path: Path) -> bool:
    """Return whether the `decisions.parquet` at `path` has decisions in the format without fingerprints."""
    return path.exists() and "new_classes" not in read_metadata(path) and bool(read_rows(path))


def load_legacy_store(store: DecisionStore, history: DatasetHistory, line_log: LineLog) -> None:
    """Add the decisions of a legacy `decisions.parquet` to `store`, dated by the file's modification time.

    `line_log` is reset to the lines that they came from, so that reading the same CSV again adds no new decisions.
    """
    path = store.paths.decisions
    metadata, rows, decided_at = read_metadata(path), read_rows(path), get_modification_time(path)
    key = DatasetKey(metadata["size"], metadata["examples"][:8], UNKNOWN_HASH, UNKNOWN_HASH)
    examples = _find_examples(key, store.examples, history)
    decisions = [Decision(_get_reference(row, examples, key), row["action"], row["label"], decided_at) for row in rows]
    for decision in decisions:
        store.add_decision(decision)
    line_keys = [(row["typed_id"], row["action"], row["label"] or "") for row in rows]
    line_log.lines_by_file = {LEGACY_FILE: dict(zip(line_keys, decisions, strict=True))}


def _find_examples(key: DatasetKey, current: ExampleIndex, history: DatasetHistory) -> ExampleIndex | None:
    """Return the last scored version that has the image size and layout hash of `key`, else `current` if it does."""
    for version in reversed(history.versions):
        if version.key[:2] == key[:2]:
            return history.load_examples(version.key)
    return current if current.key[:2] == key[:2] else None


def _get_reference(row: Row, examples: ExampleIndex | None, key: DatasetKey) -> ExampleReference:
    """Return the example of a legacy `row`. `examples` is the version that the file was written for, if known."""
    has_content = not row["content"].startswith("row ")  # probabilities alone had their row number as content
    content_hash = row["content"][:CONTENT_HASH_LENGTH] if has_content else "0" * CONTENT_HASH_LENGTH
    if examples and (index := examples.rows_by_id.get(row["id"])) is not None:
        reference = examples.get_reference(index)
        if reference.fingerprint.content_hash == content_hash or not has_content:
            return reference
    # The example was already missing, so its id may now belong to another one: an unknown layout rules out the id.
    dataset = key._replace(layout_hash=UNKNOWN_HASH) if examples else key
    return ExampleReference(row["id"], row["source_label"], Fingerprint(content_hash, 0, 1, 1, dataset))
