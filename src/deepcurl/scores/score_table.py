"""Assemble the score columns of a study, each with its description, direction and reliability."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from deepcurl.config.schema import Ensemble
from deepcurl.scores import formulas, registry
from deepcurl.scores.aggregation import (
    EnsembleMembers,
    EnsembleScores,
    PredictionAccumulator,
    SplitHalves,
    aggregate_members,
    compute_difficulty,
    list_independent_ensembles,
)
from deepcurl.scores.inputs import ScoreInputs
from deepcurl.scores.member_status import MemberStatus
from deepcurl.scores.reliability import estimate_reliability, split_votes
from deepcurl.utils.hashing import create_rng

RELIABILITY_SCHEMA = {
    "score": str,
    "observers": str,
    "count": int,
    "split_half": float,
    "reliability": float,
    "needed_for_0.9": float,
}


class ScoreTable:
    """The columns of `scores.parquet` with their metadata, and the rows of `reliability.parquet`."""

    def __init__(self) -> None:
        self.columns: dict[str, Any] = {}
        self.column_metadata: dict[str, dict[str, str | None]] = {}
        self.reliability_rows: list[dict[str, Any]] = []

    def add_column(
        self, name: str, values: Any, description: str, high: str | None = None, source: str | None = None
    ) -> None:
        """Append `values` (N,). `high` is "easy" or "hard" for a score, and None for a column without a direction."""
        self.columns[name] = values
        self.column_metadata[name] = {"high": high, "meaning": description, "source": source}

    def add_issue_column(self, name: str, values: Any, description: str) -> None:
        """Insert `values` (N,) before the first column of an ensemble."""
        names = list(self.columns)
        sources = [self.column_metadata[column]["source"] or "" for column in names]
        names.insert(next(index for index, source in enumerate(sources) if source.startswith("ensemble")), name)
        self.add_column(name, values, description)
        self.columns = {column: self.columns[column] for column in names}
        self.column_metadata = {column: self.column_metadata[column] for column in names}

    def add_reliability(self, name: str, observers: str, count: int, estimates: dict[str, float] | None) -> None:
        """Append the `estimates` of the score `name`, which averages `count` `observers` ("members" or "voters")."""
        row = dict.fromkeys(RELIABILITY_SCHEMA) | {"score": name, "observers": observers, "count": count}
        self.reliability_rows.append(row | (estimates or {}))


class ScoringResult(NamedTuple):
    table: ScoreTable
    probabilities: np.ndarray  # (N, C) mean calibrated held-out probabilities; NaN for a row that has none
    logits: np.ndarray  # (N, C) the mean of the corresponding log-probabilities
    disagreement: float | None  # the largest fraction of examples on which two pretrained frozen models differ
    member_statuses: dict[str, list[MemberStatus]]  # by ensemble name


def compute_scores(inputs: ScoreInputs) -> ScoringResult:
    """Compute every score that `inputs` supports: `difficulty`, and the ensemble, human and extra scores."""
    ensembles, example_count = inputs.ensembles, len(inputs.labels)
    independent_names = list_independent_ensembles(
        ensembles, {name: len(artifacts) for name, artifacts in inputs.members.items()}
    )
    members = {
        name: EnsembleMembers(name, ensembles[name], artifacts, inputs.labels, inputs.groups)
        for name, artifacts in inputs.members.items()
    }
    predictions = PredictionAccumulator(example_count, len(inputs.class_names))
    relabeled_mask = np.zeros(example_count, bool) if inputs.relabeled_mask is None else inputs.relabeled_mask
    dropped_mask = np.zeros(example_count, bool) if inputs.dropped_mask is None else inputs.dropped_mask
    results = {
        name: aggregate_members(
            members[name], predictions if name in independent_names else None, relabeled_mask, dropped_mask
        )
        for name in members
    }

    table = ScoreTable()
    table.add_column("id", inputs.ids, "The image's path within the dataset, or its row index.")
    table.add_column("label", inputs.class_names[inputs.labels], "The class name, after any label noise or decision.")
    if inputs.clean_labels is not None:
        table.add_column("clean_label", inputs.class_names[inputs.clean_labels], "The label before label noise.")
    _add_difficulty(table, [members[name] for name in independent_names], [results[name] for name in independent_names])
    prefixes = registry.get_column_prefixes(list(ensembles))
    for name in members:
        _add_ensemble_scores(table, name, prefixes[name], members[name], results[name])
    if inputs.votes:
        _add_human_scores(table, inputs.votes, inputs)
    custom_columns = registry.list_custom_columns(ensembles)
    for name, column in registry.name_extra_columns(list(inputs.extra_scores), list(ensembles), custom_columns).items():
        values, high = inputs.extra_scores[name]
        table.add_column(column, values, "A score from the `extra_scores` file.", high, "extra")

    probabilities, logits = predictions.compute_means(dropped_mask)
    disagreement = _compute_disagreement(ensembles, results, dropped_mask)
    return ScoringResult(table, probabilities, logits, disagreement, {name: members[name].statuses for name in members})


def _compute_disagreement(
    ensembles: dict[str, Ensemble], results: dict[str, EnsembleScores], dropped_mask: np.ndarray
) -> float | None:
    """Return the largest fraction of retained rows on which two distinct pretrained frozen models differ."""
    predictions_by_model = {
        ensemble.model: results[name].predicted_classes[~dropped_mask]
        for name, ensemble in ensembles.items()
        if name in results and ensemble.frozen and ensemble.pretrained_name
    }
    pairs = combinations(predictions_by_model.values(), 2)
    return max((float(np.mean(first != second)) for first, second in pairs), default=None)


def _add_difficulty(table: ScoreTable, ensembles: list[EnsembleMembers], results: list[EnsembleScores]) -> None:
    score = registry.DIFFICULTY
    values = compute_difficulty([result.means for result in results])
    table.add_column(score.name, values, score.description, score.high, "all")
    halves = _combine_difficulty_halves(results) if all("margin" in result.split_halves for result in results) else None
    member_count = sum(len(members.primary) for members in ensembles)
    _add_member_reliability(table, score.name, halves, member_count, sum(members.cycle_length for members in ensembles))


def _combine_difficulty_halves(results: list[EnsembleScores]) -> SplitHalves:
    first, second = (
        compute_difficulty(
            [{name: halves.means[index] for name, halves in result.split_halves.items()} for result in results]
        )
        for index in (0, 1)
    )
    margins = [result.split_halves["margin"] for result in results]
    return SplitHalves(
        (first, second), sum(halves.half_size for halves in margins), sum(halves.total_size for halves in margins)
    )


def _add_member_reliability(
    table: ScoreTable, column: str, halves: SplitHalves | None, member_count: int, cycle_length: int
) -> None:
    """Append the reliability of `column`. The row's `effective_count`, which only a snapshot uses, is not stored."""
    estimates = None
    if halves:
        estimates = estimate_reliability(*halves.means, halves.half_size, halves.total_size, cycle_length)
        estimates["effective_count"] = halves.total_size
    table.add_reliability(column, "members", member_count, estimates)


