"""`StudyComparison`, the result of `deepcurl.compare_studies`."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from deepcurl.analysis.matching.strategy import METHOD_DESCRIPTIONS, POSITIONAL_METHODS
from deepcurl.report.formatting import format_count
from deepcurl.report.queue import ISSUE_NAMES
from deepcurl.scores.registry import DIFFICULTY
lazy from deepcurl.analysis.rendering import render_template


@dataclass(frozen=True, eq=False, repr=False)
class StudyComparison:
    """Study B relative to study A. Print it for a summary.

    Attributes:
        scores: A row for each score of both studies, as in `comparison.parquet`.
        issue_counts: A row for each issue type.
        changed_issues: A row for each new or resolved issue.
        examples: A row for each example of either study, with its id, label and difficulty in both.
    """

    results_a: Path
    results_b: Path
    scores: pd.DataFrame
    issue_counts: pd.DataFrame
    changed_issues: pd.DataFrame
    examples: pd.DataFrame
    scores_only_in_a: list[str]
    scores_only_in_b: list[str]

    @property
    def match_counts(self) -> dict[str, int]:
        """The number of examples that each method matched."""
        return {str(method): int(count) for method, count in self.examples["matched_by"].value_counts().items()}

    @property
    def matched_count(self) -> int:
        return sum(self.match_counts.values())

    @property
    def added_count(self) -> int:
        return int((self.examples["status"] == "added").sum())

    @property
    def removed_count(self) -> int:
        return int((self.examples["status"] == "removed").sum())

    @property
    def relabeled_count(self) -> int:
        """The number of matched examples whose label differs, in the source or by a decision."""
        return int((self.examples["status"] == "relabeled").sum())

    def describe_matching(self) -> list[str]:
        counts = self.match_counts
        methods = [
            f"{f'{count:,} ' if len(counts) > 1 else ''}by {METHOD_DESCRIPTIONS[method]}"
            for method, count in counts.items()
        ]
        lines = [
            f"Matched {format_count(self.matched_count, 'example')}{':' if len(counts) > 1 else ''} "
            f"{', '.join(methods)}.",
            f"B has {self.added_count:,} added, {self.removed_count:,} removed and {self.relabeled_count:,} relabeled.",
        ]
        if counts.keys() & POSITIONAL_METHODS:
            lines.append("The content is not comparable, so the rows are assumed to be the same: their labels agree.")
            if not self._get_difficulty()["low"] > 0:
                lines.append("Warning: difficulty does not correlate, so these may be different examples.")
        return lines

    def describe_scores(self) -> list[str]:
        difficulty = self._get_difficulty()
        if pd.isna(difficulty["spearman"]):
            lines = ["Difficulty cannot be correlated: it is constant or missing in the matched examples."]
        else:
            lines = [
                "Difficulty: Spearman {spearman:.3f} (95% interval {low:.3f} to {high:.3f}).".format(**difficulty),
                "The {hardest_count:,} hardest examples overlap by {hardest_overlap:.0%}; "
                "chance would give {chance_overlap:.0%}.".format(**difficulty),
            ]
        correlations = self.scores.set_index("score")["spearman"].drop(DIFFICULTY.name).dropna()
        if len(correlations) and correlations.max() - correlations.min() >= 0.001:
            lines.append(
                f"Of {len(correlations):,} other scores, {correlations.idxmax()} agrees most "
                f"({correlations.max():.3f}) and {correlations.idxmin()} least ({correlations.min():.3f})."
            )
        return lines

    def describe_issues(self) -> list[str]:
        lines, absent_names = [], []
        for row in self.issue_counts.to_dict("records"):
            name = ISSUE_NAMES[row["issue"]][1]
            if pd.isna(row["new"]):
                checked, unchecked = ("B", "A") if pd.isna(row["count_a"]) else ("A", "B")
                count = row[f"count_{checked.lower()}"]
                lines.append(f"{name.capitalize()}: {count:,} in {checked}, not checked in {unchecked}.")
            elif row["count_a"] or row["count_b"]:
                counts = "{count_a:,} in A, {count_b:,} in B ({new:,} new, {resolved:,} resolved)".format(**row)
                lines.append(f"{name.capitalize()}: {counts}.")
            else:
                absent_names.append(name)
        if absent_names:
            lines.append(f"Found in neither study: {', '.join(absent_names)}.")
        return [*lines, *self.describe_unchecked_issues()]

    def describe_unchecked_issues(self) -> list[str]:
        checked_types = set(self.issue_counts["issue"])
        names = [plural for issue, (_, plural) in ISSUE_NAMES.items() if issue not in checked_types]
        return [f"Neither study could check for: {', '.join(names)}."] if names else []

    def _get_difficulty(self) -> dict[str, float]:
        (row,) = self.scores[self.scores["score"] == DIFFICULTY.name].to_dict("records")
        return dict(row)

    def _list_lines(self) -> list[str]:
        return [
            f"A: {self.results_a} ({format_count(self.matched_count + self.removed_count, 'example')})",
            f"B: {self.results_b} ({format_count(self.matched_count + self.added_count, 'example')})",
            *self.describe_matching(),
            *self.describe_scores(),
            *self.describe_issues(),
        ]

    def __repr__(self) -> str:
        return "\n".join(self._list_lines())

    def _repr_html_(self) -> str:
        return render_template("summary.html", title="DeepCurl comparison", lines=self._list_lines())
