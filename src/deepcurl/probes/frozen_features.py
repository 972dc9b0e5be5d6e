"""Features of a frozen backbone or of a user's module, computed only for the images that are not in the cache."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn

from deepcurl.config.schema import Architecture, Extraction
from deepcurl.config.serialization import to_cache_key_value
from deepcurl.data.dataset import PreparedDataset
from deepcurl.errors import DeepCurlError, format_error_line
from deepcurl.models.backbones.base import SequentialBackbone, pool_embeddings
from deepcurl.models.backbones.custom import CustomBackbone
from deepcurl.models.embedding_cache import EmbeddingCache, LayerOutputs, iterate_cached_layers
from deepcurl.models.network import Network
from deepcurl.models.openvino.precision import FLOAT_BITS, ConversionError, select_weight_bits
from deepcurl.probes.constants import EMBEDDING_LAYER
from deepcurl.probes.features import compute_layer_outputs, extract_features, to_float16_array
from deepcurl.training.datasets import DeviceImageDataset
from deepcurl.training.device import configure_torch, is_bfloat16_enabled, preserve_torch_state
from deepcurl.training.member import build_seeded_model
from deepcurl.utils import hardware
from deepcurl.utils.hashing import compute_hash
from deepcurl.utils.parallel import map_ordered

MODULE_BATCH_PIXELS = 2**20
OPENVINO_BATCH_PIXELS = 2**16
"""The activations of a batch of this size stay in a core's private cache."""
OPENVINO_IMAGES_PER_TASK = 8
STORED_CLASS_NAMES = {CustomBackbone: "OwnBackbone", SequentialBackbone: "Stack"}
"""The names under which these classes enter the keys of the embedding cache."""

# A study's backbones may run on separate threads.
_build_lock = Lock()  # importing timm and building a model change global state
_inference_lock = Lock()  # one model occupies all cores


def _hash_module(module: nn.Module) -> str:
    """Return a SHA-256 of the structure of `module`, the bytecode of its `forward` methods, and its weights."""
    structure = repr(module)
    if stored_name := STORED_CLASS_NAMES.get(type(module)):
        structure = stored_name + structure.removeprefix(type(module).__name__)
    hasher = hashlib.sha256(structure.encode())
    for submodule in module.modules():
        if code := getattr(submodule.forward, "__code__", None):
            hasher.update(code.co_code)
    for tensor in module.state_dict().values():
        if isinstance(tensor, Tensor) and not tensor.is_quantized:
            hasher.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    return hasher.hexdigest()


