"""The estimates of `deepcurl plan` against the measured cost of three studies that its constants were not fitted on.

Each study runs up to a partial target, and then to its end. The first estimate is compared with the sum of both runs,
which includes a second start of Snakemake.
"""

import json
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.common import BenchmarkContext, read_job_records
from benchmarks.release import CLI_COMMAND, download_quick_weights, measure_command
from deepcurl.config.presets import ENSEMBLES

LARGE_STUDY = {
    "data": "cifar100",
    "ensembles": {"net": {"members": 64}},
    "curricula": {
        "paced": {
            "score": ["forgetting", "c_score", "prediction_depth_val", "angular_gap"],
            "pacing": ["linear", "quad", "root", "exp", "log", "step"],
            "a": [0.1, 0.2, 0.4, 0.8],
            "b": [0.1, 0.2, 0.4, 0.8],
        }
    },
}


class CommandCost(NamedTuple):
    seconds: float
    cpu_seconds: float  # user and system time of the process tree
    output: str


def list_studies(context: BenchmarkContext) -> dict[str, tuple[dict[str, Any], str]]:
    """Return each study's settings and its partial target, by name."""
    resnet = {"model": "resnet18", "width": 16, "members": 5, "epochs": 2}
    curriculum = {"score": "c_score", "steps": 20, "seeds": 1}
    mlp = {"model": "mlp", "width": 32, "members": 6, "epochs": 5, "batch_size": 64, "lr": 0.05}
    first_member = "ensembles/net/member_0/neighbours.parquet"
    return {
        "resnet": ({"data": "digits", "ensembles": {"net": resnet}, "curricula": {"paced": curriculum}}, first_member),
        "mlp": ({"data": context.cifar_train_path, "limit": 1200, "ensembles": {"net": mlp}}, first_member),
        "quick": (
            {"data": context.data_directory / "trashnet", "limit": 200, "ensembles": ENSEMBLES["quick"]},
            "ensembles/efficientnet/features.parquet",
        ),
    }


def write_config(directory: Path, settings: dict[str, Any]) -> Path:
    directory.mkdir()
    (directory / "config.yaml").write_text(json.dumps({"studies": {"study": settings}}, default=str))
    return directory


def measure_cli(directory: Path, *arguments: str) -> CommandCost:
    def get_cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start_cpu_seconds = get_cpu_seconds()
    seconds, _, output = measure_command([*CLI_COMMAND, *arguments], directory, DEEPCURL_CACHE=f"{directory}-cache")
    return CommandCost(seconds, get_cpu_seconds() - start_cpu_seconds, output)


def count_disk_mb(directory: Path) -> float:
    """Hard links count once."""
    statistics = (path.stat() for path in directory.rglob("*") if path.is_file())
    return sum({status.st_ino: status.st_size for status in statistics}.values()) / 2**20


def format_ratio(estimated: float, measured: float, unit: str) -> str:
    return f"{estimated:.0f} for {measured:.0f} {unit} ({estimated / measured:.2f})"


def compare_study(directory: Path, partial_target: str) -> Iterator[str]:
    first_total = json.loads(measure_cli(directory, "plan", "--json").output)["total"]
    first_run = measure_cli(directory, "run", f"results/study/{partial_target}")
    second_total = json.loads(measure_cli(directory, "plan", "--json").output)["total"]
    second_run = measure_cli(directory, "run")
    for title, total, runs in (
        ("before any job", first_total, [first_run, second_run]),
        ("after a partial run", second_total, [second_run]),
    ):
        cpu = format_ratio(3600 * total["cpu_hours"], sum(run.cpu_seconds for run in runs), "CPU s")
        wall = format_ratio(3600 * total["wall_hours"], sum(run.seconds for run in runs), "s of wall time")
        yield f"{directory.name}, {title}: {cpu}, {wall}"
    results = directory / "results/study"
    peak_mb = max(record["peak_mb"] for record in read_job_records(results).values())
    memory = format_ratio(first_total["peak_memory_mb"], peak_mb, "MB of memory")
    yield f"{directory.name}: {memory}, {format_ratio(first_total['disk_mb'], count_disk_mb(results), 'MB of disk')}"


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    download_quick_weights()
    for name, (settings, partial_target) in list_studies(context).items():
        yield from compare_study(write_config(context.work_directory / name, settings), partial_target)
    cost = measure_cli(write_config(context.work_directory / "large", LARGE_STUDY), "plan", "--json")
    stages = json.loads(cost.output)["stages"]
    member_count, student_count = (stages[name]["model_count"] for name in ("train", "students"))
    yield f"{member_count} members and {student_count} students: {cost.seconds:.1f} s"
