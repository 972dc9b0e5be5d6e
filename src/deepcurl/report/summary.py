"""The summary of a scored study: as numbers, for `summary.json`, and as the terminal's text."""

import json
import shlex
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from deepcurl.data.decisions.notices import read_decision_notices
from deepcurl.data.sources.description import format_truncated_list
from deepcurl.paths import SIGNATURE, StudyPaths
from deepcurl.report import issues
from deepcurl.report.annotators import describe_annotations, summarize_annotations
from deepcurl.report.formatting import format_count
from deepcurl.report.reliability import ReliabilitySummary, summarize_reliability
from deepcurl.report.study import Study
from deepcurl.report.tables import group_rows
from deepcurl.scores.registry import DIFFICULTY
from deepcurl.utils.files import read_json, wrap_corruption_errors, write_json
from deepcurl.utils.parquet import Row, read_metadata, read_rows

BASELINE_NAMES = {"iid": "i.i.d.", "random": "the random order"}
MAX_SMALL_CLASS_NAMES = 20
ARM_COLUMNS = ("curriculum", "arm", "schedule", "order", "score", "keep", "test_accuracy")
CONTRAST_COLUMNS = ("verdict", "gain", "low", "high", "p_holm")
type Summary = dict[str, Any]


def build_summary(paths: StudyPaths) -> Summary:
    """Return the content of `summary.json` for the study in `paths`, computed from its tables.

    Only the outputs of the steps up to `scores` are required. An issue type that was not checked has the count 0 in
    `issue_counts`, and the reason in `unchecked_issues`. docs/publishing.md lists the keys.
    """
    study = Study(paths, curricula=False)
    return _collect_summary(study, summarize_reliability(study), _has_verdict(paths))


def write_summary(study: Study, curricula: bool) -> None:
    """Write `summary.json`. `curricula` is whether `study` has a verdict."""
    summary = _collect_summary(study, summarize_reliability(study), curricula)
    write_json(study.paths.summary, {"signature": SIGNATURE, **summary})


def summarize_study(paths: StudyPaths, curricula: bool | None = None) -> list[str]:
    """Return the summary's lines for the study in `paths`, with a line for each arm if `curricula` is true.

    By default `curricula` is whether the study has a verdict. Only the result tables are required, so `prepared/` may
    have been deleted.
    """
    study = Study(paths, curricula=False)
    reliability = summarize_reliability(study)
    summary = _collect_summary(study, reliability, _has_verdict(paths) if curricula is None else curricula)
    lines = [
        *_describe_scoring(study, summary),
        reliability.estimate.summary_line,
        *_describe_label_issues(summary),
        *(describe_annotations(summary["annotations"], study.item_name) if summary["annotations"] else []),
        *_describe_other_issues(study),
    ]
    if (correlation := summary["annotator_correlation"]) and correlation["low"] is not None:
        interval = "{spearman:.3f} ({low:.3f} to {high:.3f})".format(**correlation)
        lines.append(f"Agreement of difficulty with annotators: {interval}.")
    lines += map(_describe_arm, summary["curricula"])
    if any(summary["issue_counts"].values()):
        option = issues.format_decisions_option(study)
        lines.append(f"Next: review these in the report, save, and run again with `{option}`.")
    if any(summary["decision_counts"].values()):
        lines.append(f"To export the cleaned dataset: deepcurl export {shlex.quote(str(paths.directory))} DEST")
    if summary["annotations"]:
        lines.append(f"Annotators: {paths.annotators}")
    return [*lines, f"Scores: {paths.scores}", f"Report: {paths.report}"]


def _has_verdict(paths: StudyPaths) -> bool:
    """`verdict.parquet` remains after the curricula have been removed from the config."""
    return paths.verdict.exists() and (not paths.settings.exists() or bool(read_json(paths.settings).get("curricula")))


