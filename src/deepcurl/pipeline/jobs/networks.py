"""Load datasets and networks for the jobs that run one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from deepcurl.config.schema import Architecture, Extraction
from deepcurl.data.dataset import PreparedDataset, load_prepared_dataset
from deepcurl.models.embedding_cache import LayerOutputs
from deepcurl.models.network import Network
from deepcurl.paths import MemberPaths, PreparedPaths, StudyPaths
from deepcurl.pipeline.steps import JobContext
from deepcurl.probes.constants import EMBEDDING_LAYER
from deepcurl.probes.frozen_features import iterate_backbone_layers
from deepcurl.study.versions import STEP_VERSIONS
from deepcurl.training.datasets import DeviceImageDataset
from deepcurl.training.device import configure_torch, preserve_torch_state
from deepcurl.training.member import build_seeded_model
from deepcurl.utils.parquet import read_arrays


def build_network(
    paths: StudyPaths, architecture: Architecture, data: PreparedDataset, seed: int, device: torch.device
) -> Network:
    """Return a network for `data` on `device`, initialized from `seed` or from the study's pretrained weights."""
    weights_path = _get_weights_path(paths, architecture)
    return build_seeded_model(lambda: Network(architecture, data.summary, weights_path), seed, device)


def load_prepared(context: JobContext, dataset_paths: PreparedPaths) -> PreparedDataset:
    """Return the dataset at `dataset_paths`, read once for all jobs of a group."""
    return context.get_shared(dataset_paths.directory, lambda: load_prepared_dataset(dataset_paths))


def load_images(
    context: JobContext, dataset_paths: PreparedPaths, size: int, device: torch.device
) -> DeviceImageDataset:
    """Return the dataset's images for a model of input `size`, copied to `device` once for all jobs of a group."""
    return context.get_shared(
        (dataset_paths.directory, size),
        lambda: DeviceImageDataset(load_prepared(context, dataset_paths), size, "none", device),
    )


def load_member(
    context: JobContext, paths: MemberPaths, architecture: Architecture
) -> tuple[Network, DeviceImageDataset]:
    """Return a trained member's network and the study's images, on the job's device."""
    device, data = configure_torch(context.threads), load_prepared(context, context.paths.data)
    network = build_network(context.paths, replace(architecture, pretrained=False), data, 0, device)
    network.load_state_dict(torch.load(paths.weights, map_location=device)["model"])
    return network, load_images(context, context.paths.data, network.size, device)


def iterate_frozen_layers(
    paths: StudyPaths,
    dataset_paths: PreparedPaths,
    architecture: Architecture,
    extraction: Extraction,
    device: torch.device,
    progress: Callable[[float], None],
    rows: np.ndarray | None = None,
    on_runtime: Callable[[str, str, str], None] | None = None,
) -> Iterator[LayerOutputs]:
    """Yield a frozen backbone's layer outputs for consecutive batches of `rows`, by default all, of a dataset."""
    data, pixel_hashes = load_prepared_dataset(dataset_paths), read_arrays(dataset_paths.examples, ["pixels"])["pixels"]
    if rows is not None:
        data, pixel_hashes = replace(data, images=data.images[rows], labels=data.labels[rows]), pixel_hashes[rows]
    backbone, weights_path = replace(architecture, head=Architecture.head), _get_weights_path(paths, architecture)
    return iterate_backbone_layers(
        data,
        pixel_hashes.tolist(),
        backbone,
        extraction,
        weights_path,
        device,
        STEP_VERSIONS["backbone"],
        progress,
        on_runtime,
    )


@preserve_torch_state()
def compute_frozen_embeddings(
    context: JobContext,
    dataset_paths: PreparedPaths,
    architecture: Architecture,
    extraction: Extraction,
    rows: np.ndarray | None = None,
) -> np.ndarray:
    """Return a frozen backbone's (N, D) float32 embeddings of `rows`, by default all, of a dataset."""
    device = configure_torch(context.threads)
    batches = iterate_frozen_layers(
        context.paths, dataset_paths, architecture, extraction, device, context.progress, rows
    )
    return np.concatenate([layers[EMBEDDING_LAYER] for layers in batches], dtype=np.float32)


def _get_weights_path(paths: StudyPaths, architecture: Architecture) -> Path | None:
    return paths.get_pretrained_weights(architecture.pretrained_name) if architecture.pretrained_name else None
