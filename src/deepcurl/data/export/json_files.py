"""JSON and JSON Lines files as editable tables."""

import copy
import io
import json
import re
from pathlib import Path
from typing import Any

from deepcurl.data.export.tables import RecordTable
from deepcurl.data.export.text_files import get_line_ending, read_text_file
from deepcurl.data.tables.json_records import CHOICE_TYPES, is_label_studio_task

KEY_COLUMN, VALUE_COLUMN = "key", "value"


def format_json(document: Any, original_text: str) -> str:
    """Serialize `document` with the indentation, separators, escaping and final newline of `original_text`."""
    indentation = re.match(r"\s*[\[{]\r?\n([ \t]*)", original_text)
    is_compact = not indentation and '": ' not in original_text and '":' in original_text
    text = json.dumps(
        document,
        ensure_ascii=original_text.isascii(),
        indent=indentation[1] if indentation else None,
        separators=(",", ":") if is_compact else None,
    )
    return text + get_line_ending(original_text)


class JsonLinesFile:
    """A JSON Lines file as one table. Unedited lines are preserved byte for byte."""

    def __init__(self, path: Path) -> None:
        text, self._encoding = read_text_file(path)
        self._lines = io.StringIO(text, newline="").readlines()
        self.tables = [RecordTable(path.name, [json.loads(line) if line.strip() else {} for line in self._lines])]

    def write_file(self, output_path: Path) -> None:
        (table,) = self.tables
        lines = (
            format_json(table.build_record(row), line) if table.updates.get(row) else line
            for row, line in enumerate(self._lines)
            if row not in table.removed_rows
        )
        output_path.write_text("".join(lines), self._encoding, newline="")


class LabelStudioTable(RecordTable):
    """Each task's `data`, and its choice as the column `label_name`. Predictions and canceled annotations stay."""

    def __init__(self, name: str, tasks: list[dict[str, Any]], label_name: str) -> None:
        self._tasks, self._label_name = tasks, label_name
        choices = (
            next((value[result_type] for value, result_type in self._list_choices(task)), None) for task in tasks
        )
        records = [
            task["data"] | ({label_name: choice} if choice else {}) for task, choice in zip(tasks, choices, strict=True)
        ]
        super().__init__(name, records)

    def _list_choices(self, task: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
        """Return the `value` and `type` of each result that gives the task's label."""
        annotations = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
        ground_truth_annotations = [annotation for annotation in annotations if annotation.get("ground_truth")]
        return [
            (result["value"], result["type"])
            for annotation in ground_truth_annotations or annotations
            for result in annotation.get("result") or []
            if result.get("type") in CHOICE_TYPES and result.get("from_name", "choice") == self._label_name
        ]

    def build_record(self, row: int) -> dict[str, Any]:
        if not self.updates.get(row):
            return self._tasks[row]
        record, task = super().build_record(row), copy.deepcopy(self._tasks[row])
        choices = self._list_choices(task)
        task["data"] |= {key: record[key] for key in task["data"] if not (choices and key == self._label_name)}
        for value, result_type in choices:
            value[result_type] = record[self._label_name]
        return task


class JsonFile:
    """A JSON file as tables. A top-level list is one table.

    A top-level object is a table with the columns `key` and `value`, followed by a table for each list in it.
    """

    def __init__(self, path: Path, label_name: str | None = None) -> None:
        """`label_name` is the `from_name` of the labels, if the file is a Label Studio export."""
        self._text, self._encoding = read_text_file(path)
        self.document = json.loads(self._text)
        self.tables: list[RecordTable] = []
        self.list_tables: dict[str, RecordTable] = {}
        if isinstance(self.document, list) and label_name and all(map(is_label_studio_task, self.document)):
            self.tables = [LabelStudioTable(path.name, self.document, label_name)]
        elif isinstance(self.document, list):
            self.tables = [RecordTable(path.name, self.document)]
        elif isinstance(self.document, dict):
            self.list_tables = {
                key: RecordTable(path.name, value) for key, value in self.document.items() if isinstance(value, list)
            }
            entries = [
                {KEY_COLUMN: key} if key in self.list_tables else {KEY_COLUMN: key, VALUE_COLUMN: value}
                for key, value in self.document.items()
            ]
            self.tables = [RecordTable(path.name, entries), *self.list_tables.values()]

    def write_file(self, output_path: Path) -> None:
        document: Any = _build_records(self.tables[0])
        if isinstance(self.document, dict):
            keys = [key for row, key in enumerate(self.document) if row not in self.tables[0].removed_rows]
            document = {
                entry[KEY_COLUMN]: _build_records(self.list_tables[key])
                if key in self.list_tables
                else entry[VALUE_COLUMN]
                for key, entry in zip(keys, document, strict=True)
            }
        output_path.write_text(format_json(document, self._text), self._encoding, newline="")


def _build_records(table: RecordTable) -> list[Any]:
    return [table.build_record(row) for row in range(table.row_count) if row not in table.removed_rows]
