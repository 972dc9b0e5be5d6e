"""Read a `.json` file as records: a list of objects, labels by path, path lists by split, or a Label Studio export."""

import json
from pathlib import Path
from typing import Any

from deepcurl.data.sources.named_splits import parse_split_word
from deepcurl.errors import DeepCurlError

LABEL_STUDIO_KEYS = ("annotation_id", "annotator", "lead_time", "created_at", "updated_at")
"""The metadata columns of Label Studio's CSV and JSON-MIN exports."""
CHOICE_TYPES = ("choices", "taxonomy")


def parse_json_records(path: Path, text: str) -> list[dict[str, Any]]:
    """Return one flat record for each example in the JSON `text`, or [] if its structure is not supported."""
    document = json.loads(text)
    if isinstance(document, dict):
        split_lists = {
            key: value for key, value in document.items() if parse_split_word(key) and isinstance(value, list)
        }
        if split_lists:
            entries = [(split, entry) for split, members in split_lists.items() for entry in members]
            return [{"path": entry, "split": split} for split, entry in entries if isinstance(entry, str | int)]
        is_label_mapping = all(isinstance(value, str | int | None) for value in document.values())
        return [{"path": key, "label": value} for key, value in document.items()] if is_label_mapping else []
    if not isinstance(document, list) or not all(isinstance(entry, dict) for entry in document):
        return []
    return [_flatten_task(path, entry) if is_label_studio_task(entry) else entry for entry in document]


def is_label_studio_task(entry: dict[str, Any]) -> bool:
    return isinstance(entry.get("data"), dict) and isinstance(entry.get("annotations"), list)


def _flatten_task(path: Path, task: dict[str, Any]) -> dict[str, Any]:
    """Return a Label Studio task as a row of its CSV export. Canceled annotations and predictions are ignored."""
    annotations = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
    annotations = [annotation for annotation in annotations if annotation.get("ground_truth")] or annotations
    choices: dict[str, list[Any]] = {}
    for result in (result for annotation in annotations for result in annotation.get("result") or []):
        if (result_type := result.get("type")) in CHOICE_TYPES:
            values = [value[-1] if isinstance(value, list) else value for value in result["value"][result_type]]
            name = result.get("from_name", "choice")
            if choices.setdefault(name, values) != values:
                raise DeepCurlError(
                    f"{path}, task {task.get('id')}: the annotations disagree on {name!r} ({choices[name]} and "
                    f"{values}); mark one as ground truth, or export CSV or JSON-MIN to combine the annotators"
                )
    return task["data"] | choices | {"annotation_id": annotations[0].get("id") if annotations else None}