def _collect_summary(study: Study, reliability: ReliabilitySummary, curricula: bool) -> Summary:
    paths, classes = study.paths, study.class_values
    has_estimate = reliability.estimate.is_available
    with wrap_corruption_errors(paths.skipped):
        skipped_count = pq.read_metadata(paths.skipped).num_rows if paths.skipped.exists() else 0
    summary = {
        "example_count": study.retained_count,
        "class_count": len(classes),
        "issue_counts": {issue_type: len(rows) for issue_type, rows in study.issue_rows.items()},
        "unchecked_issues": _explain_unchecked_issues(study, reliability),
        "wrong_labels": study.wrong_labels if has_estimate else None,
        "checked_label_count": study.checked_count,
        "expected_true_flags": study.expected_true_flags,
        "most_flagged_classes": [
            {"class": classes[label], "count": count} for label, count in issues.find_most_flagged_classes(study)
        ],
        "most_confused_classes": [
            {"classes": [classes[label], classes[prediction]], "count": count}
            for label, prediction, count in issues.compute_confusion_matrix(study).pairs
        ],
        "small_classes": study.metadata.get("too_small", []),
        "quality_counts": study.table["quality_issue"].iloc[study.issue_rows["quality"]].value_counts().to_dict(),
        "comparison_sets": [
            {
                "name": study.get_comparison_set_name(part),
                "example_count": example_count,
                "leaked_count": issues.count_leaked_examples(study, part),
            }
            for part, example_count in study.comparison_set_sizes.items()
        ],
        "decision_counts": {
            action: int(study.table["decision"].isin([action]).sum()) for action in ("keep", "relabel", "drop")
        },
        "decision_notices": read_decision_notices(paths),
        "unscored_count": reliability.unscored_count,
        "skipped_count": skipped_count,
        "excluded_test_count": read_json(paths.test.summary)["shared"] if paths.test.summary.exists() else 0,
        "held_out_accuracies": {
            ensemble["name"]: float(np.mean(ensemble["accuracies"])) for ensemble in reliability.ensembles
        },
        "has_low_accuracy": bool(reliability.has_low_accuracy),
        "excluded_members": [
            {key: member[key] for key in ("ensemble", "member", "status")} for member in reliability.failed_members
        ],
        "annotations": summarize_annotations(study),
        "annotator_correlation": _read_annotator_correlation(study),
        "curricula": _read_arms(paths) if curricula else [],
    }
    strict_summary: Summary = json.loads(json.dumps(summary), parse_constant=lambda name: None)  # NaN becomes null
    return strict_summary


def _explain_unchecked_issues(study: Study, reliability: ReliabilitySummary) -> dict[str, str]:
    """Return the reason for each issue type that the study could not have detected."""
    checked_types = {issue.issue_type for issue in issues.count_issues(study)}
    if not reliability.estimate.is_available and not len(study.issue_rows["label"]):
        checked_types.discard("label")
    default = "an earlier release scored the study" if study.has_embeddings else "the data has no images or embeddings"
    reasons = {
        "label": "the models are too close to chance" if study.checked_count else "no class has enough scored examples",
        "leak": "there is no other split, `test` or `against` to compare with",
        "quality": default if study.has_images else "the data has no images",
    }
    if not study.has_embeddings:
        reasons["leak"] = default
    elif not study.paths.leaks.exists():
        reasons["leak"] = "the search for leaks has not run"
    return {name: reasons.get(name, default) for name in study.issue_rows if name not in checked_types}


def _read_annotator_correlation(study: Study) -> Row | None:
    """A run that stops at `scores` writes no correlations, and may leave those of other settings."""
    path = study.paths.correlations
    if not path.exists() or any(
        read_metadata(path).get(key) != study.metadata[key] for key in ("settings", "data_hash")
    ):
        return None
    correlation = study.annotator_correlations.get(DIFFICULTY.name)
    return {key: correlation[key] for key in ("spearman", "low", "high")} if correlation else None


def _read_arms(paths: StudyPaths) -> list[Row]:
    """Return each arm of `verdict.parquet`, with its contrasts by baseline in `against`."""
    return [
        {key: rows[0].get(key) for key in ARM_COLUMNS}
        | {"against": {row["against"]: {key: row.get(key) for key in CONTRAST_COLUMNS} for row in rows}}
        for rows in group_rows(read_rows(paths.verdict), "arm").values()
    ]


