"""The class gallery: each class's hardest and easiest examples."""

from dataclasses import dataclass

import numpy as np

from deepcurl.report.study import Study
from deepcurl.utils.hashing import create_rng

MAX_CLASSES = 20
EXAMPLES_PER_EXTREME = 6


@dataclass
class ClassSummary:
    label: int
    example_count: int
    flag_count: int
    mean_difficulty: float
    hardest_rows: list[int]  # hardest first
    easiest_rows: list[int]  # easiest first


@dataclass
class Gallery:
    classes: list[ClassSummary]  # the `MAX_CLASSES` hardest, hardest first
    easiest_rows: np.ndarray  # the easiest row of every class, including those not in `classes`

    @property
    def displayed_rows(self) -> np.ndarray:
        return np.array([row for summary in self.classes for row in summary.hardest_rows + summary.easiest_rows], int)


def build_gallery(study: Study) -> Gallery:
    """Summarize each class from its scored rows. Ties in difficulty are broken at random."""
    rows = create_rng("ties").permutation(np.flatnonzero(~np.isnan(study.difficulty) & ~study.is_dropped))
    rows = rows[np.lexsort((-study.difficulty[rows], study.labels[rows]))]
    rows_by_class = np.split(rows, np.flatnonzero(np.diff(study.labels[rows])) + 1) if len(rows) else []
    summaries = [_summarize_class(study, class_rows) for class_rows in rows_by_class]
    summaries.sort(key=lambda summary: -summary.mean_difficulty)
    return Gallery(summaries[:MAX_CLASSES], np.array([class_rows[-1] for class_rows in rows_by_class], int))


def _summarize_class(study: Study, rows: np.ndarray) -> ClassSummary:
    """Summarize the class of `rows`, which are sorted hardest first."""
    harder_half, easier_half = np.array_split(rows, 2)
    label = int(study.labels[rows[0]])
    return ClassSummary(
        label=label,
        example_count=int(np.count_nonzero((study.labels == label) & ~study.is_dropped)),
        flag_count=int(study.is_flagged[rows].sum()),
        mean_difficulty=float(study.difficulty[rows].mean()),
        hardest_rows=harder_half[:EXAMPLES_PER_EXTREME].tolist(),
        easiest_rows=easier_half[::-1][:EXAMPLES_PER_EXTREME].tolist(),
    )
