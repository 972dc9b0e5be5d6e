"""`deepcurl snapshot`: score the members that have finished, with the code of the rule `scores`."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from deepcurl.config.schema import AuxiliaryData, DatasetSettings, Ensemble, select_fields
from deepcurl.errors import DeepCurlError
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.definitions import ATTACH, DECIDE, SECOND_OPINION, SURVEY
from deepcurl.pipeline.jobs.scores import (
    MEMBERS_SCHEMA,
    build_provenance,
    list_member_rows,
    score_members,
    serialize_score_settings,
)
from deepcurl.pipeline.snapshot.finished_work import FinishedWork, find_finished_work
from deepcurl.pipeline.snapshot.summary import SnapshotSummary, describe_unused_members
from deepcurl.scores.aggregation import EnsembleMembers
from deepcurl.scores.custom import compute_custom_score
from deepcurl.scores.inputs import MemberArtifacts
from deepcurl.scores.member_counts import MemberCounts, count_members
from deepcurl.scores.member_status import compute_member_statuses
from deepcurl.scores.registry import DIFFICULTY
from deepcurl.scores.reliability import apply_spearman_brown
from deepcurl.scores.score_table import RELIABILITY_SCHEMA
from deepcurl.study.new_classes import load_member_artifacts
from deepcurl.study.reviewed_dataset import ReviewedDataset, load_reviewed_dataset
from deepcurl.study.snapshot_store import (
    SNAPSHOT_KEY,
    SnapshotPaths,
    lock_snapshot_directory,
    validate_snapshot_directory,
)
from deepcurl.utils.files import wrap_corruption_errors
from deepcurl.utils.parquet import Row, read_metadata, read_rows, to_arrow_array, write_rows, write_table

MAX_ATTEMPT_COUNT = 5
SNAPSHOT_RELIABILITY_SCHEMA = RELIABILITY_SCHEMA | {
    "member_count": int,
    "min_member_count": int,
    "planned_reliability": float,
}
OMITTED_COLUMNS_BY_STEP = {
    "attach": "human and extra scores",
    "survey": "the columns on duplicates, outliers and image quality",
    "second_opinion": "label_error_probability, label_issue and suggested_label",
}


@dataclass(frozen=True)
class _Scores:
    """The content of `scores.parquet` and `reliability.parquet`."""

    columns: dict[str, Any]
    metadata: dict[str, Any]
    reliability_rows: list[Row]
    notes: list[str]  # what was omitted, and why


@dataclass(frozen=True)
class _Snapshot:
    scores: _Scores
    member_counts: dict[str, np.ndarray]  # (N,) by score
    member_rows: list[Row]
    summary: SnapshotSummary


def create_snapshot(paths: StudyPaths) -> SnapshotSummary:
    """Write the scores of the finished members to `paths.snapshot`. No lock of a run is taken."""
    snapshot_paths = SnapshotPaths(paths)
    validate_snapshot_directory(snapshot_paths)
    snapshot = _compute_consistent_snapshot(paths)
    scores, summary = snapshot.scores, snapshot.summary
    description = {
        "created_at": datetime.now(UTC).isoformat(),
        "members": {name: summary.list_valid_members(name) for name in summary.ensembles},
        "configured_members": {name: ensemble.members for name, ensemble in summary.ensembles.items()},
        "notes": scores.notes,
    }
    metadata = {SNAPSHOT_KEY: description}
    with lock_snapshot_directory(snapshot_paths):
        write_rows(snapshot_paths.members, snapshot.member_rows, MEMBERS_SCHEMA, metadata)
        write_rows(snapshot_paths.reliability, summary.reliability_rows, SNAPSHOT_RELIABILITY_SCHEMA, metadata)
        write_table(snapshot_paths.member_counts, {"id": scores.columns["id"], **snapshot.member_counts}, metadata)
        write_table(snapshot_paths.scores, scores.columns, scores.metadata | metadata)
    return summary


def _compute_consistent_snapshot(paths: StudyPaths) -> _Snapshot:
    """Start again whenever a run has replaced a file that was read."""
    for _ in range(MAX_ATTEMPT_COUNT):
        try:
            work = find_finished_work(paths)
        except FileNotFoundError:  # deleted between its check and its read
            continue
        try:
            snapshot = _compute_snapshot(work)
        except Exception:  # files of two runs may be incompatible in any way
            if not work.has_changed():
                raise
        else:
            if not work.has_changed():
                return snapshot
    raise DeepCurlError(f"a run keeps replacing the finished results in {paths.directory}: try again later")


def _compute_snapshot(work: FinishedWork) -> _Snapshot:
    paths, settings = work.paths, work.settings
    if not work.count_members():
        causes = [
            f"{name}: {text}"
            for name in settings.ensembles
            for text in describe_unused_members(work.member_states[name])
        ]
        details = f" ({'; '.join(causes)})" if causes else ""
        raise DeepCurlError(f"no member has finished in {paths.directory}{details}")
    missing_steps = _list_missing_steps(work)
    # A current member has waited for `decide`, so that file has the rows of the prepared data. Format 1 has none.
    use_decisions = work.watch_files(paths.decided) or paths.decided.exists()
    reviewed = load_reviewed_dataset(paths, "survey" not in missing_steps, use_decisions)
    labels, groups = reviewed.data.labels, reviewed.data.groups
    artifacts = {
        name: load_member_artifacts(paths.get_ensemble(name), ensemble, settings.seed, reviewed, indices)
        for name, ensemble in settings.ensembles.items()
        if (indices := work.list_members(name))
    }
    member_rows = list_member_rows(
        {name: compute_member_statuses(artifacts[name], labels, groups) for name in artifacts}
    )
    members = {}
    for name in artifacts:
        with suppress(DeepCurlError):  # it has no valid member with the first holdout fraction
            members[name] = EnsembleMembers(name, settings.ensembles[name], artifacts[name], labels, groups)
    if not members:
        raise DeepCurlError(
            f"no finished member in {paths.directory} can be scored: each has diverged or collapsed (lower `lr`), "
            "or does not use the first `holdout` fraction"
        )

    if is_complete := work.is_complete:
        scores = _read_final_scores(paths)
    else:
        scores = _compute_scores(work, reviewed, members, artifacts, member_rows, missing_steps)
    counts = {
        column: replace(
            count,
            by_example=count.by_example
            * to_arrow_array(scores.columns[column]).is_valid().to_numpy(zero_copy_only=False),
        )
        for column, count in count_members(settings.ensembles, members).items()
        if column in scores.columns
    }
    is_retained = ~reviewed.is_dropped
    summary = SnapshotSummary(
        path=SnapshotPaths(paths).scores,
        ensembles=settings.ensembles,
        member_states=work.member_states,
        member_rows=member_rows,
        scored_ensembles=list(members),
        reliability_rows=[
            _extend_reliability_row(row, counts.get(row["score"]), is_retained) for row in scores.reliability_rows
        ],
        example_count=int(is_retained.sum()),
        unscored_count=int((counts[DIFFICULTY.name].by_example[is_retained] == 0).sum()),
        notes=scores.notes,
        final_path=paths.scores if is_complete else None,
    )
    return _Snapshot(scores, {column: count.by_example for column, count in counts.items()}, member_rows, summary)


def _list_missing_steps(work: FinishedWork) -> list[str]:
    """Return the steps of `OMITTED_COLUMNS_BY_STEP` that the study has, and that have no current output."""
    paths = work.paths
    outputs = {ATTACH: paths.attached, SURVEY: paths.survey}
    if work.settings.second_opinion:
        outputs[SECOND_OPINION] = paths.second_opinion
    steps = [name[0] for name, path in outputs.items() if not (work.is_job_current(name) and work.watch_files(path))]
    if "survey" not in steps and "duplicate_similarity" not in pq.read_schema(paths.survey).names:
        steps.append("survey")  # an earlier release's has none of the present measurements
    return steps


def _read_final_scores(paths: StudyPaths) -> _Scores:
    """Return the final tables, which need neither the code of custom scores nor the formulas of their release."""
    with wrap_corruption_errors(paths.scores):
        table = pq.ParquetFile(paths.scores).read()
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return _Scores(columns, read_metadata(paths.scores), read_rows(paths.reliability), notes=[])


def _compute_scores(
    work: FinishedWork,
    reviewed: ReviewedDataset,
    members: dict[str, EnsembleMembers],
    artifacts: dict[str, list[MemberArtifacts]],
    member_rows: list[Row],
    missing_steps: list[str],
) -> _Scores:
    settings = work.settings
    notes = [f"Omitted {OMITTED_COLUMNS_BY_STEP[step]}: the rule `{step}` has not finished." for step in missing_steps]
    if work.paths.decided.exists() and not work.is_job_current(DECIDE):
        notes.append("The latest run has not applied its decisions file, so the labels are those of the run before.")
    ensembles = settings.ensembles | {name: _remove_failing_scores(members[name], notes) for name in members}
    source, attachments = select_fields(DatasetSettings, settings), select_fields(AuxiliaryData, settings)
    result, issue_metadata = score_members(
        work.paths,
        reviewed,
        source,
        attachments,
        ensembles,
        {name: artifacts[name] for name in members},
        use_rescoring=bool(settings.second_opinion),
        missing_steps=missing_steps,
    )
    serialized_settings = serialize_score_settings(source, attachments, settings.ensembles, settings.second_opinion)
    provenance = build_provenance(serialized_settings, reviewed.data, member_rows)
    metadata = {**provenance, "columns": result.table.column_metadata, **issue_metadata}
    return _Scores(result.table.columns, metadata, result.table.reliability_rows, notes)


def _remove_failing_scores(members: EnsembleMembers, notes: list[str]) -> Ensemble:
    """Return the ensemble's settings without the custom scores that fail on its first member, and add `notes`."""
    settings, scores = members.settings, {}
    member = next(members.load_members(members.primary, settings.calibration))
    for name, score in settings.scores.items():
        try:
            compute_custom_score(score, member)
        except DeepCurlError as error:
            notes.append(f"Omitted the custom score {name!r}: {error}")
        else:
            scores[name] = score
    return replace(settings, scores=scores)


def _extend_reliability_row(row: Row, counts: MemberCounts | None, is_retained: np.ndarray) -> Row:
    """Return `row` with the columns of `SNAPSHOT_RELIABILITY_SCHEMA`. A score from annotators has no `counts`."""
    row = dict.fromkeys(SNAPSHOT_RELIABILITY_SCHEMA) | {
        name: None if isinstance(value, float) and math.isnan(value) else value for name, value in row.items()
    }
    effective_count = row.pop("effective_count", row["count"])
    if counts is None:
        return row
    planned_reliability = row["reliability"]
    if planned_reliability is not None and counts.unfinished:
        length_factor = (row["count"] + counts.unfinished) / effective_count
        planned_reliability = apply_spearman_brown(planned_reliability, length_factor)
    return row | {
        "member_count": counts.total,
        "min_member_count": int(counts.by_example[is_retained].min()),
        "planned_reliability": planned_reliability,
    }
