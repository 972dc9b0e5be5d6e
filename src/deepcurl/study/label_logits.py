"""The held-out logits from which a study's label errors are estimated."""

import numpy as np

from deepcurl.config.schema import Ensemble
from deepcurl.data.dataset import PreparedDataset
from deepcurl.issues.constants import MAX_REFINED_ROW_COUNT
from deepcurl.issues.logit_refinement import refine_logits
from deepcurl.paths import StudyPaths
from deepcurl.probes.knn.neighbors import Neighbors
from deepcurl.study.embedding_space import load_study_embeddings, select_embedding_ensembles
from deepcurl.utils.parquet import read_arrays


def load_frozen_space(
    paths: StudyPaths, ensembles: dict[str, Ensemble], row_count: int
) -> tuple[np.ndarray, Neighbors] | None:
    """Return the embeddings of the frozen `ensembles` and their k-NN graph.

    The result is None without a frozen ensemble, or if `row_count` exceeds `MAX_REFINED_ROW_COUNT`. A trained member's
    embeddings are never used, because they encode the labels of its training rows.
    """
    frozen = {name: ensemble for name, ensemble in select_embedding_ensembles(ensembles).items() if ensemble.frozen}
    if row_count > MAX_REFINED_ROW_COUNT or (embeddings := load_study_embeddings(paths, frozen)) is None:
        return None
    return embeddings, Neighbors(**read_arrays(paths.neighbours, list(Neighbors._fields)))


def refine_study_logits(
    paths: StudyPaths, data: PreparedDataset, ensembles: dict[str, Ensemble], logits: np.ndarray
) -> np.ndarray:
    """Return `logits` (N, C) after `refine_logits`, or unchanged if `load_frozen_space` returns None."""
    space = load_frozen_space(paths, ensembles, len(data))
    return refine_logits(logits, *space, data.labels, data.groups) if space else logits
