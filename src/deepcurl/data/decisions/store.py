"""A study's `decisions.parquet`: the latest decision for each example, matched to the current dataset version."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from deepcurl.data.decisions import KEEP, UNDO
from deepcurl.data.decisions.examples import ExampleIndex, ExampleReference, load_example_index
from deepcurl.data.decisions.history import DatasetHistory
from deepcurl.data.decisions.records import COLUMNS, Decision, deserialize_decision, serialize_decision
from deepcurl.data.sources.description import format_truncated_list
from deepcurl.data.tables.labels import compute_label_key
from deepcurl.data.tables.matching import build_class_lookup
from deepcurl.paths import StudyPaths
from deepcurl.utils.parquet import read_metadata, read_rows, write_rows

APPLIED, UNDONE, LAPSED = "applied", "undone", "lapsed"
MISSING_EXAMPLE, MISSING_CLASS = "missing_example", "missing_class"
STATUS_NOTICES = {
    LAPSED: "Decisions that lapsed because the source label changed",
    MISSING_EXAMPLE: "Decisions not applied because the example changed or is no longer in the data",
    MISSING_CLASS: "Relabels not applied because the class is no longer in the data",
}


class DecisionStore:
    """The decisions of a study in memory. It is empty until `load_decisions` is called.

    `by_row` has the latest decision for each row. `unmatched` has those whose example is not in `examples`. An undone
    or lapsed decision stays in `by_row`, so that an older file cannot restore it.
    """

    def __init__(self, paths: StudyPaths, source_classes: list[Any], history: DatasetHistory) -> None:
        self.paths, self.source_classes, self._history = paths, source_classes, history
        self.by_row: dict[int, Decision] = {}
        self.unmatched: dict[tuple[str, str], Decision] = {}
        self.new_classes: list[Any] = []  # accepted under `allow_new_classes`
        self._find_source_class = cache(build_class_lookup(source_classes))
        self._superseded_ids: list[str] = []
        self._renumbered_ids: list[str] = []

    def load_decisions(self) -> None:
        """Add the decisions in `paths.decisions`, if it exists. The file must have the current format."""
        if (path := self.paths.decisions).exists() and (rows := read_rows(path)):
            self.new_classes = read_metadata(path)["new_classes"]
            for row in rows:
                self.add_decision(deserialize_decision(row, row["status"] == LAPSED))

    @cached_property
    def examples(self) -> ExampleIndex:
        """The current dataset version. A study without decisions never loads it."""
        return load_example_index(self.paths.data)

    def get_decisions(self) -> list[Decision]:
        """Return the matched decisions in row order, followed by the unmatched ones."""
        return [*(self.by_row[row] for row in sorted(self.by_row)), *self.unmatched.values()]

    def merge_decisions(self, decisions: Iterable[Decision]) -> None:
        """Add a file's `decisions`. Each replaces the example's stored decision only if it is later."""
        stored_keys = set(map(_get_identity, self.get_decisions()))
        for decision in decisions:
            # Adding a stored decision a second time could apply it to a second one of several exact duplicates.
            if _get_identity(decision) not in stored_keys:
                self.add_decision(decision)
            current = None if (row := self._find_row(decision.example)) is None else self.by_row.get(row)
            if current is None or current.is_lapsed:
                continue
            if current.decided_at != decision.decided_at and current.choice != decision.choice:
                self._superseded_ids.append(current.example.id)
            elif self.examples.has_numeric_ids and current.example.id != decision.example.id:
                self._renumbered_ids.append(f"{decision.example.id} is now {current.example.id}")

    def _find_row(self, example: ExampleReference) -> int | None:
        """Return the current row of `example`, or None.

        A renamed file may sort differently among its exact duplicates, so the earlier version disambiguates them.
        """
        key = example.fingerprint.dataset
        if example.fingerprint.duplicate_count > 1 and key != self.examples.key and key in self._history:
            return self.examples.find_renamed_row(example, self._history.load_examples(key))
        return self.examples.find_row(example)

    def add_decision(self, decision: Decision) -> None:
        """Store `decision` unless its example has a later one."""
        example = decision.example
        if (row := self._find_row(example)) is None:
            key = example.id, example.fingerprint.content_hash
            if key not in self.unmatched or decision.decided_at > self.unmatched[key].decided_at:
                self.unmatched[key] = decision
            return
        decision = replace(decision, example=self.examples.get_reference(row))
        if decision.label is not None and self.examples.has_label(row, decision.label):  # the source was corrected
            decision = replace(decision, action=KEEP, label=None)
        elif decision.action != UNDO and not self.examples.has_label(row, example.source_label):
            decision = replace(decision, is_lapsed=True)
        previous = self.by_row.get(row)
        is_later = previous is None or decision.decided_at > previous.decided_at
        if is_later and (previous is None or previous.is_lapsed or not decision.is_lapsed):
            self.by_row[row] = decision

    def get_class_name(self, label: str) -> Any:
        """Return the source class or accepted new class that `label` spells, or None."""
        if (index := self._find_source_class(label)) is not None:
            return self.source_classes[index]
        is_text = isinstance(self.source_classes[0], str)
        matches = (name for name in self.new_classes if compute_label_key(name) == compute_label_key(label))
        return next((name for name in matches if isinstance(name, str) == is_text), None)

    def get_status(self, decision: Decision, is_matched: bool = True) -> str:
        """Return the value of the `status` column. `is_matched` says whether the example is in the current data."""
        if decision.action == UNDO or decision.is_lapsed:
            return LAPSED if decision.is_lapsed else UNDONE
        if not is_matched:
            return MISSING_EXAMPLE
        return APPLIED if decision.label is None or self.get_class_name(decision.label) is not None else MISSING_CLASS

    def get_applied_decisions(self) -> dict[int, Decision]:
        return {row: decision for row, decision in self.by_row.items() if self.get_status(decision) == APPLIED}

    def save_decisions(self, file_notices: Iterable[str] = ()) -> None:
        """Write the decisions, with the notices that the terminal prints in the metadata."""
        rows = [
            serialize_decision(decision) | {"status": self.get_status(decision, index < len(self.by_row))}
            for index, decision in enumerate(self.get_decisions())
        ]
        ids_by_notice = {
            notice: [row["id"] for row in rows if row["status"] == status] for status, notice in STATUS_NOTICES.items()
        }
        ids_by_notice["Decisions ignored because the study has a later decision for the example"] = self._superseded_ids
        ids_by_notice["Decisions that followed their example to another row number"] = self._renumbered_ids
        notices = [
            f"{notice}: {len(ids):,} (id {format_truncated_list(ids)})." for notice, ids in ids_by_notice.items() if ids
        ]
        metadata = {"new_classes": self.new_classes, "notices": [*notices, *file_notices]}
        write_rows(self.paths.decisions, rows, dict.fromkeys([*COLUMNS, "status"], str), metadata)


def _get_identity(decision: Decision) -> tuple[Any, ...]:
    """Return the part of `decision` that stays the same when its example gets another id."""
    return decision.example.fingerprint.content_hash, decision.decided_at, *decision.choice
