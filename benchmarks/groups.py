"""Grouped training of members and students, against the release that started one process for each job."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.common import BenchmarkContext
from benchmarks.release import CHECKOUT, CLI_COMMAND, PREVIOUS_RELEASE, extract_release, measure_command

RUN_COMMAND = [*CLI_COMMAND, "run"]
SCORES_PATH = "results/digits/scores.parquet"


def write_config(directory: Path, member_count: int, **top_level: Any) -> Path:
    ensemble = {"model": "resnet18", "width": 4, "members": member_count, "epochs": 2, "threads": 1}
    config = {"studies": {"digits": {"data": "digits", "ensembles": {"resnet18": ensemble}}}, **top_level}
    directory.mkdir()
    (directory / "config.yaml").write_text(json.dumps(config))
    return directory


def copy_demo_config(directory: Path) -> Path:
    directory.mkdir()
    shutil.copy(CHECKOUT / "config.yaml", directory)
    return directory


def compare_versions(title: str, sources: list[Path], directories: list[Path], target: str) -> str:
    baseline, current = (
        measure_command([*RUN_COMMAND, target], directory, PYTHONPATH=str(source)).seconds
        for source, directory in zip(sources, directories, strict=True)
    )
    return (
        f"{title}: {PREVIOUS_RELEASE} {baseline:.1f} s, current {current:.1f} s: {baseline / current:.2f} times as fast"
    )


def kill_after_first_member(directory: Path) -> None:
    process = subprocess.Popen(
        [*RUN_COMMAND, SCORES_PATH], cwd=directory, stderr=subprocess.DEVNULL, start_new_session=True
    )
    while not any(directory.glob("results/digits/ensembles/*/*/weights.pt")):
        if process.poll() is not None:
            raise RuntimeError(f"the run in {directory} ended before it trained a member")
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def are_scores_identical(directories: list[Path]) -> bool:
    first, *others = (pd.read_parquet(directory / SCORES_PATH) for directory in directories)
    return all(first.equals(other) for other in others)


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    sources = [extract_release(PREVIOUS_RELEASE, context.work_directory / "baseline"), CHECKOUT / "src"]
    ensembles = [write_config(context.work_directory / f"members-{name}", 64) for name in ("baseline", "current")]
    yield compare_versions("64 members of width 4 on digits", sources, ensembles, SCORES_PATH)
    demos = [copy_demo_config(context.work_directory / f"demo-{name}") for name in ("baseline", "current")]
    yield compare_versions("the demo", sources, demos, "all")

    directories = [write_config(context.work_directory / f"size-{size}", 8, members_per_job=size) for size in (1, 3, 8)]
    directories.append(write_config(context.work_directory / "killed", 8))
    kill_after_first_member(directories[-1])
    for directory in directories:
        measure_command([*RUN_COMMAND, SCORES_PATH, "--cores", "1"], directory)
    yield f"scores for groups of 1, 3 and 8, and after a kill, are identical: {are_scores_identical(directories)}"
