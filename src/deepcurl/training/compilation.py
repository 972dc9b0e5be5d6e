"""Decide whether a training run uses `torch.compile`."""

import os
import shutil
import warnings
from functools import cache

import torch

from deepcurl.config.schema import Recipe
from deepcurl.errors import DeepCurlError, format_error_line
from deepcurl.utils import hardware

MIN_STEPS_TO_COMPILE = 2000
MAX_COMPILED_SHAPES = 256


@cache
def _diagnose_compiler(device: torch.device) -> str | None:
    """Return why `torch.compile` fails on `device`, or None. Triton needs a C compiler, Python.h and a recent GPU."""
    compiler_names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compiler_names)):
        return "this machine has no C compiler"
    try:
        torch.compile(torch.sin)(torch.zeros(2, device=device)).cpu()
    except Exception as error:
        return f"Triton fails on this machine ({format_error_line(error)[:200]})"
    return None


def configure_compilation(recipe: Recipe, step_count: int, device: torch.device) -> bool:
    """Return whether to compile a run of `step_count` steps and, if so, configure torch's compiler.

    Unless `recipe.compile` is set, GPU runs of at least `MIN_STEPS_TO_COMPILE` steps are compiled. A head on frozen
    embeddings is one matrix product, and is never compiled. An unusable compiler is an error with `compile: true`,
    and otherwise a warning.
    """
    is_gpu = device.type == "cuda"
    is_requested = is_gpu and step_count >= MIN_STEPS_TO_COMPILE if recipe.compile is None else recipe.compile
    if recipe.frozen or not is_requested:
        return False
    if is_gpu and (reason := _diagnose_compiler(device)):
        if recipe.compile:
            raise DeepCurlError(f"`compile: true` is set, but torch.compile is unavailable: {reason}")
        hardware.warn_performance(f"Training runs without torch.compile, which is slower: {reason}.")
        return False
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")  # the compiler suggests TF32, which we disable
    # Each batch size is compiled once per group. Beyond this limit, later models would run eagerly.
    torch.compiler.config.recompile_limit = MAX_COMPILED_SHAPES
    return True
