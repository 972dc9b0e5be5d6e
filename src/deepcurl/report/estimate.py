"""The text for the estimated number of wrong labels, shared by the terminal and the page."""

from dataclasses import dataclass

from deepcurl.data.sources.description import format_truncated_list
from deepcurl.report.formatting import format_count
from deepcurl.report.study import Study
from deepcurl.utils.metrics import compute_majority_accuracy


@dataclass(frozen=True)
class EstimateText:
    is_available: bool
    headline: tuple[str, str, str]  # for the page; the middle part is highlighted
    detail: str  # a sentence under the headline; it may be empty
    summary_line: str  # for the terminal


def describe_estimate(study: Study) -> EstimateText:
    """Return the estimate with its range, an upper bound if nothing is flagged, or the reason that there is none."""
    counts = study.wrong_labels
    if not study.checked_count or not counts or counts["estimate"] is None:
        reason = _explain_missing_estimate(study)
        headline = ("", "cannot estimate", " the number of wrong labels")
        return EstimateText(False, headline, reason, f"Wrong labels: cannot estimate. {reason}")

    estimate, low, high = (round(counts[key]) for key in ("estimate", "low", "high"))
    scope, has_flags = _describe_excluded_classes(study.small_classes), study.is_flagged.any()
    if has_flags and estimate:
        headline = _build_headline("about ", estimate, f"probably wrong{scope}")
        detail = f"The number of wrong labels probably lies between {low:,} and {high:,}."
        return EstimateText(True, headline, detail, f"Wrong labels: about {estimate:,} ({low:,} to {high:,}){scope}.")
    headline = _build_headline("probably at most ", high, f"wrong{scope}")
    detail = "" if has_flags else "No label is flagged, so this is an upper bound."
    return EstimateText(True, headline, detail, f"Wrong labels: probably at most {high:,}{scope}.")


def explain_flags(study: Study) -> str:
    """Return how the estimate divides between the flagged and the unflagged labels, or "" if there is no estimate."""
    if not study.wrong_labels or not describe_estimate(study).is_available:
        return ""
    definition = "The estimate is the sum of every label's probability of being wrong"
    flag_count, expected_count = int(study.is_flagged.sum()), round(study.expected_true_flags)
    if not flag_count:
        return f"{definition}. No single probability is high enough for a flag."
    if flag_count == 1:
        flagged = f"the one flag has a probability of {min(study.expected_true_flags, 0.99):.0%}"
    else:
        flagged = f"expect about {expected_count:,} of the {flag_count:,} flags to be wrong labels"
    # The difference of the rounded counts, so that the two parts add up to the headline.
    unflagged_count = round(study.wrong_labels["estimate"]) - expected_count
    unflagged = f"about {unflagged_count:,} more" if unflagged_count > 0 else "hardly any"
    return (
        f"{definition}, and only the most probable are flagged: {flagged}. "
        f"The unflagged labels account for {unflagged}."
    )


def _build_headline(prefix: str, label_count: int, predicate: str) -> tuple[str, str, str]:
    verb = "is" if label_count == 1 else "are"
    return prefix, format_count(label_count, "label"), f" {verb} {predicate}"


def _explain_missing_estimate(study: Study) -> str:
    if not study.checked_count:
        return "No label could be checked."
    labels = study.labels[study.is_scored]
    accuracy = (study.predicted_labels[study.is_scored] == labels).mean()
    majority_accuracy = compute_majority_accuracy(labels)
    return (
        "The models are too close to chance to tell wrong labels from their own errors: they agree with "
        f"{accuracy:.1%} of the labels, and always predicting the largest class gives {majority_accuracy:.1%}. "
        f"Use a stronger model or more {study.item_name}s."
    )


def _describe_excluded_classes(names: list[str]) -> str:
    noun = "class" if len(names) == 1 else "classes"
    return f", excluding the {noun} {format_truncated_list([repr(name) for name in names])}" if names else ""
