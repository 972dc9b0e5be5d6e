"""Read a Label Studio export of review tasks (JSON, JSON-MIN, CSV or TSV) as a table of decisions.

`data/export/label_studio.py` writes the tasks.
"""

import csv
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from deepcurl.data.decisions import DROP, KEEP, RELABEL
from deepcurl.data.decisions.file_format import compute_checksum
from deepcurl.data.decisions.records import COLUMNS, format_time, parse_time
from deepcurl.data.sources.description import format_truncated_list
from deepcurl.data.tables.labels import compute_label_key, normalize_label_text
from deepcurl.data.tables.table_file import MissingColumnsError, TableFile, format_cell, read_table_file, read_text
from deepcurl.errors import DeepCurlError, wrap_parse_errors

ID_KEY, SOURCE_LABEL_KEY, FINGERPRINT_KEY = EXAMPLE_KEYS = "example_id", "source_label", "fingerprint"
"""The keys of a task's `data` that identify its example. `id` would collide with the task's own id in a flat export."""
CONTROL_NAME = "label"
"""The name of the `Choices` tag, and so of the answer's column in a flat export."""
DROP_CHOICE = "Drop this example"
FLAT_EXPORT_COLUMNS = {"annotation_id": ["annotation_id"]}
MAX_CELL_LENGTH = 2**30


class Answer(NamedTuple):
    choice: str  # a class name, or `DROP_CHOICE`
    annotator: str  # empty if unknown
    updated_at: int | None  # milliseconds since the epoch
    is_ground_truth: bool


@dataclass
class Task:
    line_number: int  # of its first line or entry, from 1
    example: tuple[str, ...]  # the values of `EXAMPLE_KEYS`
    answers: list[Answer] = field(default_factory=list)


def read_task_export(path: Path) -> tuple[TableFile, list[str]] | None:
    """Return the decisions and notices of Label Studio's JSON export, or None if `path` has another format."""
    if path.suffix.lower() != ".json":
        return None
    with wrap_parse_errors(path, "JSON"):
        entries = json.loads(read_text(path))
    if not isinstance(entries, list) or not any(_is_task(entry) for entry in entries):
        return None
    tasks = []
    for number, entry in enumerate(entries, 1):
        location = f"{path}, entry {number}"
        try:
            task = Task(number, _get_example(entry["data"], location))
            for annotation in entry.get("annotations") or []:
                task.answers += _parse_annotation(annotation, location)
        except AttributeError, KeyError, TypeError:
            raise DeepCurlError(f"{location}: not a Label Studio task with `data` and `annotations`") from None
        tasks.append(task)
    return _build_decision_table(path, tasks)


def read_flat_export(path: Path) -> tuple[TableFile, list[str]] | None:
    """Like `read_task_export`, for JSON-MIN, CSV and TSV. These have a row for each annotation that was not skipped."""
    try:
        with _allow_long_cells():
            table = read_table_file(path, FLAT_EXPORT_COLUMNS, allow_empty=True)
    except MissingColumnsError:
        return None
    names = ["id", *EXAMPLE_KEYS, CONTROL_NAME, "annotator", "created_at", "updated_at"]
    columns = {name: table.get_column(column) for name in names if (column := table.find_column([name]))}
    tasks: dict[tuple[str, ...], Task] = {}
    for index, line_number in enumerate(table.line_numbers):
        row, location = {name: cells[index] for name, cells in columns.items()}, f"{path}, {table.describe_row(index)}"
        example = _get_example(row, location)
        task = tasks.setdefault((row.get("id", ""), *example), Task(line_number, example))
        if choice := row.get(CONTROL_NAME):
            task.answers.append(Answer(choice, row.get("annotator", ""), _parse_update_time(row, location), False))
    return _build_decision_table(path, list(tasks.values()))


@contextmanager
def _allow_long_cells() -> Iterator[None]:
    """A cell with an embedded image can exceed the default limit of the `csv` module, which is process-wide."""
    previous_limit = csv.field_size_limit(MAX_CELL_LENGTH)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def _is_task(entry: object) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("data"), dict)


