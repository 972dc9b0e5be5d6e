"""The custom model of docs/extending.md."""

import re

from helpers.paths import CHECKOUT
from helpers.workflow_project import WorkflowProject, build_tiny_study

PAGE = (CHECKOUT / "docs" / "extending.md").read_text(encoding="utf-8")
(MODEL_SOURCE,) = re.findall(r"^```python\n(# my_networks.py\n.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def test_architecture_beside_the_config_is_trained(tmp_path):
    (tmp_path / "my_networks.py").write_text(MODEL_SOURCE)
    project = WorkflowProject(tmp_path, build_tiny_study(tmp_path, model="my_networks:small"))
    assert project.run_snakemake("results/tiny/ensembles/net/member_0/neighbours.parquet") >= {"train-0", "probe-0"}
    assert project.load_checkpoint(0)["model"]["backbone.module.2.weight"].shape == (32, 16, 3, 3)
