"""The name, direction, description and formula of every score.

Ranks, correlations, the reference table in the docs and the report are derived from these definitions.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from deepcurl.config.schema import Ensemble
from deepcurl.errors import DeepCurlError, build_unknown_name_error
from deepcurl.scores import formulas
from deepcurl.scores.custom import compute_custom_score
from deepcurl.utils.metrics import compute_margin, gather_label_values

if TYPE_CHECKING:
    from deepcurl.scores.member import Member

DEPTH_ORDER = "depth_2d"
"""The ordering by the sum of the two prediction depths. It has a rank, but no score column."""


@dataclass(frozen=True)
class Score:
    name: str
    high: Literal["easy", "hard"]  # what a higher value means
    description: str


@dataclass(frozen=True)
class MemberScore(Score):
    """The mean over members of `compute_values`, which returns one value for each of a member's `rows`."""

    rows: Literal["held_out", "training"]
    compute_values: Callable[["Member"], np.ndarray]
    artifact: str = "logits"  # the artifact that it reads; a score of training rows also requires "dynamics"
    is_enabled: Callable[[Ensemble], bool] = lambda ensemble: True
    all_holdouts: bool = False  # if False, only the members with the first holdout fraction are averaged

    @property
    def uses_recorded_labels(self) -> bool:
        """Whether it depends on the labels at the time of training or probing, which a decision may have changed."""
        return self.rows == "training" or self.artifact == "neighbours"

    def get_rows(self, member: "Member") -> np.ndarray:
        return member.held_out if self.rows == "held_out" else member.training

    def is_available(self, ensemble: Ensemble) -> bool:
        """Return whether `ensemble` enables this score, and its members have the required artifacts."""
        required = {self.artifact, "dynamics" if self.rows == "training" else "logits"}
        return self.is_enabled(ensemble) and required <= ensemble.artifact_names


class Votes(NamedTuple):
    fractions: np.ndarray  # (N, C) annotator votes, normalized by row
    labels: np.ndarray  # (N,) before any label noise
    reaction_time: np.ndarray  # (N,)


@dataclass(frozen=True)
class HumanScore(Score):
    compute_values: Callable[[Votes], np.ndarray]


def _define_dynamics_score(
    name: str,
    high: Literal["easy", "hard"],
    description: str,
    is_enabled: Callable[[Ensemble], bool] = lambda ensemble: True,
) -> MemberScore:
    """Return the score that averages the column `name` of the training dynamics, which `Recorder` computes."""
    return MemberScore(name, high, description, "training", lambda member: member.dynamics[name], is_enabled=is_enabled)


