"""Readable names of the score columns, for figures and tables."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from deepcurl.curricula.design import SUBSET_RULES
from deepcurl.scores.registry import get_column_prefixes
from deepcurl.utils.parquet import Row

ENSEMBLE_SCORE_LABELS = {
    "prediction_depth_val": "Prediction depth (held out)",
    "prediction_depth_train": "Prediction depth (training)",
    "depth_2d": "Prediction depth (sum)",
    "c_score": "C-score",
    "confidence": "Confidence",
    "loss": "Loss (held out)",
    "margin": "Margin",
    "neighbour_margin": "k-NN margin",
    "angular_gap": "Angular gap",
    "angular_gap_calibrated": "Angular gap (calibrated)",
    "angular_gap_human": "Angular gap (annotators)",
    "input_margin": "Input margin",
    "forgetting": "Forgetting events",
    "chance_forgetting": "Chance forgetting events",
    "learned_epoch": "Learned epoch",
    "train_loss": "Loss (training)",
    "aum": "AUM",
    "el2n": "EL2N",
    "variability": "Variability",
}
STUDY_SCORE_LABELS = {
    "difficulty": "Difficulty",
    "label_error_probability": "Label error probability",
    "human_share": "Annotator agreement",
    "human_loss": "Annotator loss",
    "human_margin": "Annotator margin",
    "human_confidence": "Annotator confidence",
    "human_reaction_time": "Annotator reaction time",
}
"""The scores that belong to no ensemble."""
BUILT_IN_LABELS = ENSEMBLE_SCORE_LABELS | STUDY_SCORE_LABELS
SNAKE_CASE_PATTERN = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")


def get_score_label(column: str, ensemble_names: Sequence[str], source: str | None = None) -> str:
    """Return the readable name of a score `column`, such as "Prediction depth (held out)" or "dino: Margin".

    `ensemble_names` are the study's, in order. With more than one, an ensemble's score begins with its name. `source`
    is the column's entry in the metadata of `scores.parquet`. Without it, the ensemble is inferred from the prefix,
    and a custom score of the first ensemble is labeled like an extra score.
    """
    ensemble_names = list(ensemble_names)
    if source is None:
        ensemble = _infer_ensemble(column, ensemble_names)
    else:
        ensemble = source.removeprefix("ensemble ") if source.startswith("ensemble ") else None
    if ensemble is None:
        reserved_name = column.removeprefix("extra_")
        if reserved_name != column and reserved_name in BUILT_IN_LABELS:
            return f"{BUILT_IN_LABELS[reserved_name]} (extra)"
        return _format_score_name(column)
    label = _format_score_name(column.removeprefix(f"{ensemble}_") if ensemble in ensemble_names[1:] else column)
    return f"{ensemble}: {label}" if len(ensemble_names) > 1 else label


def get_score_labels(columns: Iterable[str], ensembles: Mapping[str, Row]) -> dict[str, str]:
    """Return a unique label for each of `columns`. `ensembles` are the study's settings, as in a table's metadata."""
    sources = {
        prefix + score: f"ensemble {name}"
        for name, prefix in get_column_prefixes(list(ensembles)).items()
        for score in (*ENSEMBLE_SCORE_LABELS, *ensembles[name].get("scores", ()))
    }
    labels = {column: get_score_label(column, list(ensembles), sources.get(column, "extra")) for column in columns}
    label_counts = Counter(labels.values())
    return {column: label if label_counts[label] == 1 else f"{label} [{column}]" for column, label in labels.items()}


def replace_score_columns(rows: list[Row], ensembles: Mapping[str, Row]) -> list[Row]:
    """Return the curriculum results `rows` with each `score` replaced by its label. Subset rules keep their names."""
    labels = get_score_labels({row["score"] for row in rows} - {None, *SUBSET_RULES}, ensembles)
    return [row | {"score": labels.get(row["score"], row["score"])} for row in rows]


def _infer_ensemble(column: str, ensemble_names: list[str]) -> str | None:
    if column in BUILT_IN_LABELS:
        return ensemble_names[0] if column in ENSEMBLE_SCORE_LABELS and ensemble_names else None
    # One name may be a prefix of another, so a built-in remainder wins, and then the longest name.
    return max(
        (name for name in ensemble_names[1:] if column.startswith(f"{name}_")),
        key=lambda name: (column.removeprefix(f"{name}_") in ENSEMBLE_SCORE_LABELS, len(name)),
        default=None,
    )


def _format_score_name(name: str) -> str:
    """A user's name is changed only if it is in snake case."""
    if name in BUILT_IN_LABELS:
        return BUILT_IN_LABELS[name]
    return name.replace("_", " ").capitalize() if SNAKE_CASE_PATTERN.fullmatch(name) else name
