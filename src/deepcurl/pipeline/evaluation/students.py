"""Load a student's inputs from a study and a test set, and train it on each variant."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import nn

from deepcurl.config.schema import EMBEDDINGS, Architecture, Ensemble, Extraction, select_fields
from deepcurl.curricula.variant_training import train_variant_heads, train_variant_networks
from deepcurl.data.dataset import PreparedDataset, load_prepared_dataset
from deepcurl.models.heads import HEADS
from deepcurl.models.registry import get_input_size
from deepcurl.paths import PreparedPaths
from deepcurl.pipeline.evaluation.student_settings import StudentSpec
from deepcurl.pipeline.jobs.networks import build_network, compute_frozen_embeddings
from deepcurl.pipeline.steps import JobContext
from deepcurl.probes.embeddings import standardize_embeddings
from deepcurl.study.feature_store import get_embeddings_path, read_raw_embeddings
from deepcurl.training.datasets import DeviceDataset, DeviceImageDataset
from deepcurl.training.device import configure_torch
from deepcurl.training.member import build_seeded_model

HIDDEN_UNITS_PER_WIDTH = 8  # as in the MLP on images


def load_student_embeddings(
    context: JobContext, student: StudentSpec, test_paths: PreparedPaths, class_count: int
) -> list[np.ndarray]:
    """Return the standardized embeddings (N, D) of the data and (M, D) of the test set, or [] without `backbones`.

    Several backbones are concatenated, and scaled to the norm that one would have.
    """
    pairs = [
        standardize_embeddings(
            _load_raw_embeddings(context, name, model, test_paths), class_count, model.is_precomputed
        )
        for name, model in student.backbones.items()
    ]
    return [np.concatenate(arrays, 1) / len(pairs) ** 0.5 for arrays in zip(*pairs, strict=True)]


def _load_raw_embeddings(
    context: JobContext, name: str, backbone: Ensemble, test_paths: PreparedPaths
) -> list[np.ndarray]:
    paths = context.paths
    if backbone.is_precomputed:
        return [read_raw_embeddings(paths, name, backbone), np.load(test_paths.get_array_path(EMBEDDINGS))]
    model = select_fields(Architecture, backbone), select_fields(Extraction, backbone)
    if get_embeddings_path(paths, name, backbone).exists():
        embeddings = read_raw_embeddings(paths, name, backbone)
    else:
        embeddings = compute_frozen_embeddings(context, paths.data, *model)
    return [embeddings, compute_frozen_embeddings(context, test_paths, *model)]


def train_students(
    context: JobContext,
    student: StudentSpec,
    data: PreparedDataset,
    test_paths: PreparedPaths,
    embeddings: list[np.ndarray],
    variants: np.ndarray,
    seeds: Sequence[int],
    deterministic: bool,
) -> Iterator[list[np.ndarray]]:
    """Yield, for each of `seeds`, the test logits (M, C) of each of `variants` (V, N).

    `embeddings` is the result of `load_student_embeddings`.
    """
    settings, device = student.settings, configure_torch(context.threads, deterministic)
    if settings.frozen:
        training_values, test_values = embeddings
        return train_variant_heads(
            training_values, test_values, variants, data.class_count, settings, seeds, device, context.progress
        )
    test = load_prepared_dataset(test_paths)
    if embeddings:
        dataset = DeviceDataset(embeddings[0], data.labels, device)
        test_set = DeviceDataset(embeddings[1], test.labels, device)
    else:
        size = get_input_size(settings, data.summary["size"])
        dataset = DeviceImageDataset(data, size, settings.augment, device)
        test_set = DeviceImageDataset(test, size, "none", device)

    def build_mlp() -> nn.Module:
        hidden_count = HIDDEN_UNITS_PER_WIDTH * settings.width
        head = HEADS[settings.head](hidden_count, data.class_count)
        return nn.Sequential(nn.Linear(embeddings[0].shape[1], hidden_count), nn.ReLU(), head)

    def build_model(seed: int) -> nn.Module:
        if embeddings:
            return build_seeded_model(build_mlp, seed, device)
        return build_network(context.paths, settings, data, seed, device)

    return train_variant_networks(build_model, dataset, test_set, variants, settings, seeds, context.progress)
