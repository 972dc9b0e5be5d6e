"""The rules of `scores.smk`: aggregate the members into scores, then diagnose and correlate them."""

import importlib.metadata
from collections.abc import Collection
from typing import Any

import numpy as np

from deepcurl.config.schema import AuxiliaryData, DatasetSettings, Ensemble
from deepcurl.config.serialization import to_json_value
from deepcurl.data.dataset import PreparedDataset
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.steps import JobContext
from deepcurl.scores.aggregation import EnsembleMembers
from deepcurl.scores.calibration import CALIBRATION_METHODS
from deepcurl.scores.calibration_metrics import (
    CALIBRATION_METRICS,
    compute_reliability_diagram,
    evaluate_calibration,
    pool_held_out_probabilities,
)
from deepcurl.scores.correlations import compute_correlations
from deepcurl.scores.formulas import compute_vote_fractions
from deepcurl.scores.inputs import MemberArtifacts, ScoreInputs
from deepcurl.scores.layer_profile import compute_layer_profile
from deepcurl.scores.member_status import VALID_STATUS, MemberStatus
from deepcurl.scores.registry import HUMAN_SCORES, get_column_prefixes, is_circular_pair
from deepcurl.scores.score_table import RELIABILITY_SCHEMA, ScoringResult, compute_scores
from deepcurl.study.new_classes import load_member_artifacts
from deepcurl.study.reviewed_dataset import ReviewedDataset, extend_classes, load_reviewed_dataset, read_votes
from deepcurl.study.score_store import read_hardness
from deepcurl.utils.files import read_json
from deepcurl.utils.hashing import create_rng
from deepcurl.utils.parquet import Row, read_arrays, read_metadata, read_provenance, write_rows, write_table
from deepcurl.utils.ranking import compute_auc
lazy from deepcurl.study.decision_status import record_scored_version
lazy from deepcurl.study.issue_columns import add_decision_columns, add_image_issue_columns, add_label_issue_columns

RECORDED_PACKAGES = ("deepcurl", "torch", "timm", "numpy", "scipy", "pyarrow", "faiss-cpu", "faiss-gpu", "snakemake")

MEMBERS_SCHEMA = {"ensemble": str, "member": int, "holdout": float, "cycle": int, "accuracy": float, "status": str}
CALIBRATION_SCHEMA = {"ensemble": str, "method": str, "n": int, "temperature": float}
CALIBRATION_SCHEMA |= {name + suffix: float for suffix in ("", "_se") for name in CALIBRATION_METRICS}
BINS_SCHEMA = {"ensemble": str, "method": str, "bin": int, "examples": int, "confidence": float, "accuracy": float}
LAYERS_SCHEMA = {"ensemble": str, "group": str, "depth": int, "layer": str, "n": int}
LAYERS_SCHEMA |= {"accuracy": float, "confidence": float}
DETECTION_SCHEMA = {"score": str, "auc": float, "precision": float, "recall": float, "f1": float}
CONFUSION_SCHEMA = {"label": str, "vote": str, "votes": int, "share": float}
CORRELATIONS_SCHEMA = {"score_a": str, "score_b": str, "spearman": float, "low": float, "high": float, "n": int}


def write_scores(
    context: JobContext,
    source: DatasetSettings,
    attachments: AuxiliaryData,
    ensembles: dict[str, Ensemble],
    second_opinion: str | None,
) -> None:
    """Write every example's scores and issues, the mean probabilities, the members' status and the reliabilities.

    A study with annotations also gets each annotator's accuracy. The scores are defined in `scores/registry.py`.
    """
    paths = context.paths
    reviewed = load_reviewed_dataset(paths)
    members = {
        name: load_member_artifacts(paths.get_ensemble(name), ensemble, source.seed, reviewed)
        for name, ensemble in ensembles.items()
    }
    result, issue_metadata = score_members(
        paths, reviewed, source, attachments, ensembles, members, use_rescoring=bool(second_opinion)
    )
    member_rows = list_member_rows(result.member_statuses)
    settings = serialize_score_settings(source, attachments, ensembles, second_opinion)
    provenance = build_provenance(settings, reviewed.data, member_rows)
    write_rows(paths.members, member_rows, MEMBERS_SCHEMA, provenance)
    write_rows(paths.reliability, result.table.reliability_rows, RELIABILITY_SCHEMA, provenance)
    if result.table.annotator_columns:
        write_table(paths.annotators, result.table.annotator_columns, provenance)
    else:
        paths.annotators.unlink(missing_ok=True)

    data = reviewed.data
    classes = extend_classes(read_json(paths.attached)["classes"], data.summary["classes"])  # in the source's order
    class_indices = {name: index for index, name in enumerate(data.summary["classes"])}
    probabilities = result.probabilities.take([class_indices[name] for name in classes], axis=1)
    write_table(
        paths.probabilities, {"id": data.ids, "probabilities": probabilities}, {**provenance, "classes": classes}
    )
    metadata = {**provenance, "columns": result.table.column_metadata, **issue_metadata}
    write_table(paths.scores, result.table.columns, metadata)
    record_scored_version(paths)


