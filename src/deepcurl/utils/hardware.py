"""Detect CPUs and GPUs without importing torch into this process, and tune glibc's allocator."""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
import warnings
from functools import cache
from pathlib import Path

GPU_ASSIGNED_ENV = "DEEPCURL_GPU_GIVEN"
"""The environment variable that is set in a job that was assigned a GPU, and so must use it."""

INSTALL_TORCH_ADVICE = "install a build of torch for {}: https://pytorch.org/get-started/locally"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # parameters of `mallopt`, from malloc.h


class PerformanceWarning(UserWarning):
    """The computation continues, but more slowly than the hardware allows."""


def warn_performance(message: str) -> None:
    warnings.warn(message, PerformanceWarning, stacklevel=2)


def count_cores() -> int:
    """Return the number of cores that this process may use. Slurm or taskset can make it fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _read_cpu_info() -> dict[str, str]:
    """Return the fields of the first processor in /proc/cpuinfo, or an empty dictionary without that file."""
    path = Path("/proc/cpuinfo")
    lines = path.read_text().split("\n\n")[0].splitlines() if path.exists() else []
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def describe_processor() -> str:
    """Return the CPU's name, family and model. A virtual machine may report one name for several generations."""
    info = _read_cpu_info()
    generation = ", ".join(f"{key} {info[key]}" for key in ("cpu family", "model") if key in info)
    return f"{info.get('model name', platform.processor())} ({generation or platform.machine()})"


def get_cpu_flags() -> set[str]:
    """Return the instruction set flags of an x86 CPU under Linux, or an empty set on any other platform."""
    return set(_read_cpu_info().get("flags", "").split())


def has_cpu_bfloat16() -> bool:
    """Return whether the CPU has native bfloat16. Otherwise torch emulates it, which is slower than float32."""
    return bool({"avx512_bf16", "amx_bf16"} & get_cpu_flags())


def _run_nvidia_smi(*arguments: str) -> list[str]:
    """Return the lines that `nvidia-smi` prints, or none if it is not installed."""
    if not shutil.which("nvidia-smi"):
        return []
    return subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, check=False).stdout.splitlines()


@cache
def list_visible_gpus() -> list[str]:
    """Return the NVIDIA GPUs that are visible to this process, as entries for CUDA_VISIBLE_DEVICES."""
    gpu_count = sum(line.startswith("GPU ") for line in _run_nvidia_smi("-L"))
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is None or not gpu_count:
        return [str(index) for index in range(gpu_count)]
    return [name for name in visible_devices.split(",") if name and name != "-1"]


@cache
def get_min_gpu_bytes() -> int:
    """Return the total memory of the smallest GPU in bytes, or 0 if it is unknown."""
    sizes_mib = _run_nvidia_smi("--query-gpu=memory.total", "--format=csv,noheader,nounits")
    return min((int(size) for size in sizes_mib if size.strip().isdigit()), default=0) * 2**20


def diagnose_cuda(check_all_gpus: bool = False) -> str | None:
    """Return why torch cannot compute on its current GPU and how to fix that, or None if it can.

    With `check_all_gpus`, every visible GPU is tested. This function imports torch and initializes CUDA.
    """
    import torch

    if not (torch.version.cuda or torch.version.hip):
        return f"torch {torch.__version__} is a build for CPUs; {INSTALL_TORCH_ADVICE.format('CUDA')}"
    with warnings.catch_warnings(action="ignore"):
        try:
            torch.cuda.init()
        except RuntimeError as error:
            cause = " ".join(str(error).split()).partition(". ")[0]
            advice = INSTALL_TORCH_ADVICE.format("an older CUDA")
            return f"{cause}; install NVIDIA's driver for CUDA {torch.version.cuda}, or {advice}"
        for index in range(torch.cuda.device_count()) if check_all_gpus else [torch.cuda.current_device()]:
            try:
                (torch.ones(1, device=f"cuda:{index}") + 1).item()
            except RuntimeError as error:
                name, cause = torch.cuda.get_device_name(index), str(error).partition("\n")[0]
                if "no kernel image" not in cause:
                    return f"the {name} fails with {cause!r}; free it, or remove it from CUDA_VISIBLE_DEVICES"
                major, minor = torch.cuda.get_device_capability(index)
                advice = INSTALL_TORCH_ADVICE.format(f"compute capability {major}.{minor}")
                return f"torch {torch.__version__} has no kernels for the {name}; {advice}"
    return None


@cache
def diagnose_gpus() -> str | None:
    """Return why the visible GPUs are unusable, or None if they work or there are none.

    `diagnose_cuda` runs in a subprocess, so that this process allocates no GPU memory.
    """
    if not list_visible_gpus() or GPU_ASSIGNED_ENV in os.environ:
        return None
    code = "from deepcurl.utils.hardware import diagnose_cuda; print(diagnose_cuda(check_all_gpus=True) or '')"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment, check=False)
    if process.returncode:
        return f"torch fails to start ({_get_last_line(process.stderr)}); reinstall it"
    return _get_last_line(process.stdout) or None


def _get_last_line(text: str) -> str:
    return text.splitlines()[-1] if text else ""


def list_usable_gpus() -> list[str]:
    """Return the visible GPUs if torch can compute on all of them, otherwise an empty list."""
    return [] if diagnose_gpus() else list_visible_gpus()


def retain_freed_memory() -> None:
    """Make glibc keep freed memory. Otherwise it unmaps each large tensor, and the next step page-faults it back in."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(M_MMAP_THRESHOLD, 2**28)


def release_freed_memory() -> None:
    """Return the memory that `retain_freed_memory` kept. The heaps fragment, so a long job calls this periodically."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
