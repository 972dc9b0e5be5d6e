"""Rendering of `comparison.html`: one file without scripts, and without absolute paths."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from deepcurl.analysis.issue_changes import NEW, RESOLVED
from deepcurl.analysis.rendering import render_template
from deepcurl.analysis.study_comparison import StudyComparison
from deepcurl.paths import SIGNATURE
from deepcurl.report.formatting import format_decimal
from deepcurl.report.queue import ISSUE_NAMES
from deepcurl.report.study import Study
from deepcurl.utils.hashing import create_rng

MAX_GALLERY_CARDS = 24
MAX_SHIFTED_CARDS = 12
MAX_SCATTER_POINTS = 2000
REASON_DESCRIPTIONS = {
    "added": "added in B",
    "removed": "removed from B",
    "dropped": "dropped by a decision",
    "relabeled": "relabeled",
    "reviewed": "kept by a decision",
    "flagged": "flagged only in B",
    "not_flagged": "flagged only in A",
}


class Card(NamedTuple):
    pixels: np.ndarray | None
    name: str
    lines: list[str]


class Gallery(NamedTuple):
    title: str
    row_count: int  # `cards` has at most `MAX_GALLERY_CARDS` of them
    cards: list[Card]


def render_comparison_page(comparison: StudyComparison, study_a: Study, study_b: Study) -> str:
    def build_gallery(title: str, table: pd.DataFrame) -> Gallery:
        cards = [_build_card(row, study_a, study_b) for row in _to_records(table.head(MAX_GALLERY_CARDS))]
        return Gallery(title, len(table), cards)

    changes, examples = comparison.changed_issues, comparison.examples
    issue_galleries = [
        build_gallery(
            f"{change.capitalize()} {plural}", changes[changes["issue"].eq(issue) & changes["change"].eq(change)]
        )
        for issue, (_, plural) in ISSUE_NAMES.items()
        for change in (NEW, RESOLVED)
    ]
    scored = examples.dropna(subset=["difficulty_a", "difficulty_b"])
    shifts = scored["difficulty_b"] - scored["difficulty_a"]
    example_galleries = [
        build_gallery(title, scored.loc[values[values > 0].nlargest(MAX_SHIFTED_CARDS).index])
        for title, values in (("Largest increases in difficulty", shifts), ("Largest decreases in difficulty", -shifts))
    ]
    example_galleries += [
        build_gallery(f"{status.capitalize()} examples", examples[examples["status"] == status])
        for status in ("added", "removed", "relabeled")
    ]
    points = create_rng("comparison", "points").permutation(scored[["difficulty_a", "difficulty_b"]].to_numpy())
    names = _get_display_names(study_a.paths.directory, study_b.paths.directory)
    return render_template(
        "comparison.html",
        signature=SIGNATURE,
        comparison=comparison,
        studies=list(zip("AB", names, (study_a, study_b), strict=True)),
        scores=_to_records(comparison.scores),
        issue_counts=_to_records(comparison.issue_counts),
        issue_names=ISSUE_NAMES,
        issue_galleries=[gallery for gallery in issue_galleries if gallery.cards],
        example_galleries=[gallery for gallery in example_galleries if gallery.cards],
        points=points[:MAX_SCATTER_POINTS].tolist(),
        point_count=len(points),
    )


def _get_display_names(*directories: Path) -> list[str]:
    """Return the names of `directories`, with their parents' names if they are equal."""
    paths = [directory.resolve() for directory in directories]
    is_ambiguous = len({path.name for path in paths}) < len(set(paths))
    return [f"{path.parent.name}/{path.name}" if is_ambiguous else path.name for path in paths]


def _to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows of `table`, with None for every missing value."""
    return [
        {str(name): None if pd.isna(value) else value for name, value in row.items()}
        for row in table.to_dict("records")
    ]


def _build_card(row: dict[str, Any], study_a: Study, study_b: Study) -> Card:
    """Describe one row of `examples` or `changed_issues`, with its image from B if B has one."""
    versions = [(study, row[key]) for study, key in ((study_a, "row_a"), (study_b, "row_b")) if row[key] is not None]
    images = [study.dataset.images[index] for study, index in versions if study.has_images]
    difficulties = [format_decimal(row[key]) for key in ("difficulty_a", "difficulty_b") if row[key] is not None]
    lines = [f"label {_join_versions([row['label_a'], row['label_b']])}"]
    if difficulties:
        lines.append(f"difficulty {_join_versions(difficulties)}")
    if "reason" in row:
        lines.append(REASON_DESCRIPTIONS[row["reason"]])
    name = _join_versions([study.relative_ids[index] for study, index in versions])
    return Card(images[-1] if images else None, name, lines)


def _join_versions(values: list[Any]) -> str:
    """Return the value in A and the value in B as "A → B", or only one of them if they are equal or one is None."""
    return " → ".join(dict.fromkeys(str(value) for value in values if value is not None))