def _get_example(data: dict[str, Any], location: str) -> tuple[str, ...]:
    example = tuple(format_cell(data.get(key)).strip() for key in EXAMPLE_KEYS)
    if not example[0]:
        raise DeepCurlError(
            f"{location}: the Label Studio task has no {ID_KEY!r}. Review the tasks that `deepcurl export --format "
            "label-studio` writes, or pass another project's export to --labels-from"
        )
    return example


def _parse_annotation(annotation: dict[str, Any], location: str) -> list[Answer]:
    """Return the annotation's answer as a list, which is empty if it was skipped, rejected or left blank."""
    if annotation.get("was_cancelled") or annotation.get("skipped") or annotation.get("last_action") == "rejected":
        return []
    results = [result for result in annotation.get("result") or [] if result.get("from_name") == CONTROL_NAME]
    choices = [format_cell(choice).strip() for result in results for choice in result["value"]["choices"]]
    if len(choices) > 1:
        raise DeepCurlError(f"{location}: an annotation has the choices {choices}, and must have one")
    annotator = annotation.get("completed_by")
    if isinstance(annotator, dict):
        annotator = annotator.get("id") or annotator.get("email")
    updated_at, is_ground_truth = _parse_update_time(annotation, location), bool(annotation.get("ground_truth"))
    return [Answer(choice, format_cell(annotator), updated_at, is_ground_truth) for choice in choices]


def _parse_update_time(annotation: dict[str, Any], location: str) -> int | None:
    text = annotation.get("updated_at") or annotation.get("created_at")
    try:
        return parse_time(text) if text else None
    except ValueError, OverflowError:
        raise DeepCurlError(
            f"{location}: the annotation's time is {text!r}, and must be in ISO 8601, like 2027-01-31T14:05:00Z"
        ) from None


def select_choice(answers: list[Answer]) -> str | None:
    """Return the choice of more than half of the annotators, or None. Ground truth annotations exclude all others.

    Each annotator's latest answer counts once. An answer without an annotator counts separately.
    """
    answers = [answer for answer in answers if answer.is_ground_truth] or answers
    chronological = sorted(answers, key=lambda answer: answer.updated_at or 0)
    choices = {answer.annotator or index: answer.choice for index, answer in enumerate(chronological)}
    choice, count = Counter(map(normalize_label_text, choices.values())).most_common(1)[0]
    return choice if 2 * count > len(choices) else None


def _build_decision_table(path: Path, tasks: list[Task]) -> tuple[TableFile, list[str]]:
    """Return a row of `COLUMNS` for each task with a choice, dated by its latest answer, and notices on the others."""
    table, ids_by_notice = TableFile(path, None, list(COLUMNS), [], []), defaultdict(list)
    for task in tasks:
        example_id, source_label, fingerprint = task.example
        if not task.answers:
            ids_by_notice[f"Label Studio tasks without an answer in the field {CONTROL_NAME!r}"].append(example_id)
        elif (choice := select_choice(task.answers)) is None:
            ids_by_notice["Label Studio tasks not applied because no answer has a majority"].append(example_id)
        else:
            action, label = _get_action(choice, source_label)
            times = [answer.updated_at for answer in task.answers if answer.updated_at is not None]
            fingerprint = fingerprint and f"{fingerprint}-{compute_checksum(action, label)}"
            decided_at = format_time(max(times)) if times else ""
            table.line_numbers.append(task.line_number)
            table.rows.append([example_id, action, label, source_label, decided_at, fingerprint])
    return table, [
        f"{notice}: {len(ids):,} (id {format_truncated_list(ids)})." for notice, ids in ids_by_notice.items()
    ]


def _get_action(choice: str, source_label: str) -> tuple[str, str]:
    """Return the `action` and `label` cells for `choice`."""
    if choice == normalize_label_text(source_label):  # a declared class may differ from another only in case
        return KEEP, ""
    return (DROP, "") if compute_label_key(choice) == compute_label_key(DROP_CHOICE) else (RELABEL, choice)
