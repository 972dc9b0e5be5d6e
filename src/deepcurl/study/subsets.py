"""Run the subset selection rules on a scored study."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deepcurl.config.schema import COVERAGE, PROBABILITIES, Ensemble
from deepcurl.config.serialization import from_json_value
from deepcurl.curricula import subset_baselines
from deepcurl.curricula.design import Subset
from deepcurl.curricula.subset_selection import (
    Candidates,
    compute_pixel_knn_accuracy,
    compute_subset_size,
    select_by_coverage,
)
from deepcurl.data.grouping import factorize_values
from deepcurl.issues.resampling import compute_gray_thumbnails
from deepcurl.paths import StudyPaths
from deepcurl.study.embedding_space import load_study_embeddings, select_embedding_ensembles
from deepcurl.study.feature_store import read_raw_embeddings
from deepcurl.utils.files import read_json
from deepcurl.utils.hashing import create_rng, get_fixed_permutation
from deepcurl.utils.parquet import read_arrays, read_metadata
lazy from deepcurl.study.scored_splits import describe_evaluation_rows, find_evaluation_rows

SCORE_COLUMNS = [
    "label",
    "difficulty",
    "aum",
    "margin",
    "decision",
    "label_issue",
    "outlier_issue",
    "duplicate_group",
    "duplicate_rank",
]
MAX_PIXEL_KNN_EXAMPLES = 2000
THUMBNAIL_SIZE = 12

# Values of the column `reason` in an export's change list, which docs/export.md documents.
BEYOND_FRACTION = "beyond the share"
LABEL_ERROR = "a probable wrong label"
REDUNDANT_DUPLICATE = "a copy"


def read_candidates(paths: StudyPaths, excluded_rows: Sequence[int] = ()) -> tuple[np.ndarray, Candidates]:
    """Return the rows that are neither dropped nor in `excluded_rows`, and their inputs for subset selection."""
    scores = read_arrays(paths.scores, SCORE_COLUMNS)
    exact_duplicate_index = read_arrays(paths.data.examples, ["twin"])["twin"]
    example_count = len(exact_duplicate_index)
    actions = scores.get("decision", np.full(example_count, None))
    rows = np.setdiff1d(np.flatnonzero(actions != "drop"), np.array(excluded_rows, np.int64))
    groups = scores.get("duplicate_group", np.full(example_count, np.nan)).astype(float)
    embeddings = _load_embeddings(paths)
    if embeddings is not None and len(rows) != example_count:
        embeddings = embeddings[rows]
    raw_difficulty = -scores.get("aum", scores["margin"])[rows].astype(float)
    labels = factorize_values(scores["label"][rows].tolist())
    return rows, Candidates(
        labels=labels,
        pixel_knn_accuracy=_estimate_pixel_knn_accuracy(paths, rows, labels),
        difficulty=scores["difficulty"][rows].astype(float),
        raw_difficulty=np.nan_to_num(raw_difficulty, nan=np.nanmax(raw_difficulty)),
        embeddings=embeddings,
        is_flagged=(scores["label_issue"].astype(bool) | scores.get("outlier_issue", False))[rows],
        is_reviewed=actions[rows].astype(bool),
        duplicate_groups=np.where(np.isnan(groups), -1 - exact_duplicate_index, groups)[rows],
        duplicate_ranks=np.nan_to_num(scores.get("duplicate_rank", np.zeros(example_count)).astype(float))[rows],
    )


def _load_embeddings(paths: StudyPaths) -> np.ndarray | None:
    """Return the study's embeddings, or None. Warn if it should have some: earlier releases stored none of members."""
    embeddings = load_study_embeddings(paths)
    ensembles = read_metadata(paths.scores)["settings"]["ensembles"].values()
    if embeddings is None and any(ensemble["model"] != PROBABILITIES for ensemble in ensembles):
        message = f"{paths.directory} has no embeddings, so selection uses only difficulty: run the study again"
        warnings.warn(message, stacklevel=2)
    return embeddings


def _estimate_pixel_knn_accuracy(paths: StudyPaths, rows: np.ndarray, labels: np.ndarray) -> float:
    """Return the k-NN accuracy on grayscale thumbnails of a sample of `rows`, or 0 if the study has no images."""
    images = np.load(paths.data.images, "r")
    if not images.size or not len(rows):
        return 0.0
    sample = np.sort(get_fixed_permutation(len(rows))[:MAX_PIXEL_KNN_EXAMPLES])
    thumbnails = compute_gray_thumbnails(images, rows[sample], THUMBNAIL_SIZE).reshape(len(sample), -1)
    return compute_pixel_knn_accuracy(thumbnails - thumbnails.mean(1, keepdims=True), labels[sample])


