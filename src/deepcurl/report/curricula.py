"""The results of the curriculum and subset comparisons, arranged for the page and the figures."""

import json
from dataclasses import dataclass

from deepcurl.curricula.design import SUBSET_RULES
from deepcurl.curricula.schedules import BASELINE_SCHEDULE
from deepcurl.curricula.significance import BETTER, NO_DIFFERENCE, WORSE
from deepcurl.paths import StudyPaths
from deepcurl.report.formatting import format_count
from deepcurl.report.study import Study
from deepcurl.report.tables import group_rows
from deepcurl.utils.parquet import Row, read_metadata, read_rows

SAM_SCHEDULE = "sam"  # tested like a curriculum, but it is a baseline: its gain is no evidence for curricula
SCHEDULE_NAMES = {BASELINE_SCHEDULE: "i.i.d.", SAM_SCHEDULE: "SAM (no curriculum)"}


@dataclass
class SubsetSeries:
    """The rows of `shares.parquet` for one selection method, by ascending fraction."""

    rows: list[Row]

    @property
    def name(self) -> str:
        score, order = self.rows[0]["score"], self.rows[0]["order"]
        return f"{score}, hard first" if order == "hard_first" else str(score)

    @property
    def condition(self) -> str:
        """The curriculum, model and step count, which all runs of the series share."""
        return "{curriculum}: {model}, {steps:,} steps".format(**self.rows[0])

    @property
    def conclusion(self) -> str:
        """A sentence that names the smallest non-inferior fraction, or says why there is none."""
        margin = self.rows[0]["margin"]
        margin_text = "1 point" if margin == 0.01 else f"{100 * margin:g} points"
        if row := next((row for row in self.rows if row["smallest"]), None):
            gain = "{:+.1f} points, {:+.1f} to {:+.1f}".format(*(100 * row[key] for key in ("gain", "low", "high")))
            return (
                f"{100 * row['keep']:g}% of the data ({format_count(row['examples'], 'example')}), chosen by "
                f"{self.name}, is the smallest fraction that is no worse than the full dataset within {margin_text} "
                f"({gain})."
            )
        if all(row["p"] is None for row in self.rows):
            return f"For the subsets chosen by {self.name} there is {self.rows[0]['verdict']}."
        return f"No subset chosen by {self.name} was shown to be no worse than the full dataset within {margin_text}."


@dataclass
class CurriculumSummary:
    arm_names: dict[int, str]
    arms: list[dict[str, Row]]  # each arm's rows of `verdict.parquet`, by baseline ("iid" or "random")
    verdicts: list[str]  # of each curriculum against i.i.d., excluding SAM and the subsets
    best_arm: dict[str, Row] | None  # the tested curriculum with the largest gain over i.i.d.; a significant one first
    runs: list[Row]  # the final runs, and the search runs that diverged
    diverged_run_count: int
    search_run_count: int
    metadata: Row
    subset_series: list[SubsetSeries]


def _format_arm_name(run: Row) -> str:
    if run["order"] == "random":
        order, preposition = "random order", "like"
    elif run["order"] == "easy_first" and run["score"] in SUBSET_RULES:
        order, preposition = "chosen", "by"
    else:
        order, preposition = (run["order"] or "").replace("_", " "), "by"
    parts = [
        SCHEDULE_NAMES.get(run["schedule"], run["schedule"].replace("_", " ")),
        f"keep {run['keep']:g}" if run["keep"] else "",
        f"{order} {preposition} {run['score']}" if run["score"] else order,
    ]
    return ", ".join(filter(None, parts))


def format_arm_names(runs: list[Row]) -> dict[int, str]:
    """Return the display name of each arm in `runs`, such as "paced, easy first by margin"."""
    return {run["arm"]: _format_arm_name(run) for run in runs}


def read_subset_series(paths: StudyPaths) -> list[SubsetSeries]:
    """Return the series of `shares.parquet`, or none if it does not exist."""
    rows = read_rows(paths.shares) if paths.shares.exists() else []
    return [SubsetSeries(series_rows) for series_rows in group_rows(rows, "series").values()]


def summarize_curricula(study: Study) -> CurriculumSummary | None:
    """Return None if `study` has no student runs."""
    if not study.runs:
        return None
    contrasts = [{**row, "settings": json.loads(row["settings"])} for row in read_rows(study.paths.verdict)]
    arms = [{row["against"]: row for row in rows} for rows in group_rows(contrasts, "arm").values()]
    subset_series = read_subset_series(study.paths)
    # A subset is tested for non-inferiority, so it is not expected to beat the full dataset.
    subset_arms = {row["arm"] for series in subset_series for row in series.rows}
    curricula = [arm for arm in arms if arm["iid"]["schedule"] != SAM_SCHEDULE and arm["iid"]["arm"] not in subset_arms]
    tested_arms = [arm for arm in curricula if arm["iid"]["verdict"] in (BETTER, WORSE, NO_DIFFERENCE)]
    better_arms = [arm for arm in tested_arms if arm["iid"]["verdict"] == BETTER]
    return CurriculumSummary(
        arm_names=format_arm_names(study.runs),
        arms=arms,
        verdicts=[arm["iid"]["verdict"] for arm in curricula],
        best_arm=max(better_arms or tested_arms, key=lambda arm: arm["iid"]["gain"], default=None),
        runs=[run for run in study.runs if run["phase"] == "final" or run["diverged"]],
        diverged_run_count=sum(run["diverged"] for run in study.runs),
        search_run_count=sum(run["phase"] == "search" for run in study.runs),
        metadata=read_metadata(study.paths.verdict),
        subset_series=subset_series,
    )