def iterate_backbone_layers(
    data: PreparedDataset,
    image_keys: Sequence[str],
    architecture: Architecture,
    extraction: Extraction,
    weights_path: Path | None,
    device: torch.device,
    version: int,
    progress: Callable[[float], None],
    on_runtime: Callable[[str, str, str], None] | None = None,
) -> Iterator[LayerOutputs]:
    """Yield a frozen backbone's float16 layer outputs for consecutive batches of `data`.

    `image_keys` has the hash of each image's pixels, and `version` enters the cache key. If `weights_path` has the
    pretrained weights and all images are cached, no model is built. Entries are keyed by the runtime and precision that
    computed them, which are torch's if the conversion to OpenVINO fails. `on_runtime` receives that runtime, that
    precision and the hash of the weights, after the last batch.
    """

    def build_network() -> Network:
        return build_seeded_model(lambda: Network(architecture, data.summary, weights_path), 0, device)

    get_network = cache(build_network)

    @cache
    def load_images() -> DeviceImageDataset:  # on a GPU, this copies all images to the device
        return DeviceImageDataset(data, get_network().size, "none", device, downscale=False)

    if weights_path:
        with weights_path.open("rb") as file:
            weights_hash = hashlib.file_digest(file, "sha256").hexdigest()
    else:
        weights_hash = _hash_module(get_network().backbone)
    image_size = data.summary["size"]
    channels = None if architecture.timm_name else data.summary["channels"]
    weight_bits = select_weight_bits(architecture, extraction) if device.type == "cpu" else None
    thread_count = torch.get_num_threads()

    def compute_cache_key(*runtime: str) -> str:
        settings = to_cache_key_value(architecture), to_cache_key_value(extraction)
        return compute_hash(version, weights_hash, *settings, image_size, channels, runtime)

    openvino_dtype = "float32" if weight_bits == FLOAT_BITS else f"int{weight_bits}"
    openvino_key = compute_cache_key("openvino", openvino_dtype)
    torch_dtype = "bfloat16" if is_bfloat16_enabled(device, architecture.precision) else "float32"
    torch_key = compute_cache_key("torch", device.type, torch_dtype)

    @cache
    def load_openvino_model() -> Callable[[np.ndarray], LayerOutputs]:
        assert weight_bits
        return _load_openvino_model(openvino_key, build_network, extraction, image_size, weight_bits, thread_count)

    def compute_layers(rows: np.ndarray, uses_openvino: bool) -> LayerOutputs:
        def report_progress(fraction: float) -> None:
            progress(rows[max(0, round(fraction * len(rows)) - 1)] / len(data))

        if uses_openvino:
            model = load_openvino_model()
            with _inference_lock:
                chunks = list(_run_openvino_model(model, data.images, rows, thread_count, report_progress))
        else:
            network, images = get_network(), load_images()
            chunks = list(extract_features(network, images, extraction, architecture.precision, report_progress, rows))
        hardware.release_freed_memory()
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    yielded_count = 0
    if weight_bits:
        try:
            if not EmbeddingCache(openvino_key, image_keys).has_all_images():
                load_openvino_model()  # fail before the first batch, so that all rows come from one runtime
            for layers in iterate_cached_layers(
                openvino_key, image_keys, lambda rows: compute_layers(rows, uses_openvino=True)
            ):
                yielded_count += len(layers[EMBEDDING_LAYER])
                yield layers
        except ConversionError as error:
            if weight_bits != FLOAT_BITS:
                hardware.warn_performance(
                    f"{architecture.model} runs on torch, which is slower, since conversion to OpenVINO failed: {error}"
                )
    yield from iterate_cached_layers(
        torch_key, image_keys[yielded_count:], lambda rows: compute_layers(rows + yielded_count, uses_openvino=False)
    )
    if on_runtime:
        runtime, dtype = ("openvino", openvino_dtype) if yielded_count == len(image_keys) else ("torch", torch_dtype)
        on_runtime(runtime, dtype, weights_hash)


def _load_openvino_model(
    key: str,
    build_network: Callable[[], Network],
    extraction: Extraction,
    image_size: int,
    weight_bits: int,
    thread_count: int,
) -> Callable[[np.ndarray], LayerOutputs]:
    """Return the compiled model cached under `key`, converting a new network if necessary. Raises `ConversionError`."""
    # Imported here, since a GPU node has no OpenVINO and its Python 3.12 has no lazy imports.
    from deepcurl.models.openvino.compiled_model import CompiledModel, load_or_compile_model
    from deepcurl.models.openvino.conversion import convert_function

    @preserve_torch_state()
    def convert_network() -> CompiledModel:
        torch.set_num_threads(1)  # calibrated ranges that differ in the last digit would round some weights differently
        with _build_lock:
            network = build_network().eval()
        batch_size = next((size for size in (4, 2) if size * network.size**2 <= OPENVINO_BATCH_PIXELS), 1)

        def compute_outputs(inputs: Tensor) -> dict[str, Tensor]:
            return compute_layer_outputs(network, inputs, extraction, "float32")

        return convert_function(compute_outputs, image_size, batch_size, weight_bits, thread_count)

    return load_or_compile_model(key, thread_count, convert_network)


def _run_openvino_model(
    model: Callable[[np.ndarray], LayerOutputs],
    images: np.ndarray,
    rows: np.ndarray,
    thread_count: int,
    progress: Callable[[float], None],
) -> Iterator[LayerOutputs]:
    """Yield the float16 outputs of `model` for consecutive chunks of `images[rows]`, computed in parallel."""
    chunks = np.split(rows, range(OPENVINO_IMAGES_PER_TASK, len(rows), OPENVINO_IMAGES_PER_TASK))
    for completed_count, layers in enumerate(map_ordered(lambda chunk: model(images[chunk]), chunks, thread_count), 1):
        progress(completed_count / len(chunks))
        yield {name: to_float16_array(torch.from_numpy(values)) for name, values in layers.items()}


