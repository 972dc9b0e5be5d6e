"""A study's combined embedding space, which is used for neighbors, duplicates, outliers and subset selection."""

from collections.abc import Mapping

import numpy as np

from deepcurl.config.schema import PROBABILITIES, Architecture, Ensemble
from deepcurl.config.serialization import from_json_value
from deepcurl.paths import StudyPaths
from deepcurl.probes.embeddings import concatenate_embeddings
from deepcurl.study.feature_store import get_embeddings_path, read_standardized_embeddings
from deepcurl.utils.parquet import read_metadata


def select_embedding_ensembles(ensembles: dict[str, Ensemble]) -> dict[str, Ensemble]:
    """Return the `ensembles` whose embeddings form the space, in their original order.

    They are the first ensemble of each distinct frozen model and size or, without any, the first trained ensemble.
    """
    frozen_names: dict[tuple[str, int | None], str] = {}
    for name, ensemble in ensembles.items():
        if ensemble.frozen and ensemble.model != PROBABILITIES:
            frozen_names.setdefault((ensemble.model, ensemble.size), name)
    trained_names = [name for name, ensemble in ensembles.items() if not ensemble.frozen]
    return {name: ensembles[name] for name in list(frozen_names.values()) or trained_names[:1]}


def load_study_embeddings(
    paths: StudyPaths, architectures: Mapping[str, Architecture] | None = None
) -> np.ndarray | None:
    """Return the concatenated embeddings of the ensembles in `architectures`: float16 (N, D), with rows of norm 1.

    By default the ensembles are selected from the settings in `scores.parquet`, and a missing embeddings file gives
    None. The result is also None if no ensemble has embeddings.
    """
    if architectures is None:
        settings = read_metadata(paths.scores)["settings"]
        architectures = select_embedding_ensembles(from_json_value(dict[str, Ensemble], settings["ensembles"]))
        if not all(get_embeddings_path(paths, name, model).exists() for name, model in architectures.items()):
            return None
    if not architectures:
        return None
    return concatenate_embeddings(
        [read_standardized_embeddings(paths, name, model) for name, model in architectures.items()]
    )