_MEMBER_SCORE_LIST = [
    MemberScore(
        "prediction_depth_val",
        "hard",
        "Prediction depth when held out: the first probe from which the k-NN prediction no longer changes.",
        "held_out",
        lambda member: formulas.compute_prediction_depth(member.neighbors["prediction"][member.held_out]),
        artifact="layers",
    ),
    MemberScore(
        "prediction_depth_train",
        "hard",
        "Prediction depth in the members that trained on the example.",
        "training",
        lambda member: formulas.compute_prediction_depth(member.neighbors["prediction"][member.training]),
        artifact="layers",
    ),
    MemberScore(
        "c_score",
        "easy",
        "Consistency score: the fraction of members that classify the example correctly when it is held out.",
        "held_out",
        lambda member: member.logits.argmax(1) == member.labels,
        all_holdouts=True,
    ),
    MemberScore(
        "confidence",
        "easy",
        "The calibrated held-out probability of the label.",
        "held_out",
        lambda member: np.exp(gather_label_values(member.log_probabilities, member.labels)),
    ),
    MemberScore(
        "loss",
        "hard",
        "The calibrated held-out cross-entropy.",
        "held_out",
        lambda member: -gather_label_values(member.log_probabilities, member.labels),
    ),
    MemberScore(
        "margin",
        "easy",
        "The label's calibrated held-out logit minus the largest logit of another class.",
        "held_out",
        lambda member: compute_margin(member.log_probabilities, member.labels),
    ),
    MemberScore(
        "neighbour_margin",
        "easy",
        "The held-out log-odds of the label against the top other class, in a k-NN vote at the last hidden layer.",
        "held_out",
        lambda member: formulas.compute_neighbor_margin(*member.neighbors["broad_shares"][member.held_out].T),
        artifact="neighbours",
    ),
    MemberScore(
        "angular_gap",
        "easy",
        "The held-out cosine similarity to the label's class vector minus the largest to another class vector.",
        "held_out",
        lambda member: compute_margin(member.read_geometry("cosines"), member.labels),
        artifact="cosines",
    ),
    MemberScore(
        "angular_gap_calibrated",
        "easy",
        "The angular gap after class-wise temperature scaling of the cosine similarities.",
        "held_out",
        lambda member: compute_margin(member.compute_calibrated_cosines(), member.labels),
        artifact="cosines",
        is_enabled=lambda ensemble: ensemble.calibration == "classwise",
    ),
    MemberScore(
        "angular_gap_human",
        "easy",
        "The angular gap with class vectors from the examples with the highest annotator agreement.",
        "held_out",
        lambda member: compute_margin(member.read_geometry("human_cosines"), member.labels),
        artifact="cosines",
        is_enabled=lambda ensemble: ensemble.human_class_vectors,
    ),
    MemberScore(
        "input_margin",
        "easy",
        "The held-out margin divided by the norm of its gradient with respect to the image.",
        "held_out",
        lambda member: formulas.compute_input_margin(
            member.logits, member.labels, member.read_geometry("gradient_norm")
        ),
        is_enabled=lambda ensemble: ensemble.input_margin,
    ),
    _define_dynamics_score(
        "forgetting",
        "hard",
        "The number of transitions from correct to incorrect during training; the epoch count if never correct.",
    ),
    _define_dynamics_score(
        "chance_forgetting",
        "hard",
        "Forgetting events in a control model that is updated with shuffled gradients.",
        is_enabled=lambda ensemble: ensemble.chance_forgetting,
    ),
    _define_dynamics_score(
        "learned_epoch", "hard", "The first epoch, counted from 0, from which the prediction stays correct."
    ),
    _define_dynamics_score("train_loss", "hard", "The uncalibrated cross-entropy at the end of training."),
    _define_dynamics_score("aum", "easy", "Area under the margin: the mean logit margin during training."),
    _define_dynamics_score(
        "el2n", "hard", "The L2 norm of the softmax output minus the one-hot label, after 10% of training."
    ),
    _define_dynamics_score("variability", "hard", "The standard deviation of the label's probability across epochs."),
]
MEMBER_SCORES = {score.name: score for score in _MEMBER_SCORE_LIST}

_HUMAN_SCORE_LIST = [
    HumanScore(
        "human_share",
        "easy",
        "The fraction of annotator votes for the label.",
        lambda votes: gather_label_values(votes.fractions, votes.labels),
    ),
    HumanScore(
        "human_loss",
        "hard",
        "The negative logarithm of the label's vote fraction, which is clipped below at 0.005.",
        lambda votes: formulas.compute_human_loss(votes.fractions, votes.labels),
    ),
    HumanScore(
        "human_margin",
        "easy",
        "The label's vote fraction minus the largest vote fraction of another class.",
        lambda votes: compute_margin(votes.fractions, votes.labels),
    ),
    HumanScore(
        "human_confidence", "easy", "The largest vote fraction of any class.", lambda votes: votes.fractions.max(1)
    ),
    HumanScore(
        "human_reaction_time",
        "hard",
        "The annotators' mean reaction time, if the votes include it.",
        lambda votes: votes.reaction_time,
    ),
]
HUMAN_SCORES = {score.name: score for score in _HUMAN_SCORE_LIST}

DIFFICULTY = Score(
    "difficulty", "hard", "The recommended score: the held-out margins of all ensembles, as a percentile from 0 to 1."
)

ISSUE_COLUMNS = {
    "label_error_probability": "The probability that the label is wrong. The sum estimates the number of label errors.",
    "label_issue": "Whether the example is flagged as a probable label error.",
    "suggested_label": "The most probable other class, for a flagged label.",
    "duplicate_group": "The index of the example's group of exact or near-duplicates.",
    "duplicate_rank": "The rank in the duplicate group, by resolution, sharpness and compression. 0 is best.",
    "duplicate_score": "The similarity to the most similar other example, from 0 to 1 for an exact duplicate.",
    "conflict_issue": "Whether the example is in a group of duplicates whose labels differ.",
    "outlier_issue": "Whether the example is an outlier that belongs to none of the classes.",
    "outlier_score": "How far the example is from its neighbors, relative to the dataset. Outliers are above 1.",
    "quality_issue": "`blank`, `dark`, `bright`, `blurry`, `low_contrast` or `noisy`, for a low-quality image.",
    "quality_score": "The quality of the image relative to the dataset, from 0 to 1. Low is worse.",
    "decision": "`keep`, `relabel` or `drop`, in a study that has decisions.",
    "original_label": "The label before any decision, in a study that has decisions.",
}


