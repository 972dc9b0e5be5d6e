# Loads the config, and defines the functions that the rules share. Each takes the name of its rule as `step`.
import os
import re
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from snakemake.io import IOFile
from snakemake.settings.types import DeploymentMethod

from deepcurl.config.loading import NAME_PATTERN
from deepcurl.config.yaml_files import validate_config_file, validate_file_nesting
from deepcurl.errors import DeepCurlError
from deepcurl.pipeline.cost.command import install_cost_hook
from deepcurl.pipeline.groups import Group
from deepcurl.pipeline.plan import Plan
from deepcurl.pipeline.profiles import describe_unused_gpus, merge_default_resources, read_allocation
from deepcurl.pipeline.run_record import write_run_record
from deepcurl.pipeline.steps import STEPS
from deepcurl.pipeline.workflow_run import WorkflowRun, print_messages, select_run_config

workflow_run = None


@contextmanager
def exit_on_error():
    """Print a DeepCurlError as one line. Snakemake would wrap any exception, SystemExit too, in a traceback."""
    try:
        yield
    except DeepCurlError as error:
        print_messages([f"error: {error}"])
        if workflow_run:
            workflow_run.record_error(str(error))
            workflow_run.release_resources()
        os._exit(2)


if os.path.exists("config.yaml"):
    with exit_on_error():
        validate_file_nesting("config.yaml")  # before Snakemake's recursive loader reads it

    configfile: "config.yaml"


resource_settings = workflow.resource_settings
default_resources = merge_default_resources(
    resource_settings.default_resources, sys.argv[1:] if workflow.is_main_process else []
)
allocation = read_allocation(default_resources, resource_settings.overwrite_resources)
if allocation:
    resource_settings.default_resources = default_resources
    if workflow.is_main_process:
        print_messages(describe_unused_gpus(default_resources))

with exit_on_error():
    for path in workflow.configfiles:
        validate_config_file(path)
    # With the `prefix` of a workflow that imports this one as a module.
    results_directory = Path(workflow.modifier.modify_path(str(config.get("results", "results"))))
    plan = Plan(select_run_config(config), resource_settings.cores or 1, allocation, results_directory)
    write_run_record(plan)

STUDIES = [study.name for study in plan.selected_studies]
STUDIES_WITH_CURRICULA = [study.name for study in plan.selected_studies if study.settings.curricula]
ENVIRONMENT = "../../envs/gpu.yaml" if plan.has_gpus else "../../envs/cpu.yaml"
TABLE = {"category": "{study}", "subcategory": "Tables"}
FIGURE = {"category": "{study}", "subcategory": "Figures"}


# Snakemake applies `wildcard_constraints` before it expands a pathvar, so this one has its constraint inline.
pathvars:
    study=str(Path(plan.config.results, "{study,%s}" % "|".join(map(re.escape, plan.studies)))),


wildcard_constraints:
    ensemble=NAME_PATTERN,
    model=NAME_PATTERN,
    models=NAME_PATTERN,
    member="0|[1-9][0-9]*",


def get_rule_name(step):
    """A workflow that imports this one may rename its rules."""
    return getattr(rules, step).rule.name


# Snakemake sets `--forcerun` and `--group-components` only after it has read this file.
def is_forced(step):
    return workflow.dag_settings.forceall or get_rule_name(step) in map(str, workflow.dag_settings.forcerun)


def choose_group_size(chain):
    return plan.choose_group_size(chain, workflow.group_settings.group_components.get("member", 1))


workflow_run = WorkflowRun(plan, not workflow.is_main_process, is_forced, choose_group_size)
install_cost_hook(workflow, logger, plan, get_rule_name, is_forced, exit_on_error)


def create_input_function(list_paths):
    """`list_paths` takes the wildcards. Its paths have a module's prefix already, and `local` prevents a second."""

    def list_inputs(wildcards):
        with exit_on_error():
            return [local(str(path)) for path in list_paths(wildcards)]

    return list_inputs


def get_inputs(step, *producers):
    """The job's inputs from the rules `producers`. Which and how many depends on the study's settings."""
    return create_input_function(lambda wildcards: workflow_run.list_input_files(step, wildcards, producers))


def get_prerequisites(step):
    """The outputs of `check`, `decide` and `fetch`, so that bad input is reported before anything is trained."""
    return create_input_function(partial(workflow_run.list_prerequisite_files, step))


def get_stale_marker(step):
    """A new file if the job's record shows that its settings, data or step version have changed."""

    def list_markers(wildcards):
        if workflow.execution_settings and workflow.execution_settings.keep_metadata and not STEPS[step].is_grouped:
            # Without our profile, Snakemake would rerun a job because the marker has left its inputs.
            for path in plan.get_job(step, wildcards).outputs:
                workflow.persistence.cleanup_metadata(IOFile(str(path)))
        return workflow_run.list_stale_markers(step, wildcards)

    return create_input_function(list_markers)


def get_member_group(step):
    """The manifest of the group that writes this one member's files, unless they are up to date."""
    return create_input_function(partial(workflow_run.list_member_manifests, step))


list_kept_features = create_input_function(lambda wildcards: workflow_run.list_feature_manifests())


def list_report_files(wildcards):
    """The figures and tables of finished studies, for `snakemake --report`. Which exist depends on the data."""
    with exit_on_error():
        files = [(study.name, workflow_run.list_report_files(study)) for study in plan.selected_studies]
    return [report(local(str(path)), category=name, subcategory=kinds[path]) for name, kinds in files for path in kinds]


def get_training_priority(wildcards):
    """Above every other rule's, and highest for the first members, so that a snapshot has complete cycles."""
    return 2 + 1 / (2 + Group.from_name("train", wildcards.models).indices[0])


def get_threads(step):
    return lambda wildcards: plan.get_threads(step, wildcards)


def get_resources(step):
    """`mem_mb` and `runtime` from the dataset's size; on a cluster also `cpus_per_task` and `gpu`."""
    return plan.get_resources(step)


def get_worker_command(step):
    """`python -m deepcurl.pipeline.worker SPEC`, where the file SPEC has the job's resolved settings."""
    use_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
    return lambda wildcards, threads: workflow_run.build_worker_command(step, wildcards, threads, use_conda)


onstart:
    step_by_name = {get_rule_name(step): step for step in STEPS}
    scheduled_jobs = [job for job in workflow.dag.needrun_jobs() if job.name in step_by_name]
    with exit_on_error():
        workflow_run.start_jobs([(step_by_name[job.name], job.wildcards_dict) for job in scheduled_jobs])


onsuccess:
    workflow_run.record_success()
    workflow_run.release_resources()


onerror:
    failures = workflow_run.describe_failures()
    workflow_run.record_error(*failures[:1])
    print_messages(f"error: {line}" for line in failures)
