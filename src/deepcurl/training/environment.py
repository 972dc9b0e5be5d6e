"""Describe the hardware and software that train a model, and which steps each of them took."""

import platform
import sys
from typing import Any

import torch

from deepcurl.training.device import is_bfloat16_enabled
from deepcurl.utils import hardware

type Segment = dict[str, Any]
"""`first_step` and `last_step`, counted from 1, and the `environment` that took those steps, or None if unknown."""

RECORDED_MODULES = ("torch", "timm", "numpy")


def describe_environment(device: torch.device, precision: str) -> dict[str, Any]:
    """Return what computes on `device` under the setting `precision`, as JSON values without host or user names."""
    has_gpu = device.type == "cuda"
    return {
        "processor": hardware.describe_processor(),
        "gpu": torch.cuda.get_device_name(device) if has_gpu else None,
        "precision": "bfloat16" if is_bfloat16_enabled(device, precision) else "float32",
        "threads": torch.get_num_threads(),
        "python": platform.python_version(),
        "cuda": torch.version.cuda if has_gpu else None,
        "versions": {
            name: str(version)
            for name in RECORDED_MODULES
            if (version := getattr(sys.modules.get(name), "__version__", None))
        },
    }


def extend_segments(segments: list[Segment], last_step: int, environment: dict[str, Any] | None) -> list[Segment]:
    """Return `segments` with the further steps up to `last_step`, which `environment` took."""
    first_step = segments[-1]["last_step"] + 1 if segments else 1
    if last_step < first_step:
        return segments
    if segments and segments[-1]["environment"] == environment:
        return [*segments[:-1], segments[-1] | {"last_step": last_step}]
    return [*segments, {"first_step": first_step, "last_step": last_step, "environment": environment}]
