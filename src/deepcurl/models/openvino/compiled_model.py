"""Runs a compiled OpenVINO model on images, and caches it on disk so that it is converted only once."""

import io
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from deepcurl.models.embedding_cache import get_max_cache_bytes
from deepcurl.models.openvino.loader import openvino
from deepcurl.paths import get_cache_directory
from deepcurl.utils import hardware
from deepcurl.utils.files import write_file_atomically
from deepcurl.utils.hashing import compute_hash

MODEL_CACHE_FRACTION = 0.125
"""The size limit of the cached models, as a fraction of the embedding cache's limit and in addition to it."""
CHECKSUM_BYTES = 4


class CompiledModel:
    """A model with a fixed batch size. It may be called from as many threads as it was compiled for."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._idle_requests: list[Any] = []
        self._batch_size = model.input().shape[0]
        self._output_names = [output.get_any_name() for output in model.outputs]

    def __call__(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """Return each named output (N, D) for any number of uint8 `images` (N, S, S, C).

        The last batch is padded by repeating its last image, so that all images undergo the same arithmetic.
        """
        try:
            request = self._idle_requests.pop()
        except IndexError:
            request = self._model.create_infer_request()
        batch_outputs = []
        for start in range(0, len(images), self._batch_size):
            batch = images.take(range(start, start + self._batch_size), 0, mode="clip")
            batch_outputs.append(request.infer(to_model_inputs(batch), share_inputs=True).to_tuple())
        self._idle_requests.append(request)
        outputs = zip(self._output_names, zip(*batch_outputs, strict=True), strict=True)
        return {name: np.concatenate(batches)[: len(images)] for name, batches in outputs}

    def export_blob(self) -> bytes:
        """Return the model in OpenVINO's serialization, which is specific to its version and the processor."""
        blob: bytes = self._model.export_model().getvalue()
        return blob


def to_model_inputs(images: np.ndarray) -> np.ndarray:
    """Convert uint8 `images` (N, H, W, C), with 1 or 3 channels, to float32 (N, 3, H, W) in [0, 1]."""
    inputs = np.empty((len(images), 3, *images.shape[1:3]), np.float32)
    return np.divide(images.transpose(0, 3, 1, 2), np.float32(255), out=inputs)


def compile_model(model: Any, thread_count: int) -> CompiledModel:
    """Compile the `openvino.Model` `model` for the CPU, to be called from `thread_count` threads."""
    return CompiledModel(openvino.Core().compile_model(model, "CPU", _build_properties(thread_count)))


def load_or_compile_model(key: str, thread_count: int, convert_model: Callable[[], CompiledModel]) -> CompiledModel:
    """Return the model cached under `key`, or else call `convert_model` and cache its result.

    Like the embedding cache, this only saves time: a corrupt file or an unusable cache directory is not an error.
    """
    name = compute_hash(key, openvino.__version__, hardware.describe_processor(), sorted(hardware.get_cpu_flags()))
    path = get_cache_directory() / "converted" / f"{name}.blob"
    max_bytes = MODEL_CACHE_FRACTION * get_max_cache_bytes()
    if not max_bytes:
        return convert_model()
    with suppress(OSError, RuntimeError):
        if blob := _read_blob(path):
            properties = _build_properties(thread_count)
            return CompiledModel(openvino.Core().import_model(io.BytesIO(blob), "CPU", properties))
    model = convert_model()
    with suppress(OSError, RuntimeError):
        blob = model.export_blob()
        if len(blob) < max_bytes:
            with write_file_atomically(path) as temporary_path:
                temporary_path.write_bytes(_compute_checksum(blob) + blob)
            _evict_models(path.parent, max_bytes)
    return model


def _build_properties(thread_count: int) -> dict[str, Any]:
    """Give each batch one thread, so that the order of summation does not depend on `thread_count`."""
    return {
        "NUM_STREAMS": thread_count,
        "INFERENCE_NUM_THREADS": thread_count,
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
        "INFERENCE_PRECISION_HINT": "f32",
    }


def _read_blob(path: Path) -> bytes | None:
    """Return the model in `path` and mark it as recently used, or return None if its checksum does not match."""
    content = path.read_bytes()
    checksum, blob = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    if checksum != _compute_checksum(blob):
        return None
    with suppress(OSError):
        os.utime(path)
    return blob


def _compute_checksum(blob: bytes) -> bytes:
    return zlib.crc32(blob).to_bytes(CHECKSUM_BYTES)


def _evict_models(directory: Path, max_bytes: float) -> None:
    """Delete the least recently used models in `directory` until the others fit in `max_bytes`."""
    total_bytes = 0
    for path in sorted(directory.glob("*.blob"), key=lambda path: -path.stat().st_mtime):
        total_bytes += path.stat().st_size
        if total_bytes > max_bytes:
            path.unlink()