@preserve_torch_state()
def compute_module_embeddings(
    module: nn.Module, images: np.ndarray, image_keys: Sequence[str], progress: Callable[[float], None]
) -> np.ndarray:
    """Return float32 embeddings (N, D) of uint8 `images` (N, S, S, C) from a user's `module`, which is not modified.

    The module receives values in [0, 1]. `image_keys` has the hash of each image's pixels. A module on the CPU is
    copied to a GPU if there is one; if it fails there, it runs on the CPU.
    """
    is_on_cpu = {parameter.device.type for parameter in module.parameters()} == {"cpu"}
    if is_on_cpu and hardware.list_usable_gpus():
        device = configure_torch(torch.get_num_threads())
        try:
            return _embed_with_cache(copy.deepcopy(module).to(device), images, image_keys, progress)
        except (DeepCurlError, RuntimeError, TypeError, copy.Error) as error:  # `to` misses unregistered tensors
            hardware.warn_performance(
                f"The model runs on the CPU, since it fails on the GPU: {format_error_line(error)}"
            )
    return _embed_with_cache(module, images, image_keys, progress)


def _embed_with_cache(
    module: nn.Module, images: np.ndarray, image_keys: Sequence[str], progress: Callable[[float], None]
) -> np.ndarray:
    """Run `module` in evaluation mode, on the device and in the dtype of its first floating-point tensor."""
    image_size, image_channels = images.shape[1], images.shape[3]
    training_modes = {submodule: submodule.training for submodule in module.modules()}
    float_tensors = (tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point())
    reference = next(float_tensors, torch.zeros(0))

    @torch.no_grad()
    def embed_batch(batch: np.ndarray, channels: int) -> np.ndarray:
        inputs = torch.tensor(batch, device=reference.device).permute(0, 3, 1, 2).expand(-1, channels, -1, -1) / 255
        embeddings = pool_embeddings(module(inputs.to(reference.dtype).contiguous()), len(batch))
        # These values may not fit in the cache's float16, so each float32 is reinterpreted as two float16 values.
        return embeddings.float().cpu().contiguous().numpy().view(np.float16)

    def compute_layers(rows: np.ndarray) -> LayerOutputs:
        batch_size = int(np.clip(MODULE_BATCH_PIXELS // image_size**2, 2, 256))
        batches = []
        for start in range(0, len(rows), batch_size):
            batches.append(embed_batch(images[rows[start : start + batch_size]], input_channels))
            progress(rows[start] / len(images))
        return {EMBEDDING_LAYER: np.concatenate(batches)}

    try:
        module.eval()
        input_channels, noise_embeddings = _embed_fixed_noise(embed_batch, image_size, image_channels)
        # The output for fixed noise reveals changes that `_hash_module` misses, such as a hook or an attribute.
        noise_hash = hashlib.sha256(noise_embeddings).hexdigest()
        key = compute_hash(_hash_module(module), noise_hash, image_size, input_channels)
        batches = [layers[EMBEDDING_LAYER] for layers in iterate_cached_layers(key, image_keys, compute_layers)]
        return np.concatenate(batches).view(np.float32)
    finally:
        for submodule, is_training in training_modes.items():
            submodule.training = is_training


def _embed_fixed_noise(
    embed_batch: Callable[[np.ndarray, int], np.ndarray], image_size: int, image_channels: int
) -> tuple[int, np.ndarray]:
    """Return the channel count that `embed_batch` accepts, and its output for two fixed noise images.

    Grayscale images are tried with one channel and then with three.
    """
    noise = np.random.default_rng(0).integers(256, size=(2, image_size, image_size, 1), dtype=np.uint8)
    noise = noise.repeat(image_channels, 3) ^ np.array([0, 85, 170][:image_channels], np.uint8)
    for input_channels in range(image_channels, 4, 2):
        try:
            return input_channels, embed_batch(noise, input_channels)
        except (RuntimeError, AssertionError) as error:
            last_error = error
    cause = str(last_error).partition("\n")[0]
    raise DeepCurlError(
        f"the model fails on images of batch × {image_channels} × {image_size} × {image_size} ({cause}): "
        "if it needs another size, pass image_size"
    ) from last_error
