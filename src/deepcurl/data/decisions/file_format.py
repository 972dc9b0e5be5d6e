"""Parse and write `decisions.csv`. `report/assets/decision_file.js` is the report's counterpart."""

import csv
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from deepcurl.data.decisions import ACTIONS, DROP, RELABEL, UNDO
from deepcurl.data.decisions.examples import Fingerprint, parse_fingerprint
from deepcurl.data.decisions.records import COLUMNS, Decision, parse_time, serialize_decision
from deepcurl.data.tables.formula_guard import add_formula_guard, remove_formula_guard
from deepcurl.data.tables.table_file import TableFile
from deepcurl.utils.files import write_file_atomically

REQUIRED_COLUMNS = {"id": ["id"], "action": ["action", "decision"]}
COLUMN_NAMES = {name: [name] for name in COLUMNS} | REQUIRED_COLUMNS | {"label": ["label", "new_label"]}


@dataclass(frozen=True)
class DecisionLine:
    """A row of the file that has an action. `id` and `label` are the cells as written."""

    index: int  # in `TableFile.rows`
    id: str
    action: str
    label: str  # empty for `drop` and `undo`
    source_label: str
    decided_at: int | None
    fingerprint: Fingerprint | None
    checksum: str  # of the action and label that the report saved


def compute_checksum(action: str, label: str | None) -> str:
    """Return the suffix of a `fingerprint` cell. It shows whether the action or label was edited after saving."""
    return f"{zlib.crc32(f'{action}:{label or ""}'.encode()):08x}"


def parse_decision_lines(table: TableFile) -> list[DecisionLine]:
    """Return the rows of `table` that have an action, validated as far as possible without the data."""
    column_names = [table.find_column(COLUMN_NAMES[name]) for name in COLUMNS]
    columns = [table.get_column(name) if name else [""] * len(table.rows) for name in column_names]
    rows = [dict(zip(COLUMNS, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return [_parse_line(table, index, row) for index, row in enumerate(rows) if row["action"] or row["label"]]


def _parse_line(table: TableFile, index: int, row: dict[str, str]) -> DecisionLine:
    if (action := row["action"].lower()) not in ACTIONS:
        raise table.build_row_error(index, f"the action is {action!r}, and must be keep, relabel or drop (or undo)")
    if action == RELABEL and not row["label"]:
        raise table.build_row_error(index, "relabel needs a class in the column 'label'")
    try:
        decided_at = parse_time(row["decided_at"]) if row["decided_at"] else None
    except ValueError, OverflowError:
        problem = (
            f"decided_at is {row['decided_at']!r}, and must be empty or an ISO 8601 time like 2027-01-31T14:05:00Z"
        )
        raise table.build_row_error(index, problem) from None
    text, _, checksum = row["fingerprint"].lower().rpartition("-")
    fingerprint = parse_fingerprint(text)
    if row["fingerprint"] and not fingerprint:
        raise table.build_row_error(index, f"the fingerprint {row['fingerprint']!r} is not as the report saved it")
    label = "" if action in (DROP, UNDO) else row["label"]
    source_label = remove_formula_guard(row["source_label"])
    return DecisionLine(index, row["id"], action, label, source_label, decided_at, fingerprint, checksum)


def write_decision_file(path: Path, decisions: Iterable[Decision]) -> None:
    """Write `decisions` as the report saves them: with times, fingerprints and formula guards."""
    with (
        write_file_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for decision in decisions:
            row = serialize_decision(decision)
            row["fingerprint"] += f"-{compute_checksum(*decision.choice)}"
            writer.writerow(cell and add_formula_guard(cell) for cell in row.values())