def score_members(
    paths: StudyPaths,
    reviewed: ReviewedDataset,
    source: DatasetSettings,
    attachments: AuxiliaryData,
    ensembles: dict[str, Ensemble],
    members: dict[str, list[MemberArtifacts]],
    *,
    use_rescoring: bool,
    missing_steps: Collection[str] = (),
) -> tuple[ScoringResult, dict[str, Any]]:
    """Return the scores and issues that `members` give, and the issues' entries for the table's metadata.

    `members` may lack any of the members and `ensembles`. The columns that need the output of one of `missing_steps`
    (`attach`, `survey` or `second_opinion`) are omitted. No file is written.
    """
    data, data_classes = reviewed.data, reviewed.data.summary["classes"]
    auxiliary = {} if "attach" in missing_steps else read_json(paths.attached)
    extra_scores = read_arrays(paths.extra) if auxiliary.get("extra") else {}
    inputs = ScoreInputs(
        ids=data.ids,
        class_names=data.get_class_names(np.arange(data.class_count)),
        labels=data.labels,
        clean_labels=data.clean_labels if source.label_noise else None,
        ensembles=ensembles,
        members=members,
        seed=source.seed,
        votes=read_votes(paths, data_classes) if auxiliary.get("votes") else None,
        human_score_names=auxiliary.get("human", ()),
        extra_scores={
            name: (values, "easy" if name in attachments.extra_easy else "hard")
            for name, values in extra_scores.items()
        },
        relabeled_mask=data.labels != reviewed.original_labels,
        dropped_mask=reviewed.is_dropped,
        groups=data.groups,
    )
    result, issue_metadata = compute_scores(inputs), {}
    if "second_opinion" not in missing_steps:
        annotations = auxiliary.get("annotations")
        embedded_ensembles = {} if "survey" in missing_steps else ensembles
        issue_metadata = add_label_issue_columns(
            paths, reviewed, result, use_rescoring, bool(annotations), embedded_ensembles
        )
        if annotations:
            issue_metadata["annotations"] = annotations
        classes = extend_classes(auxiliary.get("classes", []), data_classes)  # in the source's order
        issue_metadata["too_small"] = [name for name in classes if name in issue_metadata["too_small"]]
    if "survey" not in missing_steps:
        add_image_issue_columns(paths, reviewed, result.table)
    add_decision_columns(reviewed, result.table)
    return result, issue_metadata


def list_member_rows(member_statuses: dict[str, list[MemberStatus]]) -> list[Row]:
    """Return the rows of `members.parquet`, given the statuses by ensemble name."""
    return [
        {"ensemble": name, **vars(member.split), "cycle": member.split.cycle}
        | {"accuracy": member.accuracy, "status": member.status}
        for name, members in member_statuses.items()
        for member in members
    ]


def serialize_score_settings(
    source: DatasetSettings, attachments: AuxiliaryData, ensembles: dict[str, Ensemble], second_opinion: str | None
) -> dict[str, Any]:
    """Return the `settings` entry of a table's metadata: a subset of the fields of `Study`, as JSON values."""
    settings = {**to_json_value(source), **to_json_value(attachments)}
    return settings | {"ensembles": to_json_value(ensembles), "second_opinion": second_opinion}


def build_provenance(settings: dict[str, Any], data: PreparedDataset, member_rows: list[Row]) -> dict[str, Any]:
    """Return the metadata that all tables of scores share."""
    return {
        "settings": settings,
        "versions": {
            name: package.version
            for name in RECORDED_PACKAGES
            for package in importlib.metadata.distributions(name=name)
        },
        "data_hash": data.summary["hash"],
        "left_out": [
            f"{row['ensemble']} member {row['member']} {row['status']}"
            for row in member_rows
            if row["status"] != VALID_STATUS
        ],
    }