def add_baseline_inputs(paths: StudyPaths, rows: np.ndarray, candidates: Candidates) -> Candidates:
    """Return `candidates`, which describes the study's `rows`, with the inputs that only the baseline rules read.

    Those are `raw_embeddings` and `forgetting`, if the study has them.
    """
    if candidates.embeddings is None:
        return candidates
    ensembles = from_json_value(dict[str, Ensemble], read_metadata(paths.scores)["settings"]["ensembles"])
    name, settings = next(iter(select_embedding_ensembles(ensembles).items()))
    candidates = replace(candidates, raw_embeddings=read_raw_embeddings(paths, name, settings)[rows])
    if (forgetting := read_arrays(paths.scores, ["forgetting"]).get("forgetting")) is None:
        return candidates
    # An example that no member trained on has no count, and is treated as the hardest.
    return replace(candidates, forgetting=np.nan_to_num(forgetting, nan=np.nanmax(forgetting))[rows].astype(float))


def _find_protected_rows(paths: StudyPaths) -> list[int]:
    """Return the rows of evaluation splits that are not dropped, with a warning that names them."""
    if not (rows_by_split := find_evaluation_rows(paths)):
        return []
    warnings.warn(describe_evaluation_rows(paths, rows_by_split), stacklevel=4)
    rows = np.concatenate(list(rows_by_split.values()))
    if (actions := read_arrays(paths.scores, ["decision"]).get("decision")) is not None:
        rows = rows[actions[rows] != "drop"]
    return list(rows.tolist())


def select_subset_rows(paths: StudyPaths, keep: float, pretrained: bool) -> np.ndarray:
    """Return the sorted rows of a subset: the fraction `keep`, in (0, 1], of the training rows, and all other splits.

    `pretrained` says whether the model that will train on the subset starts from pretrained weights.
    """
    protected_rows = _find_protected_rows(paths)
    rows, candidates = read_candidates(paths, protected_rows)
    selected = select_by_coverage(candidates, compute_subset_size(candidates.labels, keep), pretrained)
    return np.union1d(rows[selected], np.array(protected_rows, np.int64))


def get_exclusion_reasons(paths: StudyPaths, keep: float, pretrained: bool) -> dict[int, str]:
    """Return the reason for each row that `select_subset_rows` excludes, apart from the dropped rows."""
    rows, candidates = read_candidates(paths, _find_protected_rows(paths))
    selected = select_by_coverage(candidates, compute_subset_size(candidates.labels, keep), pretrained)
    reasons = np.select(
        [candidates.is_eligible, candidates.is_flagged], [BEYOND_FRACTION, LABEL_ERROR], REDUNDANT_DUPLICATE
    )
    return dict(zip(np.delete(rows, selected).tolist(), np.delete(reasons, selected).tolist(), strict=True))


def compute_subset_orders(paths: StudyPaths, subsets: list[Subset], seed: int) -> dict[str, tuple[np.ndarray, int]]:
    """Return an order of all rows (N,) and the subset's size, for each of `subsets` by name.

    The order has the subset first, then the other rows from the easiest, then the dropped rows.
    """
    rows, candidates = read_candidates(paths)
    if any(subset.rule in subset_baselines.BASELINE_RULES for subset in subsets):
        candidates = add_baseline_inputs(paths, rows, candidates)
    dropped_rows = np.delete(np.arange(read_json(paths.data.summary)["examples"]), rows)
    orders = {}
    for subset in subsets:
        size = compute_subset_size(candidates.labels, subset.keep)
        if subset.rule == COVERAGE:
            selected = select_by_coverage(candidates, size, subset.pretrained)
        else:
            rng = create_rng(seed, "subset", subset.name)
            selected = subset_baselines.BASELINE_RULES[subset.rule](candidates, size, rng)
        unselected = candidates.easiest_first[~np.isin(candidates.easiest_first, selected)]
        orders[subset.name] = np.concatenate([rows[selected], rows[unselected], dropped_rows]), len(selected)
    return orders
