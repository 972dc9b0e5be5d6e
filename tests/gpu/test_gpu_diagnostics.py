"""An unusable GPU or compiler is detected and reported. Only nvidia-smi and torch's device queries are mocked."""

import json
import os
import warnings

import pytest
import torch
from helpers.workflow_project import SCORES, WorkflowProject, build_tiny_study

from deepcurl.config.schema import Training
from deepcurl.errors import DeepCurlError
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.allocation import Allocation
from deepcurl.pipeline.plan import Plan
from deepcurl.pipeline.progress import ProgressMonitor
from deepcurl.pipeline.worker import _forward_warnings
from deepcurl.pipeline.workflow_run import WorkflowRun
from deepcurl.training import compilation, device
from deepcurl.utils import hardware

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
CUDA = torch.device("cuda")
MEMBER_WILDCARDS = {"study": "tiny", "ensemble": "net", "member": "0", "models": "net.0.probe"}


def clear_gpu_caches():
    hardware.list_visible_gpus.cache_clear()
    hardware.diagnose_gpus.cache_clear()


@pytest.fixture
def listed_gpu(tmp_path, monkeypatch):
    executable = tmp_path / "nvidia-smi"
    executable.write_text("#!/bin/sh\necho 'GPU 0: Fake (UUID: GPU-a)'\n")
    executable.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    clear_gpu_caches()
    yield
    clear_gpu_caches()


def collect_progress_lines(job):
    events = []
    with ProgressMonitor([job], events.append):
        pass
    return [event["line"] for event in events if "line" in event]


def build_member_job(directory):
    return Plan({"results": str(directory), "studies": {"tiny": build_tiny_study(directory)}}, 1).get_job(
        "train", MEMBER_WILDCARDS
    )


def test_the_estimate_does_not_assume_a_gpu_that_torch_cannot_use(listed_gpu, tmp_path):
    diagnosis, estimate = collect_progress_lines(build_member_job(tmp_path))
    assert "runs on its CPU" in diagnosis
    assert "install a build of torch" in diagnosis
    assert "core" in estimate


def test_a_cpu_only_build_is_reported(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "is a build for CPUs; install a build of torch for CUDA" in hardware.diagnose_cuda()


def test_a_gpu_without_kernels_is_reported_and_not_used(monkeypatch):
    def launch_kernel(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors")

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", launch_kernel)
    return_values = {"init": None, "is_available": True, "current_device": 0}
    for name, return_value in (
        return_values | {"get_device_name": "Tesla P100", "get_device_capability": (6, 0)}
    ).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, return_value=return_value: return_value)
    assert "no kernels for the Tesla P100; install a build of torch for compute capability 6.0" in (
        hardware.diagnose_cuda()
    )
    assert device.configure_torch(1).type == "cpu"


@pytest.mark.parametrize("gpu_count", [0, 1])
def test_a_job_spec_states_whether_a_gpu_is_assigned(gpu_count, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workflow_run = WorkflowRun(Plan({"studies": {"tiny": build_tiny_study(tmp_path)}}, 1, Allocation(gpu_count, 1)))
    specs = [
        json.loads((tmp_path / workflow_run.build_worker_command(step, MEMBER_WILDCARDS, 1).split()[-1]).read_text())
        for step in ("train", "scores")
    ]
    workflow_run.release_resources()
    assert [spec["has_gpu"] for spec in specs] == [bool(gpu_count), False]


def test_a_job_that_cannot_use_its_gpu_fails_before_it_trains(tmp_path):
    project = WorkflowProject(tmp_path, build_tiny_study(tmp_path))
    line = project.run_until_error(SCORES, "--default-resources", "gpu=1", "cpus_per_task=1")
    assert "was assigned a GPU and cannot use it" in line
    assert not project.load_checkpoint(0)


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setenv("CC", "absent")
    compilation._diagnose_compiler.cache_clear()
    yield
    compilation._diagnose_compiler.cache_clear()


def test_without_a_c_compiler_training_continues_with_a_warning(no_compiler, tmp_path):
    job = build_member_job(tmp_path)
    StudyPaths(tmp_path / "tiny").state.mkdir(parents=True)
    with warnings.catch_warnings(action="always"):
        _forward_warnings(job.state)
        assert not compilation.configure_compilation(Training(), 10_000, CUDA)
    job.state.status.write_text('{"progress": 1}')
    assert (
        "Training runs without torch.compile, which is slower: this machine has no C compiler."
        in collect_progress_lines(job)
    )


def test_requested_compilation_without_a_c_compiler_is_an_error(no_compiler):
    with pytest.raises(DeepCurlError, match="no C compiler"):
        compilation.configure_compilation(Training(compile=True), 10, CUDA)


@pytest.mark.parametrize(
    ("settings", "steps", "expected"),
    [
        ({}, 1999, False),
        ({}, 2000, True),
        ({"compile": True}, 1, True),
        ({"compile": False}, 2000, False),
        ({"frozen": True}, 2000, False),
        ({"frozen": True, "compile": True}, 2000, False),
    ],
)
def test_long_runs_of_networks_are_compiled_and_heads_never(settings, steps, expected, monkeypatch):
    monkeypatch.setattr(compilation, "_diagnose_compiler", lambda device: None)
    assert compilation.configure_compilation(Training(**settings), steps, CUDA) == expected


def test_tf32_is_disabled_during_a_job_and_restored_for_the_caller(monkeypatch):
    monkeypatch.setattr(device, "has_gpu", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    torch.set_float32_matmul_precision("high")
    try:
        with device.preserve_torch_state():
            device.configure_torch(1)
            assert (torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32) == (False, False)
        assert (torch.backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()) == (True, "high")
    finally:
        torch.set_float32_matmul_precision("highest")