def _describe_scoring(study: Study, summary: Summary) -> list[str]:
    """Describe what was scored, decided and excluded, and each ensemble's accuracy."""
    total = format_count(summary["example_count"], study.item_name)
    if unscored_count := summary["unscored_count"]:
        lines = [
            f"Scored only {summary['example_count'] - unscored_count:,} of {total}: "
            f"{format_count(unscored_count, 'has', 'have')} no difficulty and no label check, "
            "because the members that held them out failed. Lower `lr`."
        ]
    else:
        lines = [f"Scored {total} in {summary['class_count']:,} classes."]
    if decisions := issues.describe_applied_decisions(study):
        lines.append(f"Decided so far: {decisions}.")
    lines += summary["decision_notices"]
    if skipped_count := summary["skipped_count"]:
        lines.append(f"Skipped {skipped_count:,} unreadable or unlabeled: see {study.paths.skipped}")
    if overlap_count := summary["excluded_test_count"]:
        overlap = format_count(overlap_count, f"test {study.item_name}")
        lines.append(f"Excluded {overlap} whose content or group is also in the training data.")
    for member in summary["excluded_members"]:
        lines.append(f"Excluded member {member['member']} of {member['ensemble']}, which {member['status']}.")
    accuracies = (f"{name} {accuracy:.1%}" for name, accuracy in summary["held_out_accuracies"].items())
    return [*lines, f"Held-out accuracy: {', '.join(accuracies)}."]


def _quote_class(name: object) -> str:
    return repr(str(name))


def _describe_label_issues(summary: Summary) -> list[str]:
    flag_count, checked_count = summary["issue_counts"]["label"], summary["checked_label_count"]
    lines = []
    if summary["wrong_labels"]:
        scope = f" of the {checked_count:,} that could be checked" if checked_count < summary["example_count"] else ""
        expectation = f"; expect about {summary['expected_true_flags']:,.0f} to be wrong" if flag_count else ""
        lines.append(f"Flagged labels: {flag_count:,}{scope} ({flag_count / checked_count:.1%}){expectation}.")
    if flag_count:
        class_counts = (f"{row['count']:,} in {_quote_class(row['class'])}" for row in summary["most_flagged_classes"])
        lines.append(f"Most flags: {', '.join(class_counts)}.")
    if pairs := summary["most_confused_classes"]:
        pair_counts = (f"{' with '.join(map(_quote_class, pair['classes']))} ({pair['count']:,})" for pair in pairs)
        lines.append(f"Most confused: {', '.join(pair_counts)}.")
    if summary["small_classes"]:
        small_classes = format_truncated_list(list(map(_quote_class, summary["small_classes"])), MAX_SMALL_CLASS_NAMES)
        lines.append(f"Classes too small to check: {small_classes}.")
    if summary["has_low_accuracy"]:
        caveat = ", and many flags may be prediction errors" if flag_count else ""
        lines.append(f"The models' accuracy is low: the estimate is imprecise{caveat}.")
    return lines


def _describe_other_issues(study: Study) -> list[str]:
    detected, absent = [], []
    for issue in issues.count_issues(study):
        if issue.issue_type == "label":
            continue
        if issue.row_count:
            detail = f" ({issue.detail})" if issue.detail else ""
            detected.append(f"{issue.row_count:,} {issue.name}{detail}")
        else:
            absent.append(f"no {issue.name}")
    lines = []
    if detected:
        lines.append(f"Also found: {'; '.join(detected)}.")
    if absent:
        lines.append(f"Found {', '.join(absent)}.")
    return lines


def _describe_arm(arm: Row) -> str:
    """Describe one entry of the summary's `curricula`.

    A gain over i.i.d. may come from the pacing alone, so the comparison with the random order is on the same line.
    """
    arm_name = " ".join(str(arm[key]) for key in ("schedule", "order", "score") if arm[key])
    results = [
        f"against {name}: {_describe_contrast(arm['against'][baseline])}"
        for baseline, name in BASELINE_NAMES.items()
        if baseline in arm["against"]
    ]
    return f"Curriculum {arm['curriculum']}, {arm_name}, {'; '.join(results)}."


def _describe_contrast(row: Row) -> str:
    if row["low"] is None:
        return str(row["verdict"])
    return f"{row['verdict']} ({100 * row['gain']:+.1f} points, {100 * row['low']:+.1f} to {100 * row['high']:+.1f})"
