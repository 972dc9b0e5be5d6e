"""Runs a network over a dataset, and collects the outputs of its probe points."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepcurl.config.schema import Extraction
from deepcurl.models.backbones.base import POOLED_LAYER
from deepcurl.models.network import Network
from deepcurl.probes.constants import EMBEDDING_LAYER, GRADIENT_NORM, MAX_HOST_FEATURE_BYTES, SOFTMAX_LAYER
from deepcurl.training.datasets import DeviceImageDataset
from deepcurl.training.device import create_autocast, get_memory_budget, is_bfloat16_enabled, map_with_torch_threads
from deepcurl.training.losses import compute_logit_margins
from deepcurl.utils import hardware

FLOAT16_MAX = 65504
CHUNKS_PER_MEMORY_RELEASE = 64
MAX_BACKWARD_BATCH_SIZE = 128


def pool_features(output: Tensor, pool_size: int | None) -> Tensor:
    """Flatten a layer's `output` to (B, D).

    Feature maps (B, C, H, W) are flattened with the channels last. If they are wider than `pool_size`, they are first
    average-pooled to `pool_size` × `pool_size`.
    """
    if output.ndim == 4:
        if pool_size and output.shape[-1] > pool_size:
            output = functional.adaptive_avg_pool2d(output, pool_size)
        output = output.permute(0, 2, 3, 1)
    return output.flatten(1)


def to_float16(values: Tensor) -> Tensor:
    """Round `values` to float16, in which features are stored and searched. NaN becomes 0, and overflow saturates."""
    return values.float().nan_to_num().clamp(-FLOAT16_MAX, FLOAT16_MAX).half()


def to_float16_array(values: Tensor) -> np.ndarray:
    """Return `to_float16(values)` as a NumPy array."""
    return to_float16(values).cpu().numpy()


def compute_gradient_norms(network: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Return the L2 norm (B,) of each logit margin's gradient with respect to its image (Jiang et al. 2019)."""
    with torch.enable_grad():
        images = images.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(compute_logit_margins(network(images), labels).sum(), images)
    norms: Tensor = gradient.flatten(1).norm(dim=1)
    return norms


def get_backward_batch_size(network: nn.Module, images: DeviceImageDataset) -> int:
    """Return the batch size for `compute_gradient_norms`. On a GPU, it is limited by the memory budget."""
    if images.device.type == "cpu":
        return images.chunk_size
    return _fit_backward_batch_size(network, images.load_inputs(np.zeros(2, int)), get_memory_budget(images.device))


def _fit_backward_batch_size(network: nn.Module, input_pair: Tensor, max_bytes: int) -> int:
    """Return the largest power of two of images, in [1, 128], whose backward pass fits in `max_bytes`.

    A power of two seldom changes with the free memory, so the rounding of the results is reproducible.
    """
    saved_bytes = _measure_saved_bytes(network, input_pair) - _measure_saved_bytes(network, input_pair[:1])
    image_count = max_bytes // max(1, 2 * saved_bytes)  # the gradients take as much as the saved tensors
    return 1 << (max(1, min(image_count, MAX_BACKWARD_BATCH_SIZE)).bit_length() - 1)


