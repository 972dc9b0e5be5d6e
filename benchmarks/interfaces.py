"""Scoring, decisions, selection and export on embeddings, through Snakemake, the CLI and the API."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import CLI_PATH, BenchmarkContext
from benchmarks.embeddings import generate_embeddings
from benchmarks.release import measure_command

ROW_COUNTS = (5000, 50_000)


def build_api_command(call: str) -> list[object]:
    return [sys.executable, "-c", f"import deepcurl; deepcurl.{call}"]


def build_scoring_commands(directory: Path, options: dict[str, str]) -> dict[str, list[object]]:
    (directory / "config.yaml").write_text(json.dumps({"studies": {"study": {"data": "data.npz", **options}}}))
    return {
        "Snakemake": [CLI_PATH, "run"],
        "command": [
            CLI_PATH,
            "score",
            "data.npz",
            "--out",
            "command",
            *(f"--{name}={value}" for name, value in options.items()),
        ],
        "API": build_api_command(f"score('data.npz', out='api', **{options})"),
    }


def measure_commands(commands: dict[str, list[object]], directory: Path) -> str:
    runs = {name: measure_command(command, directory) for name, command in commands.items()}
    return ", ".join(f"{name} {run.seconds:.1f} s in {run.peak_mb:,.0f} MB" for name, run in runs.items())


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    for row_count in ROW_COUNTS:
        (directory := context.work_directory / str(row_count)).mkdir()
        embeddings, labels = generate_embeddings(row_count + row_count // 10)
        np.savez(directory / "data.npz", embeddings=embeddings[:row_count], labels=labels[:row_count])
        np.savez(directory / "against.npz", embeddings=embeddings[row_count:])
        (directory / "decisions.csv").write_text("id,action,label\n0,drop,\n1,relabel,0\n2,keep,\n")
        options = {"against": "against.npz"}
        yield f"{row_count:,}, scored: {measure_commands(build_scoring_commands(directory, options), directory)}"
        options["decisions"] = "decisions.csv"
        yield f"  with decisions: {measure_commands(build_scoring_commands(directory, options), directory)}"
        commands = {
            "select": build_api_command("select('api', 0.3)"),
            "export --keep": [CLI_PATH, "export", "command", "third", "--keep", 0.3],
            "export, API": build_api_command("export('api', 'all')"),
        }
        yield f"  {measure_commands(commands, directory)}"
