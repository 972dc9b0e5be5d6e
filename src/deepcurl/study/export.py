"""Export a study's dataset with its decisions applied, from its source and in the source's format."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from deepcurl.data.decisions import DROP, RELABEL
from deepcurl.data.export.change_list import Change, iterate_changes, write_changes
from deepcurl.data.export.other_splits import add_other_splits, list_omitted_splits
from deepcurl.data.export.plan import ExportPlan, ExportResult
from deepcurl.data.export.writer import (
    stage_output_directory,
    validate_destination_outside_source,
    validate_destination_unused,
    write_dataset,
)
from deepcurl.data.sources.dataset_source import DatasetSource, escape_file_name
from deepcurl.data.sources.description import format_truncated_list
from deepcurl.errors import DeepCurlError
from deepcurl.paths import StudyPaths
from deepcurl.study.source_locator import find_scored_rows, open_scored_source
from deepcurl.study.subsets import BEYOND_FRACTION, LABEL_ERROR
from deepcurl.utils.files import is_complete_file
from deepcurl.utils.parquet import read_arrays, read_metadata

# Values of the columns `change` and `reason` in the change list, which docs/export.md documents.
DROPPED, NOT_SELECTED, NOT_SCORED = "dropped", "not selected", "not scored"
REASON_BY_ISSUE_COLUMN = {
    "label_issue": LABEL_ERROR,
    "outlier_issue": "an outlier",
    "conflict_issue": "a copy with a conflicting label",
}
SHARD_FORMATS = ("parquet", "webdataset")


@dataclass(frozen=True)
class Export:
    """The result of `deepcurl.export`. Its string is the summary that the command prints."""

    directory: Path
    data: Path  # what a data loader opens: `directory`, or a file or subdirectory of it
    changes: Path  # the change list
    examples: int  # the number of exported examples in the scored splits
    classes: int  # the number of classes among those
    counts: dict[str, int]  # the number of changes of each type
    remarks: list[str]  # further lines of the summary
    leak_count: int  # the number of exported examples that `leaks.parquet` lists

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {change}" for change, count in self.counts.items())
        lines = [
            f"Wrote {self.examples:,} examples in {self.classes:,} classes to {self.data}.",
            f"Changes: {counts}. {self.changes} lists them." if counts else "Nothing differs from the source.",
            *self.remarks,
        ]
        return "\n".join(lines)


def export_study(
    paths: StudyPaths, destination: Path, get_exclusions: Callable[[], Mapping[int, str]], all_splits: bool = False
) -> Export:
    """Write the study's dataset to the new directory `destination`.

    `get_exclusions` returns a reason for each row of the scores that subset selection excludes. It is called only
    after `destination` is validated. With `all_splits`, the unscored splits are exported too, unchanged.
    """
    validate_destination_unused(destination)
    location, plan = open_scored_source(paths)
    if plan.source_files:
        validate_destination_outside_source(destination, location, plan.source_files)
    exclusions, source = _refine_reasons(paths, get_exclusions()), plan.source
    source_rows = find_scored_rows(paths, location, source).tolist()
    labels, omitted_rows = _apply_decisions(paths, source, source_rows, exclusions)
    if not labels:
        raise DeepCurlError(f"every example of {paths.directory} is dropped, so there is nothing to export")

    plan = add_other_splits(replace(plan, labels=labels, all_splits=all_splits))
    with stage_output_directory(destination) as staging_directory:
        result = write_dataset(plan, staging_directory)
        changes = list(iterate_changes(plan, result, omitted_rows))
        handled_files = set(map(escape_file_name, result.handled_files))
        changes += [
            Change(name, NOT_SCORED, reason=reason)
            for name, reason in source.skipped_files.items()
            if name not in handled_files
        ]
        has_shards = bool(plan.source_files and plan.source_files.format in SHARD_FORMATS)
        changes_name = write_changes(changes, staging_directory, has_shards)

    classes = set(labels.values())
    remarks = _describe_splits(plan, result) + list(dict.fromkeys(plan.remarks))
    leak_count, leaked_sets = _count_leaks(paths, {source.ids[row] for row in labels})
    if leak_count:
        remarks.append(
            f"Known leaks remain: {leak_count:,} of the exported examples also occur, or share a group, in "
            f"{_format_names(leaked_sets)}. {paths.leaks} lists them: drop them, score and export again."
        )
    if conflict_count := _count_conflicts(paths, [labels.get(row) for row in source_rows]):
        remarks.append(
            f"Conflicting duplicates remain: {conflict_count:,} of the exported examples have a duplicate with another "
            "label. `conflict_issue` marks them: review them, score and export again."
        )
    scored_classes = dict.fromkeys(source.labels[row] for row in source_rows)
    if empty_classes := [name for name in scored_classes if name not in classes]:
        remarks.append(
            f"No example is left of {_format_names(empty_classes)}, so a data loader may assign other class indices."
        )
    if exclusions and BEYOND_FRACTION not in exclusions.values():
        remarks.append(
            "Every eligible example is exported: `keep` excludes only probable label errors, outliers and duplicates."
        )
    if read_metadata(paths.scores)["settings"].get("label_noise"):
        remarks.append("The labels that `label_noise` flipped are exported with their source values.")
    return Export(
        directory=destination,
        data=destination / result.entry_path,
        changes=destination / changes_name,
        examples=len(labels),
        classes=len(classes),
        counts=dict(Counter(change.change for change in changes)),
        remarks=remarks,
        leak_count=leak_count,
    )


def _format_names(names: list[Any]) -> str:
    return format_truncated_list(list(map(repr, names)))


def _apply_decisions(
    paths: StudyPaths, source: DatasetSource, source_rows: list[int], exclusions: Mapping[int, str]
) -> tuple[dict[int, Any], dict[int, tuple[str, str]]]:
    """Return the label of each exported row of the scored splits, and the change and reason of each omitted row.

    `source_rows` has the row in `source` of each row of the scores. Both results are keyed by the row in `source`.
    """
    skipped = read_arrays(paths.data.skipped)
    skip_reasons = dict(zip(skipped["id"].tolist(), skipped["reason"].tolist(), strict=True))
    omitted_rows = {
        row: (NOT_SCORED, skip_reasons.get(source.ids[row], "outside `limit`"))
        for row in np.setdiff1d(source.get_selected_rows(), source_rows).tolist()
    }
    scores = read_arrays(paths.scores, ["label", "decision"])
    actions, scored_labels = scores.get("decision", np.full(len(source_rows), None)), scores["label"].tolist()
    labels: dict[int, Any] = {}
    for score_row in np.argsort(source_rows).tolist():
        source_row = source_rows[score_row]
        if actions[score_row] == DROP:
            omitted_rows[source_row] = DROPPED, "a decision"
        elif score_row in exclusions:
            omitted_rows[source_row] = NOT_SELECTED, exclusions[score_row]
        elif actions[score_row] == RELABEL:
            labels[source_row] = scored_labels[score_row]
        else:  # the label in the scores may have been flipped by `label_noise`
            labels[source_row] = source.labels[source_row]
    return labels, omitted_rows


def _refine_reasons(paths: StudyPaths, reasons: Mapping[int, str]) -> dict[int, str]:
    """Return `reasons`, by row of the scores, with the first issue of each ineligible example as its reason."""
    if not reasons:
        return {}
    scores = read_arrays(paths.scores, list(REASON_BY_ISSUE_COLUMN))
    issues = [(scores[name], reason) for name, reason in REASON_BY_ISSUE_COLUMN.items() if name in scores]
    refined_reasons = dict(reasons)
    for row, reason in reasons.items():
        if reason != BEYOND_FRACTION:
            refined_reasons[row] = next((issue_reason for has_issue, issue_reason in issues if has_issue[row]), reason)
    return refined_reasons


def _count_leaks(paths: StudyPaths, exported_ids: set[Any]) -> tuple[int, list[str]]:
    """Return how many of `exported_ids` the study lists as leaks, and the sets that they leak into."""
    if not is_complete_file(paths.leaks):
        return 0, []
    leaks = read_arrays(paths.leaks, ["id", "part"])
    pairs = [pair for pair in zip(leaks["id"].tolist(), leaks["part"].tolist(), strict=True) if pair[0] in exported_ids]
    return len({example_id for example_id, _ in pairs}), list(dict.fromkeys(set_name for _, set_name in pairs))


def _count_conflicts(paths: StudyPaths, labels: list[Any]) -> int:
    """Return how many exported examples are in a flagged duplicate group whose exported labels differ.

    `labels` has the exported label of each row of the scores, or None if the row is not exported.
    """
    scores = read_arrays(paths.scores, ["duplicate_group", "conflict_issue"])
    if "conflict_issue" not in scores or "duplicate_group" not in scores:
        return 0
    groups = scores["duplicate_group"]
    group_labels: dict[Any, list[Any]] = {group: [] for group in groups[scores["conflict_issue"]].tolist()}
    for group, label in zip(groups.tolist(), labels, strict=True):
        if label is not None and group in group_labels:
            group_labels[group].append(label)
    return sum(len(values) for values in group_labels.values() if len(set(values)) > 1)


def _describe_splits(plan: ExportPlan, result: ExportResult) -> list[str]:
    """Return the summary's lines on the splits and directories that were not scored."""
    source, lines = plan.source, []
    omitted_splits = list_omitted_splits(plan)
    exported_splits = [
        f"{name!r} ({len(rows):,} examples)"
        for name, rows in source.get_unselected_splits().items()
        if name not in omitted_splits
    ]
    if plan.all_splits:
        exported_splits += map(repr, source.other_file_splits)
    if exported_splits:
        lines.append(f"Not scored, and exported unchanged: {format_truncated_list(exported_splits, 6)}.")
    if omitted_splits:
        lines.append(f"Not scored, and so not exported: {_format_names(omitted_splits)}. `--all-splits` adds them.")
    handled_paths = {str(parent) for path in result.handled_files for parent in (Path(path), *Path(path).parents)}
    if unread_paths := [name for name in source.unread_paths if name not in handled_paths]:
        lines.append(f"Not read, and so not exported: {_format_names(unread_paths)}.")
    return lines
