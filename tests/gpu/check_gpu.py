"""Check the GPU code path against the CPU's, and benchmark it: `PYTHONPATH=src python3 tests/gpu/check_gpu.py`.

It needs torch, timm, numpy, pandas, pyarrow and threadpoolctl, and generates its data. `--cpu` runs the same code on
the CPU at a small scale, which tests the checks and says nothing about a GPU.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from unittest.mock import patch

import check_groups
import check_inference
import check_training
import torch
from synthetic_data import CPU_SCALE, GPU_SCALE
from timing import run_benchmark

from deepcurl.training.device import configure_torch
from deepcurl.utils import hardware

# The suites run one after the other, so the benchmark has the GPU to itself.
SUITES = {
    "checks": [*check_training.CHECKS, *check_groups.CHECKS, *check_inference.CHECKS],
    "benchmark": [run_benchmark],
}


def run_check(check, scale):
    """Call `check(scale)`, which may return a note. Return whether it failed, and the line to print."""
    start_time = time.monotonic()
    configure_torch(2 if scale.is_gpu else 1)
    try:
        with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ, DEEPCURL_CACHE=directory):
            has_failed, note = False, check(scale)
    except Exception:
        has_failed, note = True, "\n" + traceback.format_exc()
    _, _, title = check.__name__.replace("_", " ").partition(" ")  # without the verb
    status = "FAILED" if has_failed else "ok"
    return has_failed, f"{status:<7}{title} ({time.monotonic() - start_time:.0f} s) {note or ''}"


def run_checks(checks, scale):
    """Yield the result of each check as it ends. On a GPU they run concurrently, each in a new process."""
    if not scale.is_gpu:
        yield from (run_check(check, scale) for check in checks)
        return
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(hardware.count_cores(), context, max_tasks_per_child=1) as pool:
        for future in as_completed([pool.submit(run_check, check, scale) for check in checks]):
            yield future.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="run the checks without a GPU")
    parser.add_argument("filters", nargs="*", help="`checks`, `benchmark`, or substrings of the checks' names")
    arguments = parser.parse_args()
    scale = CPU_SCALE if arguments.cpu else GPU_SCALE
    if scale.is_gpu and not torch.cuda.is_available():
        sys.exit("torch finds no GPU; --cpu runs the checks without one")
    if scale.is_gpu and not hardware.list_usable_gpus():
        sys.exit(hardware.diagnose_gpus() or "nvidia-smi lists no GPU")
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name() if scale.is_gpu else 'the CPU'}")
    filters, failure_count = arguments.filters or [""], 0
    for suite, checks in SUITES.items():
        selected_checks = [check for check in checks if any(text in f"{suite} {check.__name__}" for text in filters)]
        for has_failed, line in run_checks(selected_checks, scale):
            failure_count += has_failed
            print(line)
    return failure_count


if __name__ == "__main__":
    sys.exit(main())
