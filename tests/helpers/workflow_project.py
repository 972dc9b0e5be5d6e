"""A tiny study in a directory of its own, run through real Snakemake."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from helpers.paths import CHECKOUT

from deepcurl.paths import StudyPaths
from deepcurl.pipeline.groups import MEMBER_STEPS, Group

SCORES = "results/tiny/scores.parquet"
CURRICULA = "results/tiny/curricula.parquet"
TIMEOUT_SECONDS = 600  # seconds; only a hang takes this long


def write_images(path, count=60, seed=0, names=("cat", "dog", "fox")):
    rng = np.random.default_rng(seed)
    classes = np.arange(count) % len(names)
    patterns = np.random.default_rng(99).integers(96, 160, (len(names), 8, 8, 3))
    images = (patterns[classes] + rng.normal(0, 60, (count, 8, 8, 3))).clip(0, 255).astype(np.uint8)
    np.savez(path, images=images, labels=np.array(names)[classes])
    return str(path)


def build_tiny_study(directory, **ensemble):
    """Two MLPs, and one seed of a curriculum with its two baselines."""
    recipe = {"model": "mlp", "width": 4, "members": 2, "holdout": 0.5, "epochs": 5, "batch_size": 10, "lr": 0.01}
    return {
        "data": write_images(directory / "data.npz"),
        "test": write_images(directory / "test.npz", seed=1),
        "ensembles": {"net": {**recipe, "k": 5, **ensemble}},
        "curricula": {"easy": {"score": "c_score", "steps": 10, "batch_size": 10, "lr": 0.01, "seeds": 1}},
    }


def wait_until(condition, process=None):
    """Return the first true value of `condition`. A slow condition is polled less often."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        poll_time = time.monotonic()
        if value := condition():
            return value
        assert process is None or process.poll() is None, "the run ended first"
        assert time.monotonic() < deadline
        time.sleep(min(1, 0.01 + 10 * (time.monotonic() - poll_time)))


def kill_process_group(process):
    """`kill -9` of a run that `WorkflowProject.start_run` started, and of all its jobs."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class WorkflowProject:
    """`study` is the settings of the study `tiny`, which tests change between runs."""

    def __init__(self, directory, study):
        self.directory, self.study = directory, json.loads(json.dumps(study))
        self.results = "results"
        self.options = ["--cores", "1", "--snakefile", str(CHECKOUT / "Snakefile")]
        self.wrapper = []
        self.environment = {}
        self.config = {}  # top-level keys
        directory.mkdir(exist_ok=True)

    @classmethod
    def from_directory(cls, directory):
        return cls(directory, yaml.safe_load((directory / "config.yaml").read_text())["studies"]["tiny"])

    @property
    def paths(self):
        return StudyPaths(self.directory / self.results / "tiny")

    @property
    def ensemble(self):
        return self.study["ensembles"]["net"]

    def get_member(self, index):
        return self.paths.get_ensemble("net").get_member(index)

    def copy_to(self, directory):
        shutil.copytree(self.directory / self.results, directory / self.results)
        return WorkflowProject(directory, self.study)

    @contextmanager
    def start_run(self, *arguments):
        config = {"results": self.results, "studies": {"tiny": self.study}, **self.config}
        (self.directory / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        command = [*self.wrapper, str(Path(sys.executable).with_name("snakemake")), *self.options, *arguments]
        environment = {**os.environ, **self.environment}
        with (self.directory / "output.txt").open("w") as output:
            process = subprocess.Popen(
                command, cwd=self.directory, env=environment, stdout=output, stderr=output, start_new_session=True
            )
        try:
            yield process
        finally:
            kill_process_group(process)

    @property
    def output(self):
        return (self.directory / "output.txt").read_text()

    def run_snakemake(self, *arguments):
        """Return the jobs that ran, by name. A group stands for its models' jobs, such as `train-0` and `probe-0`."""
        with self.start_run(*arguments) as process:
            assert process.wait(TIMEOUT_SECONDS) == 0, self.output + self._read_logs()
        return set(self._list_jobs())

    def _list_jobs(self):
        for rule, name in re.findall(
            r"^ *(?:local)?rule (\w+):\n(?:.+\n)*? *wildcards: .*?(?:models=(.+))?$", self.output, re.M
        ):
            if rule in MEMBER_STEPS:
                group = Group.from_name(rule, name)
                steps = dict.fromkeys([rule, *["features"] * self.study.get("keep_features", False), group.last_step])
                yield from (f"{step}-{index}" for step in steps for index in group.indices)
            elif not rule.endswith("_target"):
                yield rule

    def count_planned_jobs(self, *arguments):
        """Return the number of jobs of each step in a dry run."""
        self.run_snakemake("--dry-run", *arguments)
        return Counter(name.partition("-")[0] for name in self._list_jobs())

    def count_snakemake_jobs(self):
        """The number of jobs of each rule in the last run's plan."""
        return {rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", self.output, re.MULTILINE)}

    def run_until_error(self, *arguments):
        """Return the one error line of a run that must fail."""
        with self.start_run(*arguments) as process:
            assert process.wait(TIMEOUT_SECONDS) != 0, self.output
        lines = re.findall(r"^deepcurl: error: (.*)", self.output, re.MULTILINE)
        assert len(lines) == 1, self.output + self._read_logs()
        assert "Traceback" not in self.output
        return lines[0]

    def _read_logs(self):
        return "".join(log.read_text() for log in self.paths.logs.glob("*.log"))

    def read_tables(self):
        return {path.name: pd.read_parquet(path) for path in (self.paths.scores, self.paths.curricula) if path.exists()}

    def assert_same_tables(self, other):
        actual, expected = self.read_tables(), other.read_tables()
        assert actual
        for name, table in actual.items():
            pd.testing.assert_frame_equal(table, expected[name], check_exact=True)

    def load_checkpoint(self, index):
        """Return a member's checkpoint, or an empty dict."""
        path = self.get_member(index).checkpoint
        return torch.load(path) if path.exists() else {}

    def snapshot_trained_models(self):
        """Return the path and inode of each finished member and student. Training again would write a new file."""
        members = [path for path in self.paths.ensembles.glob("*/*/.checkpoint.pt") if torch.load(path)["finished"]]
        students = self.paths.students.glob("runs/[!.]*.json")
        for path in (finished := [*members, *students]):
            self._pin_inode(path)
        return {(path, path.stat().st_ino) for path in finished}

    def _pin_inode(self, path):
        """A hard link keeps the file system from giving the file's inode to its successor."""
        pin = self.paths.state / f"pin-{path.stat().st_ino}"
        if not pin.exists():
            pin.hardlink_to(path)
