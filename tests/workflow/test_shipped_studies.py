import re
import subprocess
import sys

import pytest
import yaml
from helpers.paths import CHECKOUT

from deepcurl.pipeline.groups import Group


@pytest.mark.parametrize("path", sorted((CHECKOUT / "studies").glob("*.yaml")), ids=lambda path: path.stem)
def test_dry_run_plans_every_member_of_the_shipped_studies(path, tmp_path):
    (tmp_path / "food101n" / "pizza").mkdir(parents=True)
    (tmp_path / "food101n" / "pizza" / "1.jpg").touch()
    studies = yaml.safe_load(path.read_text())["studies"]
    command = [sys.executable, "-m", "snakemake", "-n", "--snakefile", CHECKOUT / "Snakefile"]
    command += ["--configfile", path, "--config", "run=[]"]
    plan = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert plan.returncode == 0, plan.stderr
    members = sum(ensemble["members"] for study in studies.values() for ensemble in study["ensembles"].values())
    groups = re.findall(r"^rule train:\n(?:.+\n)*? *wildcards: .*models=(.+)$", plan.stdout, re.MULTILINE)
    assert sum(len(Group.from_name("train", name).indices) for name in groups) == members
