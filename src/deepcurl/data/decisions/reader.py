"""Turn the lines of a decisions file into decisions: find the example that each line refers to, and its time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from shlex import quote

from deepcurl.data.decisions import KEEP, RELABEL
from deepcurl.data.decisions.data_frames import get_file_identity
from deepcurl.data.decisions.examples import ExampleIndex, ExampleReference, Fingerprint
from deepcurl.data.decisions.file_format import (
    REQUIRED_COLUMNS,
    DecisionLine,
    compute_checksum,
    parse_decision_lines,
    write_decision_file,
)
from deepcurl.data.decisions.history import DatasetHistory, get_modification_time
from deepcurl.data.decisions.label_studio import read_flat_export, read_task_export
from deepcurl.data.decisions.line_log import LineLog, get_line_key
from deepcurl.data.decisions.records import Decision, format_time
from deepcurl.data.decisions.store import DecisionStore
from deepcurl.data.sources.description import format_truncated_list
from deepcurl.data.tables.formula_guard import remove_formula_guard
from deepcurl.data.tables.labels import INTEGER_PATTERN, compute_label_key, normalize_label_text
from deepcurl.data.tables.matching import IndexLookup, build_class_lookup, build_id_lookup
from deepcurl.data.tables.table_file import MissingColumnsError, TableFile, read_table_file
from deepcurl.errors import DeepCurlError

MAX_CLASS_NAME_LENGTH = 200


@dataclass(frozen=True)
class ReaderOptions:
    allow_new_classes: bool
    source_modified_at: int | None  # of the files that hold the source's rows and labels, if known
    recovery_path: Path  # where to write the file's decisions with fingerprints when its ids are ambiguous


def read_decision_table(path: Path) -> tuple[TableFile, list[str]]:
    """Return the decisions in a table file or a Label Studio export, and notices on the tasks that gave none."""
    if export := read_task_export(path):
        return export
    try:
        return read_table_file(path, REQUIRED_COLUMNS, allow_empty=True), []
    except MissingColumnsError:
        if export := read_flat_export(path):
            return export
        raise


class DecisionFileReader:
    """Reads one file. It changes `store.new_classes` and `line_log` in memory, and saves neither."""

    def __init__(
        self, path: Path, store: DecisionStore, history: DatasetHistory, line_log: LineLog, options: ReaderOptions
    ) -> None:
        self.store, self.history, self.line_log, self.options = store, history, line_log, options
        self.table, self._format_notices = read_decision_table(path)
        self.lines = parse_decision_lines(self.table)
        self.current, self.saved_at = store.examples, get_modification_time(path)
        self._repeated_lines: dict[DecisionLine, Decision] = {}
        stored_decisions = store.get_decisions()
        # A stored decision wins a tie, so a file saved within the same clock tick gets the next free millisecond.
        self._file_time, stored_times = self.saved_at, {decision.decided_at for decision in stored_decisions}
        while self._file_time in stored_times:
            self._file_time += 1
        stored_labels = {decision.label for decision in stored_decisions if decision.label is not None}
        self._stored_labels = {compute_label_key(label): label for label in stored_labels}
        self._find_source_class = cache(_ignore_apostrophe(build_class_lookup(store.source_classes)))
        self._get_id_lookup: Callable[[ExampleIndex], IndexLookup] = cache(
            lambda examples: cache(_ignore_apostrophe(build_id_lookup(examples.ids)))
        )

    def read_decisions(self) -> list[Decision]:
        """Return a decision for each line, or raise DeepCurlError with the number of the first invalid line."""
        resolved: dict[DecisionLine, Decision] = {}
        manual_lines: list[DecisionLine] = []  # typed or edited by the user
        for line in self.lines:
            is_unedited = False
            if line.fingerprint:
                resolved[line], is_unedited = self._read_fingerprinted_line(line, line.fingerprint)
            if not is_unedited:
                manual_lines.append(line)

        file = get_file_identity(self.table.path)
        previous_lines = self.line_log.get_previous_lines(file)
        copied_lines = self.line_log.find_copied_lines(file, set(map(get_line_key, manual_lines)))
        for line in manual_lines:
            if previous := previous_lines.get(key := get_line_key(line)) or copied_lines.get(key):
                self._resolve_label(line)  # `allow_new_classes` may be set since the file was last read
                resolved[line] = self._repeated_lines[line] = previous
        if new_lines := [line for line in manual_lines if line not in resolved]:
            resolved |= self._read_lines_by_id(new_lines, list(resolved.values()))

        self._validate_dataset(list(resolved.values()))
        self._validate_consistency(resolved, set(manual_lines))
        self.line_log.set_lines(file, {get_line_key(line): resolved[line] for line in manual_lines})
        return [resolved[line] for line in self.lines]

    def get_notices(self) -> list[str]:
        """Return a line for each reason why entries of the file had no effect. Call it after the store's merge."""
        ids = [
            line.id
            for line, decision in self._repeated_lines.items()
            if line.decided_at is None and self._is_ineffective_repeat(decision)
        ]
        if not ids:
            return self._format_notices
        return [
            *self._format_notices,
            f"Lines that do not count as new decisions because the study has read them before: {len(ids):,} "
            f"(id {format_truncated_list(ids)}). To apply such a line to the current data, decide in the report, "
            f"or write {format_time(self._file_time)} in a column `decided_at`.",
        ]

    def _is_ineffective_repeat(self, decision: Decision) -> bool:
        """Return whether `decision`, dated by the file and resolved by its id, could have had another effect."""
        if (row := self.current.find_row(decision.example)) is None or not (stored := self.store.by_row.get(row)):
            return self.saved_at > decision.decided_at
        is_replaced = stored.decided_at != decision.decided_at and stored.choice != decision.choice
        is_renumbered = self.current.has_numeric_ids and stored.example.id != decision.example.id
        return self.saved_at > stored.decided_at and (stored.is_lapsed or is_replaced or is_renumbered)

    def _read_fingerprinted_line(self, line: DecisionLine, fingerprint: Fingerprint) -> tuple[Decision, bool]:
        """Return the decision, and whether the line is as the report saved it. An edited line is dated by the file."""
        key = fingerprint.dataset
        saved_version = self.current if key == self.current.key else None
        if not saved_version and key in self.history:
            saved_version = self.history.load_examples(key)
        current_row = self._get_id_lookup(self.current)(line.id)
        if saved_version and (row := self._get_id_lookup(saved_version)(line.id)) is not None:
            example = saved_version.get_reference(row)  # the id counts, since a user may copy a line and change its id
        elif current_row is not None and self.current.content_hashes[current_row] == fingerprint.content_hash:
            source_label = line.source_label or str(self.current.labels[current_row])
            example = ExampleReference(str(self.current.ids[current_row]), source_label, fingerprint)
        elif saved_version:
            raise self._build_unknown_id_error(line)
        elif not line.source_label:
            raise self.table.build_row_error(line.index, "a line with a fingerprint needs the column 'source_label'")
        else:
            example_id = remove_formula_guard(line.id) if current_row is None else str(self.current.ids[current_row])
            example = ExampleReference(example_id, line.source_label, fingerprint)
        decision = self._build_decision(line, example)
        saved_labels = decision.label, line.label, remove_formula_guard(line.label)
        has_same_choice = any(line.checksum == compute_checksum(line.action, label) for label in saved_labels)
        if has_same_choice and example.fingerprint == fingerprint:
            return decision, line.decided_at is not None
        return replace(decision, decided_at=max(self._file_time, decision.decided_at + 1)), False

    def _read_lines_by_id(
        self, lines: list[DecisionLine], other_decisions: list[Decision]
    ) -> dict[DecisionLine, Decision]:
        """Resolve `lines` by their ids alone, in the dataset version that their author saw."""
        versions = self._select_versions(lines)
        decisions = {line: self._build_decision(line, self._get_reference(versions[0], line)) for line in lines}
        if line := self._find_ambiguous_line(versions, lines):
            write_decision_file(self.options.recovery_path, [*other_decisions, *decisions.values()])
            raise self.table.build_row_error(
                line.index,
                f"the data has changed since it was scored, id {line.id!r} now names another example, and the line "
                "has no fingerprint. If the ids are those of the earlier scores, pass the decisions file "
                f"{quote(str(self.options.recovery_path.resolve()))} instead. If they are those of the changed "
                "data, score it without these decisions, then save them again",
            )
        return decisions

    def _select_versions(self, lines: list[DecisionLine]) -> list[ExampleIndex]:
        """Return the dataset versions that `lines` may refer to, the most probable first."""
        written_at = min(self.saved_at, *(line.decided_at or self.saved_at for line in lines))
        history, modified_at = self.history, self.options.source_modified_at
        earlier_keys = [version.key for version in history.versions if version.scored_at <= written_at][-1:]
        later_keys = [version.key for version in history.versions if version.scored_at > written_at]
        keys = dict.fromkeys([*earlier_keys, *later_keys, self.current.key])
        versions = [self.current if key == self.current.key else history.load_examples(key) for key in keys]
        versions = self._filter_versions_by_ids(versions, lines)
        if len(versions) == 1:
            return versions
        if modified_at is not None and modified_at > written_at and versions[0].key in earlier_keys:
            return versions[:1]  # the source changed after the file was saved
        versions = [version for version in versions if self._is_plausible(version, lines)] or versions
        is_later_than_source = modified_at is not None and modified_at < written_at
        if is_later_than_source and self.current in versions and not self._find_ambiguous_line(versions, lines):
            return [self.current]  # the lines are later than the current labels, so they must not lapse
        return versions

    def _filter_versions_by_ids(self, versions: list[ExampleIndex], lines: list[DecisionLine]) -> list[ExampleIndex]:
        """Return those of `versions` that have the id of every line. Raise DeepCurlError if there is none."""
        for line in lines:
            if not (versions := [version for version in versions if self._get_id_lookup(version)(line.id) is not None]):
                raise self._build_unknown_id_error(line)
        return versions

    def _is_plausible(self, version: ExampleIndex, lines: list[DecisionLine]) -> bool:
        """Return whether in `version` every `relabel` names another label, and every `keep` the example's own."""
        return all(
            (compute_label_key(self._get_reference(version, line).source_label) == compute_label_key(line.label))
            == (line.action == KEEP)
            for line in lines
            if line.label
        )

    def _find_ambiguous_line(self, versions: list[ExampleIndex], lines: list[DecisionLine]) -> DecisionLine | None:
        """Return the first line whose id names different examples in different `versions`."""
        for line in lines if len(versions) > 1 else []:
            if len({self.current.find_row(self._get_reference(version, line)) for version in versions}) > 1:
                return line
        return None

    def _get_reference(self, version: ExampleIndex, line: DecisionLine) -> ExampleReference:
        if (row := self._get_id_lookup(version)(line.id)) is None:
            raise self._build_unknown_id_error(line)
        return version.get_reference(row)

    def _build_unknown_id_error(self, line: DecisionLine) -> DeepCurlError:
        return self.table.build_row_error(
            line.index, f"the data has no id {line.id!r}; its ids are like {self.current.ids[0]!r}"
        )

    def _build_decision(self, line: DecisionLine, example: ExampleReference) -> Decision:
        label = self._resolve_label(line)
        if line.action == KEEP and line.label:
            index = self._find_source_class(line.label)
            name = line.label if index is None else self.store.source_classes[index]
            if compute_label_key(name) != compute_label_key(example.source_label):
                problem = f"keep means the label {example.source_label!r}, not {line.label!r}"
                raise self.table.build_row_error(line.index, f"{problem}: write relabel, or leave the label out")
        return Decision(example, line.action, label, self._file_time if line.decided_at is None else line.decided_at)

    def _resolve_label(self, line: DecisionLine) -> str | None:
        """Return the class of a `relabel` line as the study spells it, adding it to the store if it is new."""
        if line.action != RELABEL:
            return None
        classes, label = self.store.source_classes, normalize_label_text(remove_formula_guard(line.label))
        if (index := self._find_source_class(line.label)) is not None:
            return str(classes[index])
        if (name := self.store.get_class_name(label)) is not None:
            return str(name)
        if not self.options.allow_new_classes:
            if compute_label_key(label) in self._stored_labels:  # the class has left the data, which a notice reports
                return self._stored_labels[compute_label_key(label)]
            raise self.table.build_row_error(
                line.index,
                f"the data has no class {line.label!r}; its classes are like {classes[0]!r}. "
                "To add a class, pass --allow-new-classes (`allow_new_classes` in Python and in a config)",
            )
        has_text_classes = isinstance(classes[0], str)
        if label in ("", "-1") or len(label) > MAX_CLASS_NAME_LENGTH:
            problem = f"a new class needs a name of 1 to {MAX_CLASS_NAME_LENGTH} characters other than -1 (no label)"
            raise self.table.build_row_error(line.index, problem)
        if not has_text_classes and not INTEGER_PATTERN.fullmatch(label):
            raise self.table.build_row_error(
                line.index, f"the data's classes are integers, and the new class {label!r} is not"
            )
        self.store.new_classes.append(label if has_text_classes else int(label))
        return label

    def _validate_dataset(self, decisions: list[Decision]) -> None:
        """Raise DeepCurlError if `decisions` were evidently made for another dataset."""
        stored_hashes = {decision.example.fingerprint.content_hash for decision in self.store.get_decisions()}
        if decisions and not any(
            example.fingerprint.dataset in self.history
            or example.fingerprint.content_hash in stored_hashes
            or self.current.find_row(example) is not None
            for example in (decision.example for decision in decisions)
        ):
            raise DeepCurlError(
                f"no fingerprint in {self.table.path} matches an example of the data: the file is for another dataset. "
                "To apply it by id regardless, delete its column 'fingerprint'"
            )

    def _validate_consistency(self, decisions: dict[DecisionLine, Decision], manual_lines: set[DecisionLine]) -> None:
        """Raise DeepCurlError if two lines conflict about one example, unless their own times order them."""
        first_lines: dict[tuple[ExampleReference, int | None], DecisionLine] = {}
        for line in self.lines:
            has_own_time = line not in manual_lines or line.fingerprint is None
            first = first_lines.setdefault((decisions[line].example, line.decided_at if has_own_time else None), line)
            if decisions[first].choice != decisions[line].choice:
                line_number = self.table.line_numbers[first.index]
                problem = f"line {line_number} has a conflicting decision for id {line.id!r}"
                raise self.table.build_row_error(line.index, problem)


def _ignore_apostrophe(lookup: IndexLookup) -> IndexLookup:
    """Return `lookup` with a retry without a leading apostrophe: a formula guard, which a spreadsheet may save."""

    def find_index(cell: str) -> int | None:
        index = lookup(cell)
        return lookup(cell[1:]) if index is None and cell.startswith("'") else index

    return find_index
