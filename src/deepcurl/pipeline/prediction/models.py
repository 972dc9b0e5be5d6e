"""Run a finished study's frozen heads and trained members on new examples."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from deepcurl.config.schema import EMBEDDINGS, PROBABILITIES, Architecture, Ensemble, Extraction, select_fields
from deepcurl.config.serialization import from_json_value
from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.errors import DeepCurlError
from deepcurl.paths import PreparedPaths, StudyPaths
from deepcurl.pipeline.steps import JobContext
from deepcurl.probes.embeddings import standardize_embeddings
from deepcurl.scores.aggregation import EnsembleMembers, list_independent_ensembles
from deepcurl.scores.inputs import MemberArtifacts
from deepcurl.scores.pooling import Logits, pool_logits
from deepcurl.study.embedding_space import select_embedding_ensembles
from deepcurl.study.feature_store import get_embeddings_path, read_raw_embeddings
from deepcurl.study.member_store import read_head_weights
from deepcurl.study.new_classes import load_member_artifacts, pad_logits
from deepcurl.study.reviewed_dataset import load_reviewed_dataset
from deepcurl.utils.parquet import read_metadata
lazy from deepcurl.pipeline.jobs.frozen import refit_heads
lazy from deepcurl.pipeline.jobs.networks import compute_frozen_embeddings
lazy from deepcurl.pipeline.prediction.members import compute_member_embeddings, compute_member_logits


class StudyModels:
    """The settings and the reviewed data of the scored study in `paths`, as far as predictions need them."""

    def __init__(self, paths: StudyPaths) -> None:
        settings = read_metadata(paths.scores)["settings"]
        ensembles = from_json_value(dict[str, Ensemble], settings["ensembles"])
        ensembles = {name: ensemble for name, ensemble in ensembles.items() if ensemble.model != PROBABILITIES}
        names = list_independent_ensembles(ensembles, {name: ensemble.members for name, ensemble in ensembles.items()})
        self.paths, self.seed = paths, settings["seed"]
        self.ensembles: dict[str, Ensemble] = ensembles  # empty for a study of probabilities alone
        self.pooled_names = names
        self.reviewed = load_reviewed_dataset(paths, paths.survey.exists(), paths.decided.exists())
        self.classes = self.reviewed.data.summary["classes"]


class Predictor:
    """The models of `study`, applied to the decoded examples in `set_paths`. Each backbone runs once."""

    def __init__(self, context: JobContext, study: StudyModels, set_paths: PreparedPaths) -> None:
        self.context, self.study, self.set_paths = context, study, set_paths
        self.examples = load_prepared_dataset(set_paths)
        self._embeddings_by_ensemble: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def embedding_ensembles(self) -> dict[str, Ensemble]:
        """The ensembles that form the study's embedding space."""
        return select_embedding_ensembles(self.study.ensembles)

    def get_raw_embeddings(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the float32 embeddings of the ensemble `name`: the study's (N, D) and the new examples' (M, D)."""
        if name not in self._embeddings_by_ensemble:
            self._embeddings_by_ensemble[name] = self._read_study_embeddings(name), self.embed_examples(name)
        return self._embeddings_by_ensemble[name]

    def standardize_embeddings(self, name: str) -> list[np.ndarray]:
        """Return copies of `get_raw_embeddings(name)`, standardized as the inputs of the study's heads were."""
        embeddings = [array.copy() for array in self.get_raw_embeddings(name)]
        return standardize_embeddings(embeddings, len(self.study.classes), self.study.ensembles[name].is_precomputed)

    def compute_log_probabilities(self) -> Logits:
        """Return the pooled, calibrated log-probabilities of the study's held-out examples and of the new ones."""
        logits = [self._compute_ensemble_logits(name) for name in self.study.pooled_names]
        return pool_logits(logits, self.study.reviewed.data.labels)

    def _create_context(self, name: str) -> JobContext:
        """Return a context whose progress is the share of the ensemble `name` among all."""
        names = list(self.study.ensembles)
        return replace(
            self.context, progress=lambda fraction: self.context.progress((names.index(name) + fraction) / len(names))
        )

    def _read_study_embeddings(self, name: str) -> np.ndarray:
        paths, ensemble = self.study.paths, self.study.ensembles[name]
        if ensemble.frozen or get_embeddings_path(paths, name, ensemble).exists():
            return read_raw_embeddings(paths, name, ensemble)
        return compute_member_embeddings(self.context, name, ensemble, paths.data)  # format 1 stored none

    def embed_examples(self, name: str) -> np.ndarray:
        """Compute the embeddings (M, D) of the new examples by the ensemble `name`."""
        ensemble = self.study.ensembles[name]
        if ensemble.is_precomputed:
            return np.asarray(np.load(self.set_paths.get_array_path(EMBEDDINGS)))
        if not ensemble.frozen:
            return compute_member_embeddings(self.context, name, ensemble, self.set_paths)
        architecture, extraction = select_fields(Architecture, ensemble), select_fields(Extraction, ensemble)
        return compute_frozen_embeddings(self._create_context(name), self.set_paths, architecture, extraction)

    def _compute_ensemble_logits(self, name: str) -> Logits:
        """Return the mean logits of the valid members of the first `holdout`, whose held-out logits calibrate them."""
        ensemble, reviewed = self.study.ensembles[name], self.study.reviewed
        paths, class_count = self.study.paths.get_ensemble(name), len(self.study.classes)
        artifacts = load_member_artifacts(paths, ensemble, self.study.seed, reviewed)
        members = EnsembleMembers(name, ensemble, artifacts, reviewed.data.labels, reviewed.data.groups).primary
        splits = [member.split for member in members]
        held_out: Iterable[tuple[np.ndarray, np.ndarray]] = map(_read_held_out_logits, members)
        if ensemble.frozen:
            embeddings = self.standardize_embeddings(name)[1]
            heads = [head for split in splits if (head := read_head_weights(paths.get_member(split.member)))]
            if len(heads) < len(splits):  # an earlier release trained them
                results = refit_heads(self.context, name, reviewed, ensemble, splits)
                heads = [head for head, _ in results]
                held_out = [(outputs.held_out_rows, outputs.logits) for _, outputs in results]
            new_logits = sum(head.compute_logits(embeddings) for head in heads) / len(heads)
        else:
            indices = [split.member for split in splits]
            new_logits = compute_member_logits(self._create_context(name), name, ensemble, indices, self.set_paths)
        if not (is_finite := np.isfinite(new_logits).all(1)).all():
            example_id = self.examples.ids.tolist()[is_finite.argmin()]
            raise DeepCurlError(f"the ensemble {name!r} gives the example {example_id!r} logits that are not finite")
        sums, counts = np.zeros((len(reviewed.data), class_count), np.float32), np.zeros((len(reviewed.data), 1))
        for rows, logits in held_out:
            sums[rows] += logits
            counts[rows] += 1
        counts[(counts[:, 0] == 0) | reviewed.is_dropped] = np.nan
        return Logits(sums / counts.astype(np.float32), pad_logits(np.asarray(new_logits), class_count))


def _read_held_out_logits(member: MemberArtifacts) -> tuple[np.ndarray, np.ndarray]:
    columns = member.read_columns("logits", ["row", "logits"])
    return columns["row"], columns["logits"]
