"""Format the result of `cost_estimate.estimate_run_cost` for a terminal."""

import textwrap
from typing import Any

from deepcurl.data.sources.description import format_count
from deepcurl.utils.text_table import format_table

LINE_WIDTH = 100
HEADER = ("stage", "jobs", "models", "GPU-hours", "CPU-hours", "peak memory", "disk", "basis")
ORIGINS = {"prepared": "as prepared", "source": "from the source", "built-in": "built in"}
BASES = {
    "measured": "the rate of this study's finished jobs",
    "extrapolated": "the rate of its other training jobs",
    "calibrated": "a model, scaled to this CPU",
    "assumed": "not measured",
}


def format_cost(cost: dict[str, Any]) -> list[str]:
    """Return the lines that `deepcurl plan` prints."""
    if not cost["stages"]:
        return ["Nothing remains to be done: the requested files are up to date."]
    total = cost["total"]
    rows = [HEADER, *(_format_row(name, stage) for name, stage in (*cost["stages"].items(), ("total", total)))]
    table = format_table(rows, (HEADER.index("stage"), HEADER.index("basis")))
    used_bases = {stage["basis"] for stage in cost["stages"].values()}
    legend = "; ".join(f"{basis}: {meaning}" for basis, meaning in BASES.items() if basis in used_bases)
    notes = [_describe_wall_time(cost), f"Basis of the hours ({legend}). Memory is for one job.", *cost["assumptions"]]
    return [
        *(_describe_study(name, study) for name, study in cost["studies"].items()),
        "",
        *table,
        "",
        *(line for note in notes for line in textwrap.wrap(note, LINE_WIDTH, subsequent_indent="  ")),
    ]


def _format_row(name: str, cost: dict[str, Any]) -> tuple[str, ...]:
    counts = (f"{count:,}" if (count := cost.get(key)) else "" for key in ("job_count", "model_count"))
    hours = (_format_hours(cost[key]) for key in ("gpu_hours", "cpu_hours"))
    sizes = (_format_size(cost[key]) for key in ("peak_memory_mb", "disk_mb"))
    return name, *(cell or "-" for cell in (*counts, *hours, *sizes)), cost.get("basis", "")


def _format_hours(hours: float) -> str:
    """Return two significant digits, or a whole number."""
    if hours < 0.0001:
        return "<0.0001" if hours else ""
    return f"{hours:,.0f}" if hours >= 9.95 else f"{hours:#.2g}"


def _format_size(megabytes: float) -> str:
    if megabytes < 1:
        return "<1 MB" if megabytes else ""
    return f"{megabytes / 1024:,.1f} GB" if megabytes >= 1000 else f"{megabytes:.0f} MB"


def _format_time(hours: float) -> str:
    for limit, unit_hours, unit in ((100 / 3600, 1 / 3600, "second"), (1.5, 1 / 60, "minute")):
        if hours < limit:
            return format_count(max(1, round(hours / unit_hours)), unit)
    return f"{hours:.1f} hours" if hours < 48 else f"{hours / 24:,.1f} days"


def _describe_study(name: str, study: dict[str, Any]) -> str:
    side, example_count = study["image_size"], study["example_count"]
    examples = f"{format_count(example_count, 'image')} of {side} x {side}" if side else f"{example_count:,} examples"
    line = f"{name}: {examples} in {format_count(study['class_count'], 'class', 'classes')}"
    if study["test_count"]:
        line += f", and {study['test_count']:,} for testing"
    line += f" ({ORIGINS[study['origin']]})"
    if job_count := study["measured_job_count"]:
        line += f"; rates from {format_count(job_count, 'finished job')}"
    return line


def _describe_wall_time(cost: dict[str, Any]) -> str:
    machine, cluster, time = cost["machine"], cost["cluster"], _format_time(cost["total"]["wall_hours"])
    if cluster:
        return (
            f"Wall time: about {time} plus queueing, in {format_count(cluster['job_count'], 'cluster job')}, "
            f"at most {cluster['max_job_count']:,} at once."
        )
    devices = format_count(machine["cores"], "core")
    if machine["gpu_count"]:
        devices += f" and {format_count(machine['gpu_count'], 'GPU')}"
    return (
        f"Wall time: about {time} on {devices}, with up to {_format_size(machine['concurrent_memory_mb'])} of memory."
    )
