import os

import pytest
from helpers.workflow_project import CURRICULA, WorkflowProject, build_tiny_study

from deepcurl.utils.files import lock_file


@pytest.fixture(scope="session")
def build_shared_study(tmp_path_factory):
    """Build a named study once for all of pytest's processes."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def build_study(name, target, **ensemble):
        directory = root / f"study-{name}"
        with lock_file(directory / "lock"):
            if not (directory / target).exists():
                WorkflowProject(directory, build_tiny_study(directory, **ensemble)).run_snakemake(target)
        return WorkflowProject.from_directory(directory)

    return build_study


@pytest.fixture(scope="session")
def reference_study(build_shared_study):
    return build_shared_study("plain", CURRICULA)


@pytest.fixture
def completed_study(reference_study, tmp_path):
    """A copy of the finished study, without Snakemake's own directory."""
    return reference_study.copy_to(tmp_path)


@pytest.fixture
def new_study(tmp_path):
    return WorkflowProject(tmp_path, build_tiny_study(tmp_path))
