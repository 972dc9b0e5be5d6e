"""Merge a decisions file into the study's store, and apply the store to the prepared rows."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from deepcurl.config.schema import ReadOptions
from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.data.decisions import DROP
from deepcurl.data.decisions.history import DatasetHistory, get_modification_time
from deepcurl.data.decisions.line_log import LineLog
from deepcurl.data.decisions.reader import DecisionFileReader, ReaderOptions
from deepcurl.data.decisions.store import DecisionStore
from deepcurl.errors import DeepCurlError
from deepcurl.paths import StudyPaths
from deepcurl.study.decision_status import clear_pending_decisions
from deepcurl.study.migrations.decisions import is_legacy_store, load_legacy_store
from deepcurl.study.reviewed_dataset import extend_classes
from deepcurl.utils.hashing import compute_hash
from deepcurl.utils.parquet import write_table


def update_decisions(
    paths: StudyPaths, decisions_file: str | None, allow_new_classes: bool, source: ReadOptions
) -> str:
    """Merge `decisions_file`, if any, into `paths.decisions`, and write the resulting labels to `paths.decided`.

    Return a hash of the stored decisions, so that a file that was only saved again invalidates no other job. Raise
    DeepCurlError if the file is invalid; nothing is then changed, and the earlier results stay valid.
    """
    try:
        key = _merge_and_apply_decisions(paths, decisions_file, allow_new_classes, source)
    except DeepCurlError:  # not `finally`: after an interruption, the decisions are still pending
        clear_pending_decisions(paths)
        raise
    clear_pending_decisions(paths)
    return key


def _merge_and_apply_decisions(
    paths: StudyPaths, decisions_file: str | None, allow_new_classes: bool, source: ReadOptions
) -> str:
    data, history = load_prepared_dataset(paths.data), DatasetHistory(paths)
    store = DecisionStore(paths, data.summary["classes"], history)
    line_log = LineLog(paths.state / "decision_lines.parquet")
    if is_legacy_store(paths.decisions):
        load_legacy_store(store, history, line_log)
    else:
        store.load_decisions()
    if not store.get_decisions():  # deleting `decisions.parquet` also resets the log
        line_log.lines_by_file = {}

    file_notices: list[str] = []
    if decisions_file:
        recovery_path = paths.state / "decisions_for_earlier_ids.csv"
        options = ReaderOptions(allow_new_classes, _get_source_modification_time(source), recovery_path)
        reader = DecisionFileReader(Path(decisions_file).expanduser(), store, history, line_log, options)
        store.merge_decisions(reader.read_decisions())
        file_notices = reader.get_notices()

    applied = store.get_applied_decisions()
    new_labels = {row: store.get_class_name(decision.label) for row, decision in applied.items() if decision.label}
    classes = extend_classes(data.summary["classes"], new_labels.values())
    class_indices = {name: index for index, name in enumerate(classes)}
    labels, actions = data.labels.copy(), np.full(len(data), None)
    labels[list(new_labels)] = [class_indices[name] for name in new_labels.values()]
    actions[list(applied)] = [decision.action for decision in applied.values()]
    if len(np.unique(labels[actions != DROP])) < 2:
        raise DeepCurlError(f"{decisions_file or paths.decisions} leaves fewer than two classes")

    store.save_decisions(file_notices)
    line_log.save_lines()
    write_table(paths.decided, {"label": labels, "action": pa.array(actions, pa.string())}, {"classes": classes})
    # The times are part of the key because the report compares them with those in the browser's storage.
    rows = sorted(store.by_row)
    return compute_hash([(row, actions[row], classes[labels[row]], store.by_row[row].decided_at) for row in rows])


def _get_source_modification_time(source: ReadOptions) -> int | None:
    """Return when the source's table or array file was last modified, or None if the source has no such file."""
    paths = [Path(name).expanduser() for name in (source.data, source.labels_from) if name]
    return max((get_modification_time(path) for path in paths if path.is_file()), default=None)