def _measure_saved_bytes(network: nn.Module, inputs: Tensor) -> int:
    """Return the size of the tensors that autograd saves in a forward pass on `inputs`."""
    bytes_by_address = {}

    def record_tensor(tensor: Tensor) -> Tensor:
        bytes_by_address[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        network(inputs.clone().requires_grad_())
    return sum(bytes_by_address.values())


def compute_layer_outputs(
    network: Network, inputs: Tensor, extraction: Extraction, precision: str
) -> dict[str, Tensor]:
    """Return the pooled output (B, D) of each layer for `inputs` in [0, 1], from `input` to `softmax`.

    A frozen backbone has no `softmax`. It has no `pooled` either, since its embedding is probed after standardization.
    """
    layers: dict[str, Tensor] = {}

    def record_layer(name: str, output: Tensor) -> None:
        if name not in layers and not (network.frozen and name == POOLED_LAYER):
            layers[name] = pool_features(output, extraction.pool).clone()  # the next layer may modify it in place

    record_layer("input", network.normalize_images(inputs))
    with create_autocast(inputs.device, precision):
        embedding = network.embed_images(inputs, record_layer).float()
        if extraction.flipped_view:
            embedding = (embedding + network.embed_images(inputs.flip(3))) / 2
    layers[EMBEDDING_LAYER] = embedding
    if not network.frozen:
        layers[SOFTMAX_LAYER] = network.head(embedding).softmax(1)
    return layers


def extract_features(
    network: Network,
    images: DeviceImageDataset,
    extraction: Extraction,
    precision: str,
    progress: Callable[[float], None],
    rows: np.ndarray | None = None,
) -> Iterator[dict[str, np.ndarray]]:
    """Yield the float16 outputs (chunk size, D) of each layer, for consecutive chunks of `rows` (default: all).

    With `extraction.input_margin`, a chunk also has `gradient_norm` (chunk size,). `progress` receives the fraction of
    the rows that is done.
    """
    for layers in extract_feature_tensors(network, images, extraction, precision, progress, rows):
        # Without the copy, small arrays that wait to be written would pin the heaps of the workers' activations.
        yield {name: values.cpu().numpy().copy() for name, values in layers.items()}


def extract_feature_tensors(
    network: Network,
    images: DeviceImageDataset,
    extraction: Extraction,
    precision: str,
    progress: Callable[[float], None],
    rows: np.ndarray | None = None,
) -> Iterator[dict[str, Tensor]]:
    """Yield the chunks of `extract_features` as tensors on the device of `images`."""
    network.eval()
    if network.frozen and is_bfloat16_enabled(images.device, precision):
        network.backbone.bfloat16()  # autocast would convert the frozen weights again for every chunk
    backward_batch_size = get_backward_batch_size(network, images) if extraction.input_margin else 0

    @torch.no_grad()
    def extract_chunk(chunk_rows: np.ndarray) -> dict[str, Tensor]:
        inputs = images.load_inputs(chunk_rows)
        layers = compute_layer_outputs(network, inputs, extraction, precision)
        layers = {name: to_float16(values) for name, values in layers.items()}
        if extraction.input_margin:
            labels = images.labels[chunk_rows]
            batches = zip(inputs.split(backward_batch_size), labels.split(backward_batch_size), strict=True)
            layers[GRADIENT_NORM] = torch.cat([compute_gradient_norms(network, *batch) for batch in batches])
        return layers

    row_count, completed_count = len(images if rows is None else rows), 0
    chunks = map_with_torch_threads(extract_chunk, images.iterate_chunks(rows), images.device)
    for chunk_number, layers in enumerate(chunks, 1):
        if chunk_number % CHUNKS_PER_MEMORY_RELEASE == 0:
            hardware.release_freed_memory()
        completed_count += len(layers[EMBEDDING_LAYER])
        progress(completed_count / row_count)
        yield layers


def iterate_layers(
    network: Network,
    images: DeviceImageDataset,
    extraction: Extraction,
    precision: str,
    progress: Callable[[float], None],
) -> Iterator[tuple[str, Tensor]]:
    """Yield each column of `features.parquet` as a name and a tensor (N, ...), the probe points from shallow to deep.

    One pass over `images` collects as many layers as fit the memory budget, and at least one; the others take further
    passes. A layer that alone exceeds a GPU's budget is collected on the host. `progress` receives the fraction of the
    layers that has been yielded.
    """
    first_chunk = next(images.iterate_chunks())
    (sample,) = extract_feature_tensors(
        network, images, replace(extraction, input_margin=False), precision, _ignore_progress, first_chunk[:2]
    )
    layer_bytes = {name: values[0].nbytes * len(images) for name, values in sample.items()}
    pending_names = list(layer_bytes)
    if extraction.input_margin:
        pending_names.append(GRADIENT_NORM)
    layer_count = len(pending_names)
    while pending_names:
        budget = get_memory_budget(images.device) if images.device.type == "cuda" else MAX_HOST_FEATURE_BYTES
        cumulative_bytes = accumulate(layer_bytes.get(name, 0) for name in pending_names)
        fitting_count = sum(total <= budget for total in cumulative_bytes)
        names = pending_names[: max(1, fitting_count)]
        device = images.device if fitting_count else torch.device("cpu")
        chunks = extract_feature_tensors(
            network, images, replace(extraction, input_margin=GRADIENT_NORM in names), precision, _ignore_progress
        )
        layers = _concatenate_chunks(chunks, names, len(images), device)
        for name in names:
            progress(1 - len(pending_names) / layer_count)
            pending_names.remove(name)
            yield name, layers.pop(name)


def _ignore_progress(fraction: float) -> None:
    """Discard the progress of a single pass."""


def _concatenate_chunks(
    chunks: Iterator[dict[str, Tensor]], names: list[str], row_count: int, device: torch.device
) -> dict[str, Tensor]:
    """Copy the layers `names` of each chunk into preallocated tensors (`row_count`, ...) on `device`."""
    layers: dict[str, Tensor] = {}
    start = 0
    for chunk in chunks:
        for name in names:
            if name not in layers:
                layers[name] = chunk[name].new_empty((row_count, *chunk[name].shape[1:]), device=device)
            layers[name][start : start + len(chunk[name])] = chunk[name]
        start += len(chunk[names[0]])
    return layers
