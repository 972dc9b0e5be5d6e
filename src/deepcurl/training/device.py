"""Select torch's device and precision, and manage its process-wide settings."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from deepcurl.errors import DeepCurlError
from deepcurl.utils import hardware
from deepcurl.utils.parallel import map_ordered

MAX_WORKER_COUNT = 8  # more threads would contend for the GIL


def has_gpu() -> bool:
    """Return whether this process computes on a GPU. Raise if the job was assigned one that torch cannot use."""
    is_assigned = hardware.GPU_ASSIGNED_ENV in os.environ
    if is_assigned and (reason := hardware.diagnose_cuda()):
        advice = "To run on CPUs, set `gpu: 0` in the cluster profile"
        raise DeepCurlError(f"a job was assigned a GPU and cannot use it: {reason}. {advice}")
    return torch.cuda.is_available() and (is_assigned or not hardware.diagnose_cuda())


def configure_torch(thread_count: int, deterministic: bool | None = None) -> torch.device:
    """Set torch's thread count and CUDA flags for this process, and return the device to use.

    `deterministic=True` enforces deterministic algorithms, and False lets cuDNN benchmark its algorithms. None is for
    steps without that setting: they never benchmark, since a rerun might select other algorithms.
    """
    torch.set_num_threads(thread_count)
    if not has_gpu():
        return torch.device("cpu")
    if deterministic:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    _set_deterministic_algorithms(bool(deterministic))
    torch.backends.cudnn.allow_tf32 = False  # TF32 rounds float32 to a 10-bit mantissa
    if torch.backends.cuda.matmul.fp32_precision == "tf32":
        torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = deterministic is False
    torch.backends.cudnn.deterministic = deterministic is not False
    return torch.device("cuda")


def _set_deterministic_algorithms(is_enabled: bool) -> None:
    if torch.are_deterministic_algorithms_enabled() != is_enabled:  # the setter imports torch's compiler
        torch.use_deterministic_algorithms(is_enabled)


@contextmanager
def _preserve_tf32_settings() -> Iterator[None]:
    """Restore torch's legacy and current TF32 flags. Reading a legacy flag raises if the caller has mixed the two."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as stack:
        for backend in (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul):
            stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        with suppress(RuntimeError):
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        yield


@contextmanager
def preserve_torch_state() -> Iterator[None]:
    """Run the block with torch's default modes, then restore the caller's settings and random state."""
    cudnn = torch.backends.cudnn
    thread_count, default_dtype = torch.get_num_threads(), torch.get_default_dtype()
    cudnn_flags = cudnn.benchmark, cudnn.deterministic
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=range(torch.cuda.device_count())))
        if torch.cuda.is_available():
            stack.enter_context(_preserve_tf32_settings())
            stack.callback(_set_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)
            torch.set_default_dtype(default_dtype)
            cudnn.benchmark, cudnn.deterministic = cudnn_flags


def get_memory_budget(device: torch.device) -> int:
    """Return the maximum bytes for one allocation: 25% of free GPU memory, or `sys.maxsize` on a CPU.

    The remainder is left for other jobs on the same GPU.
    """
    if device.type != "cuda":
        return sys.maxsize
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached_bytes) // 4


def is_bfloat16_enabled(device: torch.device, precision: str) -> bool:
    """Return whether `precision` is `auto` and `device` supports bfloat16 natively."""
    if precision != "auto":
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return hardware.has_cpu_bfloat16()


def create_autocast(device: torch.device, precision: str) -> torch.autocast:
    """Return a bfloat16 autocast context, which is disabled unless `is_bfloat16_enabled`."""
    return torch.autocast(device.type, torch.bfloat16, enabled=is_bfloat16_enabled(device, precision))


def copy_to_device(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return `values` on `device`, without blocking the host. On a CPU, a contiguous array is not copied."""
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def map_with_torch_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], device: torch.device
) -> Iterator[Result]:
    """Yield `function(item)` in the order of `items`. On a CPU, torch's threads are divided among concurrent items.

    Intra-op threads synchronize after each operation, which on a busy machine takes longer than the operation.
    """
    if device.type != "cpu":  # another thread would not use the caller's CUDA stream
        yield from map(function, items)
        return
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, MAX_WORKER_COUNT)
    torch.set_num_threads(thread_count // worker_count)
    try:
        yield from map_ordered(function, items, worker_count)
    finally:
        torch.set_num_threads(thread_count)