def write_diagnostics(context: JobContext, seed: int, ensembles: dict[str, Ensemble]) -> None:
    """Write calibration, probe accuracy by layer, the detection of flipped labels, and the annotators' confusions."""
    paths = context.paths
    reviewed = load_reviewed_dataset(paths)
    data = reviewed.data
    # Only `label_noise` changes `original_labels`. A relabel decision is not a flip, and it undoes one.
    is_flipped = (reviewed.original_labels != data.clean_labels) & (data.labels == reviewed.original_labels)
    calibration_rows: list[Row] = []
    bin_rows: list[Row] = []
    layer_rows, confusion_rows = [], []

    def add_calibration(row: Row, probabilities: np.ndarray, labels: np.ndarray, is_flipped: np.ndarray) -> None:
        calibration_rows.append(row | evaluate_calibration(probabilities, labels, is_flipped))
        bin_rows.extend(row | bin_row for bin_row in compute_reliability_diagram(probabilities, labels))

    for name, prefix in get_column_prefixes(list(ensembles)).items():
        artifacts = load_member_artifacts(paths.get_ensemble(name), ensembles[name], seed, reviewed)
        members = EnsembleMembers(name, ensembles[name], artifacts, data.labels, data.groups)
        for method in CALIBRATION_METHODS:
            rows, probabilities, temperature = pool_held_out_probabilities(members, method, data.class_count)
            row = {"ensemble": name, "method": method, "temperature": temperature}
            add_calibration(row, probabilities, data.labels[rows], is_flipped[rows])
        for depth_groups in read_arrays(paths.scores, [f"{prefix}depth_group"]).values():  # if it has depths
            layer_rows += [{"ensemble": name, **row} for row in compute_layer_profile(members, depth_groups)]
    if read_json(paths.attached)["votes"]:
        vote_counts = read_arrays(paths.votes, ["votes"])["votes"]
        has_votes = vote_counts.any(1)
        add_calibration(
            {"ensemble": None, "method": "human", "temperature": None},
            compute_vote_fractions(vote_counts[has_votes]),
            data.clean_labels[has_votes],
            np.zeros(has_votes.sum(), bool),
        )
        confusion_rows = _tabulate_confusion(vote_counts, data, read_metadata(paths.votes)["classes"])

    provenance = read_provenance(paths.scores)
    write_rows(paths.calibration, calibration_rows, CALIBRATION_SCHEMA, provenance)
    write_rows(paths.calibration_bins, bin_rows, BINS_SCHEMA, provenance)
    write_rows(paths.layers, layer_rows, LAYERS_SCHEMA, provenance)
    write_rows(
        paths.detection, _evaluate_detection(paths, is_flipped, ~reviewed.is_reviewed), DETECTION_SCHEMA, provenance
    )
    write_rows(paths.human_confusion, confusion_rows, CONFUSION_SCHEMA, provenance)


def _evaluate_detection(paths: StudyPaths, is_flipped: np.ndarray, is_unreviewed: np.ndarray) -> list[Row]:
    """Return how well each score finds the flipped rows among the unreviewed ones, which alone can be flagged."""
    if not (is_flipped := is_flipped[is_unreviewed]).any():
        return []
    empty_row = dict.fromkeys(DETECTION_SCHEMA)
    rows = [
        {**empty_row, "score": name, "auc": compute_auc(values[is_unreviewed], is_flipped)}
        for name, values in read_hardness(paths.scores).items()
    ]
    is_flagged = read_arrays(paths.scores, ["label_issue"])["label_issue"].astype(bool)[is_unreviewed]
    hit_count, flag_count, flip_count = (int(mask.sum()) for mask in (is_flagged & is_flipped, is_flagged, is_flipped))
    flag_metrics = {
        "precision": hit_count / flag_count if flag_count else None,
        "recall": hit_count / flip_count,
        "f1": 2 * hit_count / (flag_count + flip_count),
    }
    return [*rows, {**empty_row, "score": "label_issue", **flag_metrics}]


def _tabulate_confusion(vote_counts: np.ndarray, data: PreparedDataset, classes: list[Any]) -> list[Row]:
    """Return a row for each pair of a label and a class that received votes under it."""
    matrix = np.zeros((data.class_count, vote_counts.shape[1]), np.int64)
    np.add.at(matrix, data.clean_labels, vote_counts)
    fractions = compute_vote_fractions(matrix)
    return [
        {
            "label": str(classes[label]),
            "vote": str(classes[vote]),
            "votes": matrix[label, vote],
            "share": fractions[label, vote],
        }
        for label, vote in zip(*np.nonzero(matrix), strict=True)
    ]


def write_correlations(context: JobContext) -> None:
    """Write the Spearman correlation of each pair of scores, with its bootstrap interval.

    It is null between a human score and one that is not independent of the votes. If the votes are also the study's
    annotations, no other score counts as independent.
    """
    paths = context.paths
    provenance = read_provenance(paths.scores)
    rows = compute_correlations(read_hardness(paths.scores), create_rng(provenance["settings"]["seed"], "bootstrap"))
    are_votes_used = read_metadata(paths.scores).get("annotations", {}).get("equals_votes", False)
    for row in rows:
        names = str(row["score_a"]), str(row["score_b"])
        if is_circular_pair(*names) or (are_votes_used and (names[0] in HUMAN_SCORES) != (names[1] in HUMAN_SCORES)):
            row.update(spearman=None, low=None, high=None)
    write_rows(paths.correlations, rows, CORRELATIONS_SCHEMA, provenance)
