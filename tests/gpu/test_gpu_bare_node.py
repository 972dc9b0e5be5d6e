"""GPU jobs run on a bare node, which lacks the packages that only the submitting host needs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.workflow_project import CHECKOUT, TIMEOUT_SECONDS

from deepcurl.pipeline.plan import Plan
from deepcurl.pipeline.steps import STEPS
from deepcurl.pipeline.workflow_run import WorkflowRun
from deepcurl.utils.parquet import read_arrays

BLOCKED_PACKAGES = ["snakemake", "faiss", "pydantic", "scipy", "sklearn", "matplotlib", "openvino", "pytest"]
# Python 3.12 imports every module eagerly, whatever `__lazy_modules__` says.
SITE_CUSTOMIZATION = f"""
import sys
sys.modules.update(dict.fromkeys({BLOCKED_PACKAGES}))
sys.set_lazy_imports_filter(lambda importer, *_: not str(importer).startswith("deepcurl"))
"""
RUN_JOB_SPECS = "import sys; from deepcurl.pipeline.worker import main; sys.exit(any(map(main, sys.argv[1:])))"


@pytest.fixture
def bare_python(tmp_path):
    """A function that runs Python with `BLOCKED_PACKAGES` unimportable, and returns its standard output."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(SITE_CUSTOMIZATION)

    def run_python(*arguments, **variables):
        environment = {**os.environ, "PYTHONPATH": f"{tmp_path}/site:{CHECKOUT}/src", **variables}
        process = subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return run_python


def test_gpu_jobs_run_on_a_bare_node_and_find_the_same_neighbors_as_faiss(
    completed_study, reference_study, bare_python, monkeypatch
):
    monkeypatch.chdir(completed_study.directory)
    frozen = {"model": "timm/test_resnet", "pretrained": False, "frozen": True, "size": 32}
    completed_study.study["ensembles"]["frozen"] = {**completed_study.ensemble, **frozen}
    completed_study.study["curricula"]["easy"]["steps"] += 1
    completed_study.get_member(0).checkpoint.unlink()
    completed_study.get_member(0).neighbours.unlink()
    workflow_run = WorkflowRun(Plan({"studies": {"tiny": completed_study.study}}, 1))
    jobs = {
        **{step: {"models": f"net.0.{step}"} for step in ("train", "features", "probe")},
        **{step: {"ensemble": "frozen"} for step in ("backbone", "search")},
        "survey": {},
        "leaks": {},
        **{step: {"ensemble": "frozen"} for step in ("heads", "probe_heads")},
        "students": {"models": "final.0.students"},
    }
    assert {*jobs, "second_opinion"} == {name for name, step in STEPS.items() if step.uses_gpu}  # check_gpu.py runs it
    commands = (workflow_run.build_worker_command(step, {"study": "tiny", **jobs[step]}, 1) for step in jobs)
    bare_python("-c", RUN_JOB_SPECS, *(command.split()[-1] for command in commands))
    workflow_run.release_resources()
    actual, expected = (read_arrays(project.get_member(0).neighbours) for project in (completed_study, reference_study))
    np.testing.assert_allclose(actual["label_share"], expected["label_share"], atol=1e-3)


@pytest.mark.slow
def test_the_gpu_check_runs_on_a_bare_node(bare_python):
    # Compiling for the CPU would take minutes, and would test only torch.
    output = bare_python(str(Path(__file__).with_name("check_gpu.py")), "--cpu", TORCHDYNAMO_DISABLE="1")
    assert "ok     benchmark" in output


def test_ruff_targets_python_3_12_for_every_module_that_a_gpu_node_imports(bare_python):
    runner_path = Path(__file__).with_name("check_gpu.py")
    job_modules = ", ".join(f"deepcurl.pipeline.jobs.{name}" for name in ("ensembles", "frozen", "issues", "curricula"))
    code = (
        f"import runpy, sys, deepcurl.pipeline.worker, {job_modules}; "
        f"sys.path.append({str(runner_path.parent)!r}); "
        f"runpy.run_path({str(runner_path)!r}); "
        "print(*(module.__file__ for name, module in sys.modules.items() if name.startswith('deepcurl')), sep='\\n')"
    )
    ruff = [sys.executable, "-m", "ruff", "check", "--no-cache", "--output-format", "concise", "--stdin-filename"]
    scripts = [path for path in runner_path.parent.glob("*.py") if not path.name.startswith(("test_", "conftest"))]
    for path in [*scripts, *bare_python("-c", code).splitlines()]:
        process = subprocess.run([*ruff, path], input="t''\n", capture_output=True, text=True)
        assert "on Python 3.12" in process.stdout, path