def _add_ensemble_scores(
    table: ScoreTable, ensemble_name: str, prefix: str, members: EnsembleMembers, result: EnsembleScores
) -> None:
    member_count = len(members.primary)
    for name, score in registry.get_member_scores(members.settings).items():
        column = prefix + name
        table.add_column(column, result.means[name], score.description, score.high, f"ensemble {ensemble_name}")
        table.add_column(f"{column}_se", result.standard_errors[name], f"The standard error of {column} over members.")
        _add_member_reliability(table, column, result.split_halves.get(name), member_count, members.cycle_length)
    if "layers" in members.settings.artifact_names:
        train_depth, val_depth = result.means["prediction_depth_train"], result.means["prediction_depth_val"]
        groups = formulas.assign_depth_groups(train_depth, val_depth, len(members.primary[0].layers))
        description = "The quadrant of the training and held-out prediction depths."
        table.add_column(f"{prefix}depth_group", pa.array(groups, pa.string()), description)


def _add_human_scores(table: ScoreTable, vote_columns: dict[str, np.ndarray], inputs: ScoreInputs) -> None:
    counts = vote_columns["votes"]
    labels = inputs.labels if inputs.clean_labels is None else inputs.clean_labels
    mean_vote_count = float(counts.sum(1)[counts.any(1)].mean())
    all_votes = registry.Votes(formulas.compute_vote_fractions(counts), labels, vote_columns["reaction_time"])
    first_half, second_half = (
        registry.Votes(formulas.compute_vote_fractions(half), labels, np.full(len(labels), np.nan))
        for half in split_votes(counts, create_rng(inputs.seed, "voters"))
    )
    for name in inputs.human_score_names:
        score = registry.HUMAN_SCORES[name]
        table.add_column(name, score.compute_values(all_votes), score.description, score.high, "human")
        estimates = estimate_reliability(
            score.compute_values(first_half), score.compute_values(second_half), mean_vote_count / 2, mean_vote_count
        )
        table.add_reliability(name, "voters", round(mean_vote_count), estimates)
