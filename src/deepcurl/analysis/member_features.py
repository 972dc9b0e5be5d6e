"""A member's features at one layer: read from the study if they were kept, and otherwise computed again."""

import copy
import pickle
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow.parquet as pq

from deepcurl.config.schema import EMBEDDINGS, Architecture, Ensemble, Extraction, Study, Training, select_fields
from deepcurl.config.serialization import from_json_value
from deepcurl.errors import DeepCurlError, format_error_line
from deepcurl.paths import MemberPaths, StudyPaths
from deepcurl.pipeline.definitions import StudyJobs
from deepcurl.pipeline.steps import JobContext, ignore_progress
from deepcurl.probes.constants import EMBEDDING_LAYER, GRADIENT_NORM, SOFTMAX_LAYER
from deepcurl.study import feature_store
from deepcurl.study.results_directory import read_study_settings
from deepcurl.utils.files import is_complete_file, wrap_corruption_errors
from deepcurl.utils.hardware import count_cores
from deepcurl.utils.parquet import read_arrays
lazy from deepcurl.pipeline.jobs.networks import iterate_frozen_layers, load_member
lazy from deepcurl.probes.features import extract_features
lazy from deepcurl.training.device import MAX_WORKER_COUNT, configure_torch, preserve_torch_state


class MemberFeatures:
    """The layers of `member` in `ensemble` (default: the first). `settings` are in the metadata of `paths.scores`."""

    def __init__(self, paths: StudyPaths, settings: dict[str, Any], ensemble: str | None, member: int) -> None:
        ensembles: dict[str, Ensemble] = from_json_value(dict[str, Ensemble], settings["ensembles"])
        name = next(iter(ensembles)) if ensemble is None else ensemble
        _validate_choice("ensemble", name, list(ensembles))
        member_count = ensembles[name].members
        if isinstance(member, bool) or not isinstance(member, int | np.integer) or not 0 <= member < member_count:
            raise DeepCurlError(f"unknown member {member!r} of {name!r}: choose from 0 to {member_count - 1}")
        self._paths, self._name = paths, name
        self._member: int = int(member)
        self._ensemble: Ensemble = ensembles[name]
        self._member_paths = paths.get_ensemble(name).get_member(self._member)
        self._study = Study(data=settings["data"], seed=settings["seed"], ensembles=ensembles)
        self._validate_latest_run()

    def read_held_out_mask(self, example_count: int) -> np.ndarray:
        """Return a mask (`example_count`,) of the rows that the member did not train on."""
        is_held_out = np.ones(example_count, bool)
        is_held_out[read_arrays(self._member_paths.dynamics, ["row"])["row"]] = False
        return is_held_out

    def list_layers(self) -> list[str]:
        if self._ensemble.is_precomputed:
            return [EMBEDDING_LAYER if self._ensemble.model == EMBEDDINGS else SOFTMAX_LAYER]
        if path := self._find_kept_features():
            with wrap_corruption_errors(path):
                return _select_layer_names(pq.read_schema(path).names)
        with self._compute_batches() as batches:
            return _select_layer_names(list(next(batches)))

    def read_layer(self, layer: str) -> np.ndarray:
        """Return every example's output at `layer`, as float32 (N, D)."""
        ensemble = self._ensemble
        if ensemble.is_precomputed:
            _validate_choice("layer", layer, self.list_layers())
            array_path = self._paths.data.get_array_path(ensemble.model)
            with wrap_corruption_errors(array_path):
                return np.asarray(np.load(array_path), np.float32)
        if ensemble.frozen and layer == SOFTMAX_LAYER:  # the only layer that differs between the members
            return _read_kept_layer(self._member_paths.features, layer)
        if path := self._find_kept_features():
            _validate_choice("layer", layer, self.list_layers())
            return _read_kept_layer(path, layer)
        with self._compute_batches() as batches:
            first_batch = next(batches)
            _validate_choice("layer", layer, _select_layer_names(list(first_batch)))
            return np.concatenate([batch[layer] for batch in chain([first_batch], batches)], dtype=np.float32)

    def _validate_latest_run(self) -> None:
        """Raise DeepCurlError if a run that stopped before its scores may have replaced the member."""
        latest = read_study_settings(self._paths)
        if not latest or self._name not in latest.ensembles:
            return
        expected, actual = (
            (study.seed, study.ensembles[self._name].holdout, select_fields(Training, study.ensembles[self._name]))
            for study in (self._study, latest)
        )
        if actual != expected:
            raise DeepCurlError(
                f"the last run in {self._paths.directory} changed the ensemble {self._name!r} and did not reach its "
                "scores: run it again"
            )

    def _find_kept_features(self) -> Path | None:
        """Return the features file, unless it is absent, truncated, or left from earlier weights or settings."""
        if self._ensemble.frozen:
            job_name: tuple[str, ...] = ("backbone", self._name)
        else:
            job_name = ("features", self._name, str(self._member))
        jobs = StudyJobs(self._paths.directory.name, self._study, self._paths.directory, cores=1, is_on_cluster=False)
        job = jobs.get_job(job_name)
        return None if job.spec.needs_run() else job.outputs[0]

    @contextmanager
    def _compute_batches(self) -> Iterator[Iterator[dict[str, np.ndarray]]]:
        """Yield the batches that the study's own job would write. Restore the caller's torch state afterwards."""
        architecture = select_fields(Architecture, self._ensemble)
        extraction = select_fields(Extraction, self._ensemble)
        context = JobContext(self._paths, min(count_cores(), MAX_WORKER_COUNT))
        with preserve_torch_state():
            try:
                if architecture.frozen:
                    device = configure_torch(context.threads)
                    batches = iterate_frozen_layers(
                        self._paths, self._paths.data, architecture, extraction, device, ignore_progress
                    )
                else:
                    batches = self._extract_member_batches(context, architecture, extraction)
                with closing(cast(Generator[dict[str, np.ndarray]], batches)):  # stops the generator's threads
                    yield batches
            except ImportError as error:
                raise DeepCurlError(
                    f"cannot import the model {architecture.model} ({format_error_line(error)}): "
                    "work in the directory that the study was run from, or add it to `sys.path`"
                ) from error

    def _extract_member_batches(
        self, context: JobContext, architecture: Architecture, extraction: Extraction
    ) -> Iterator[dict[str, np.ndarray]]:
        paths = _locate_weights(self._member_paths)
        try:
            network, images = load_member(context, paths, architecture)
        except (RuntimeError, KeyError, pickle.UnpicklingError) as error:
            raise DeepCurlError(
                f"cannot load {paths.weights} into {architecture.model}: {format_error_line(error):.200}"
            ) from error
        extraction = replace(extraction, input_margin=False)  # gradient norms are not a layer
        return extract_features(network, images, extraction, architecture.precision, ignore_progress)


def _select_layer_names(column_names: list[str]) -> list[str]:
    """Return the layers among `column_names`, then `softmax`, which a frozen ensemble stores with each member."""
    return [*(name for name in column_names if name not in ("id", GRADIENT_NORM, SOFTMAX_LAYER)), SOFTMAX_LAYER]


def _locate_weights(paths: MemberPaths) -> MemberPaths:
    """Return `paths` with `weights` set to a complete file. A finished member's checkpoint has the same content."""
    for path in (paths.weights, paths.checkpoint):
        if is_complete_file(path):
            located_paths = copy.copy(paths)
            located_paths.weights = path
            return located_paths
    raise DeepCurlError(f"no current features are kept, and {paths.weights} is missing or truncated")


def _read_kept_layer(path: Path, layer: str) -> np.ndarray:
    with wrap_corruption_errors(path):
        return feature_store.read_layer(path, layer).astype(np.float32)


def _validate_choice(category: str, name: object, valid_names: list[str]) -> None:
    if not isinstance(name, str) or name not in valid_names:
        raise DeepCurlError(f"unknown {category} {name!r}: choose from {', '.join(valid_names)}")
