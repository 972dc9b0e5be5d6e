"""The reliability of a study's scores: held-out accuracy, failed members and split-half statistics."""

from dataclasses import dataclass

from deepcurl.config.schema import PROBABILITIES
from deepcurl.data.splits import get_cycle_length
from deepcurl.issues.label_errors import is_accuracy_too_low
from deepcurl.report.estimate import EstimateText, describe_estimate
from deepcurl.report.study import Study
from deepcurl.report.tables import group_rows
from deepcurl.scores.member_status import VALID_STATUS
from deepcurl.utils.metrics import compute_majority_accuracy
from deepcurl.utils.parquet import Row, read_rows


@dataclass
class ReliabilitySummary:
    accuracy: float  # of the mean held-out probabilities, against the labels before any injected noise
    majority_accuracy: float
    min_noise_rate: float  # a lower bound on the fraction of those labels that is wrong, which limits `accuracy`
    unscored_count: int  # examples that no valid member held out
    failed_members: list[Row]
    ensembles: list[Row]
    scores: list[Row]
    estimate: EstimateText
    relies_on_models: bool  # False if most examples have several annotations, which outweigh weak models

    @property
    def has_low_accuracy(self) -> bool:
        """Whether the estimate and the flags need a warning. Without an estimate there are no flags."""
        corrected_accuracy = self.accuracy / max(1 - self.min_noise_rate, self.majority_accuracy)
        is_low = is_accuracy_too_low(corrected_accuracy, self.majority_accuracy)
        return self.estimate.is_available and self.relies_on_models and is_low


def summarize_reliability(study: Study) -> ReliabilitySummary:
    clean_labels = study.read_class_column("clean_label", study.labels)
    min_wrong_count = study.wrong_labels["low"] if study.wrong_labels and not study.settings["label_noise"] else 0
    return ReliabilitySummary(
        accuracy=float((study.predicted_labels == clean_labels)[study.is_scored].mean()),
        majority_accuracy=compute_majority_accuracy(clean_labels[~study.is_dropped]),
        min_noise_rate=min_wrong_count / study.retained_count,
        unscored_count=int((~study.is_scored & ~study.table["decision"].isin(["drop", "relabel"])).sum()),
        failed_members=[member for member in study.members if member["status"] != VALID_STATUS],
        ensembles=_describe_ensembles(study),
        scores=_describe_scores(study),
        estimate=describe_estimate(study),
        relies_on_models=bool((study.annotation_counts > 1).mean() <= 0.5),
    )


def _describe_ensembles(study: Study) -> list[Row]:
    """Return each ensemble's settings, with its `name` and the `accuracies` of its valid members."""
    return [
        {
            **study.settings["ensembles"][name],
            "name": name,
            "accuracies": [member["accuracy"] for member in members if member["status"] == VALID_STATUS],
        }
        for name, members in group_rows(study.members, "ensemble").items()
    ]


def _describe_scores(study: Study) -> list[Row]:
    """Return each score's description, with its row of `reliability.parquet` as `statistics`.

    `required_members` maps each of its ensembles that is too small for split halves to the member count that they need.
    `is_precomputed` says whether one of those is a set of probabilities, to which no member can be added.
    """
    ensembles = study.settings["ensembles"]
    statistics = {row["score"]: row for row in read_rows(study.paths.reliability)}
    rows = [
        {"score": name, **description, "statistics": statistics.get(name)} for name, description in study.scores.items()
    ]
    split_sources = {row["source"] for row in rows if row["statistics"] and row["statistics"]["split_half"] is not None}
    for row in rows:
        row["required_members"] = {
            name: 2 * get_cycle_length(settings["holdout"][0]) * len(settings["holdout"])
            for name, settings in ensembles.items()
            if f"ensemble {name}" not in split_sources and row["source"] in ("all", f"ensemble {name}")
        }
        row["is_precomputed"] = any(ensembles[name]["model"] == PROBABILITIES for name in row["required_members"])
    return rows
