"""Jobs are distributed over a workstation's GPUs. A fake nvidia-smi lists two."""

import os
import tempfile
import time
from contextlib import ExitStack

import pytest

from deepcurl.pipeline.worker import acquire_gpu_slot
from deepcurl.utils import hardware


@pytest.fixture(autouse=True)
def two_gpus(tmp_path, monkeypatch):
    executable = tmp_path / "nvidia-smi"
    executable.write_text("#!/bin/sh\necho 'GPU 0: Fake (UUID: GPU-a)'\necho 'GPU 1: Fake (UUID: GPU-b)'\n")
    executable.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # so that it is restored
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(hardware, "diagnose_gpus", lambda: None)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    hardware.list_visible_gpus.cache_clear()
    yield
    hardware.list_visible_gpus.cache_clear()


def acquire_slot(stack, jobs_per_gpu):
    """Hold a GPU slot until `stack` closes, and return the GPU that the job sees."""
    stack.enter_context(acquire_gpu_slot(jobs_per_gpu))
    return os.environ.get("CUDA_VISIBLE_DEVICES")


def test_each_gpu_has_a_job_before_any_has_two():
    with ExitStack() as stack:
        assert [acquire_slot(stack, 2) for _ in range(4)] == ["0", "1", "0", "1"]


def test_a_job_waits_for_the_gpu_that_is_released(monkeypatch):
    with ExitStack() as stack, ExitStack() as released_stack:
        acquire_slot(stack, 1)
        acquire_slot(released_stack, 1)
        sleep_durations = []

        def record_sleep(seconds):
            if len(sleep_durations) == 5:
                released_stack.close()
            else:
                sleep_durations.append(seconds)

        monkeypatch.setattr(time, "sleep", record_sleep)
        assert acquire_slot(stack, 1) == "1"
        assert len(sleep_durations) == 5


def test_only_the_visible_gpus_are_used(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-b")
    with ExitStack() as stack:
        assert [acquire_slot(stack, 2) for _ in range(2)] == ["GPU-b", "GPU-b"]


def test_a_job_without_a_slot_keeps_its_visible_devices():
    with ExitStack() as stack:
        assert acquire_slot(stack, 0) is None
