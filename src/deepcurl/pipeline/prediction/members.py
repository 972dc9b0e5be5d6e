"""Run a study's trained members on a decoded dataset. Frozen heads need none of this, and so no torch."""

import pickle
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from deepcurl.config.schema import Architecture, Extraction
from deepcurl.errors import DeepCurlError, format_error_line
from deepcurl.models.network import Network
from deepcurl.paths import PreparedPaths
from deepcurl.pipeline.jobs.networks import build_network, load_images, load_prepared
from deepcurl.pipeline.steps import JobContext, ignore_progress
from deepcurl.probes.constants import EMBEDDING_LAYER
from deepcurl.probes.features import extract_features
from deepcurl.training.datasets import DeviceImageDataset
from deepcurl.training.device import configure_torch, preserve_torch_state
from deepcurl.training.trainer import predict_logits
from deepcurl.utils.files import is_complete_file


@preserve_torch_state()
def compute_member_logits(
    context: JobContext, ensemble: str, architecture: Architecture, indices: Sequence[int], set_paths: PreparedPaths
) -> np.ndarray:
    """Return the mean logits (M, C) of the members `indices` of `ensemble` for the images in `set_paths`."""
    total = torch.zeros(())
    for completed_count, index in enumerate(indices, 1):
        network, images = _load_member(context, ensemble, architecture, index, set_paths)
        with torch.no_grad():
            total = total + torch.cat(list(predict_logits(network, images, architecture.precision))).cpu()
        context.progress(completed_count / len(indices))
    return total.numpy() / len(indices)


@preserve_torch_state()
def compute_member_embeddings(
    context: JobContext, ensemble: str, architecture: Architecture, set_paths: PreparedPaths
) -> np.ndarray:
    """Return the float32 embeddings (M, D) of the images in `set_paths` by the first member, as `search` does."""
    network, images = _load_member(context, ensemble, architecture, 0, set_paths)
    batches = extract_features(network, images, Extraction(pool=1), architecture.precision, ignore_progress)
    return np.concatenate([layers[EMBEDDING_LAYER] for layers in batches], dtype=np.float32)


def _load_member(
    context: JobContext, ensemble: str, architecture: Architecture, index: int, set_paths: PreparedPaths
) -> tuple[Network, DeviceImageDataset]:
    """Return the member's network and the images in `set_paths`. A finished checkpoint can replace the weights."""
    paths, device = context.paths.get_ensemble(ensemble).get_member(index), configure_torch(context.threads)
    path = next(filter(is_complete_file, (paths.weights, paths.checkpoint)), None)
    if path is None:
        raise DeepCurlError(f"{paths.weights} is missing or truncated: run the study again")
    data = load_prepared(context, context.paths.data)
    network = build_network(context.paths, replace(architecture, pretrained=False), data, 0, device)
    try:
        network.load_state_dict(torch.load(path, map_location=device)["model"])
    except (RuntimeError, KeyError, pickle.UnpicklingError) as error:
        raise DeepCurlError(f"cannot load {path} into {architecture.model}: {format_error_line(error):.200}") from error
    return network, load_images(context, set_paths, network.size, device)