def is_higher_easier(column: str) -> bool:
    """Return whether `column` names a built-in score in which higher is easier, with or without an ensemble prefix."""
    scores = [*MEMBER_SCORES.values(), *HUMAN_SCORES.values()]
    return any(score.high == "easy" and f"_{column}".endswith(f"_{score.name}") for score in scores)


def is_circular_pair(first: str, second: str) -> bool:
    """Return whether one column is a human score and the other also uses the votes, which inflates a correlation."""
    return any(
        human_column in HUMAN_SCORES and model_column.endswith("angular_gap_human")
        for human_column, model_column in ((first, second), (second, first))
    )


def get_member_scores(ensemble: Ensemble) -> dict[str, MemberScore]:
    """Return the built-in scores that `ensemble` enables and has the artifacts for, then its custom ones, by name."""
    scores = {name: score for name, score in MEMBER_SCORES.items() if score.is_available(ensemble)}
    for name, custom in ensemble.scores.items():
        description = f"The mean over members of the custom score `{custom.function}`."
        scores[name] = MemberScore(name, custom.high, description, custom.rows, partial(compute_custom_score, custom))
    return scores


def get_column_prefixes(ensemble_names: list[str]) -> dict[str, str]:
    """Return the prefix of each ensemble's columns: none for the first ensemble, and `<name>_` for the others."""
    return {name: f"{name}_" if index else "" for index, name in enumerate(ensemble_names)}


def list_model_columns(ensembles: dict[str, Ensemble]) -> list[str]:
    """Return the score columns that come from `ensembles`: `difficulty` and their prefixed per-member scores."""
    prefixes = get_column_prefixes(list(ensembles))
    columns = [prefixes[name] + score for name, ensemble in ensembles.items() for score in get_member_scores(ensemble)]
    return [DIFFICULTY.name, *columns]


def _list_reserved_columns(ensemble_names: list[str]) -> set[str]:
    """Return every built-in column or ordering name that a study with `ensemble_names` could have."""
    suffixes = [*MEMBER_SCORES, *(f"{name}_se" for name in MEMBER_SCORES), "depth_group", DEPTH_ORDER]
    reserved = {prefix + suffix for prefix in get_column_prefixes(ensemble_names).values() for suffix in suffixes}
    return reserved | {*HUMAN_SCORES, DIFFICULTY.name, "id", "label", "clean_label", *ISSUE_COLUMNS}


def list_custom_columns(ensembles: dict[str, Ensemble]) -> list[str]:
    """Return the columns of the custom scores of `ensembles`, and of their standard errors."""
    prefixes = get_column_prefixes(list(ensembles))
    columns = [prefixes[name] + score for name, ensemble in ensembles.items() for score in ensemble.scores]
    return [*columns, *(f"{column}_se" for column in columns)]


def validate_custom_columns(ensembles: dict[str, Ensemble], subset_rules: Iterable[str]) -> None:
    """Raise `DeepCurlError` if a custom score's column has the name of another column or of one of `subset_rules`."""
    used_names = _list_reserved_columns(list(ensembles)) | set(subset_rules)
    for column in list_custom_columns(ensembles):
        if column in used_names:
            raise DeepCurlError(f"the name {column!r} is reserved or already in use: rename that entry of `scores`")
        used_names.add(column)


def name_extra_columns(
    score_names: list[str], ensemble_names: list[str], custom_columns: Iterable[str] = ()
) -> dict[str, str]:
    """Return the column of each of the extra `score_names`. A reserved name is prefixed with `extra_` until unique."""
    reserved = _list_reserved_columns(ensemble_names) | set(custom_columns)
    columns = {name: name for name in score_names}
    for name in sorted(reserved.intersection(score_names)):
        column = name
        while column in reserved or column in columns.values():
            column = f"extra_{column}"
        columns[name] = column
    return columns


def build_unknown_score_error(name: str, known_names: list[str]) -> DeepCurlError:
    """Return the error for a score `name` that is not among the study's `known_names`."""
    if name in HUMAN_SCORES:
        return DeepCurlError(f"the score {name!r} needs votes that provide it: see `human`")
    return build_unknown_name_error("score", name, known_names)
