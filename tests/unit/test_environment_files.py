"""The conda environment files in `envs/`."""

import tomllib

import pytest
import yaml
from helpers.paths import CHECKOUT


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_environment_file_has_the_project_dependencies_and_a_compiler(device):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    *conda_packages, pip_section = yaml.safe_load((CHECKOUT / f"envs/{device}.yaml").read_text())["dependencies"]
    differences = set(pip_section["pip"]) ^ set(project["dependencies"])
    expected = {"faiss-cpu", "faiss-gpu"} if device == "gpu" else set()
    assert {requirement.partition(">=")[0] for requirement in differences} == expected
    assert {f"python {project['requires-python'].removeprefix('>=')}.*", "c-compiler"} <= set(conda_packages)
