"""Read a cluster's allocation from Snakemake's profiles.

In Snakemake, `--default-resources` or a later profile replaces a profile's whole block. Here the blocks are merged.
"""

from collections.abc import Mapping
from contextlib import redirect_stderr, suppress
from typing import Any

from snakemake.cli import get_argument_parser
from snakemake.exceptions import WorkflowError
from snakemake.resources import Resources

from deepcurl.pipeline.allocation import DEFAULT_GPU_MEMORY_MB, Allocation
from deepcurl.pipeline.snakemake_runner import get_workflow_directory


def merge_default_resources(command_line_defaults: Any, arguments: list[str]) -> Resources:
    """Return the defaults of our Slurm profile (if Slurm is used), updated by the profiles in Snakemake's `arguments`
    and then by `command_line_defaults`."""
    merged = Resources()
    with suppress(SystemExit), redirect_stderr(None):  # another program may have started Snakemake
        profiles = [
            name for name in get_argument_parser().parse_known_args(arguments)[0].profile or [] if name != "none"
        ]
        if get_argument_parser(profiles).parse_known_args(arguments)[0].executor == "slurm":
            profiles.insert(0, str(get_workflow_directory() / "slurm"))
        for profile in profiles:
            merged.update(get_argument_parser([profile]).parse_args([]).default_resources or {})
    merged.update(command_line_defaults or {})
    return merged


def read_allocation(defaults: Resources, overrides: Mapping[str, Resources] | None = None) -> Allocation | None:
    """Return what `defaults` allocate to one job, or None if they are not a cluster's.

    `overrides` are those of `--set-resources`, by rule.
    """
    gpus, cores, gpu_memory_mb = (_evaluate_resource(defaults, name) for name in ("gpu", "cpus_per_task", "gpu_mem_mb"))
    if not cores:
        return None
    time_limits = {rule: _evaluate_resource(resources, "runtime") for rule, resources in (overrides or {}).items()}
    max_minutes = {rule: minutes for rule, minutes in time_limits.items() if isinstance(minutes, int)}
    return Allocation(min(gpus or 0, 1), cores, gpu_memory_mb or DEFAULT_GPU_MEMORY_MB, max_minutes)


def describe_unused_gpus(defaults: Resources) -> list[str]:
    """Return a line for the user if `defaults` ask for several GPUs a job."""
    gpus = _evaluate_resource(defaults, "gpu") or 0
    if gpus <= 1:
        return []
    return [f"Each job requests 1 GPU, not gpu={gpus}: a job uses only one, and jobs run in parallel."]


def _evaluate_resource(resources: Resources, name: str) -> Any:
    """Return None for a resource that is not set, or that depends on a job."""
    with suppress(WorkflowError):
        return resources.get(name).evaluate(None, input=[], attempt=1, threads=1, rulename="", async_run=None).value
    return None
