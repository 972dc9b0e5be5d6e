"""The `deepcurl` command. Heavy modules are imported lazily, so that `--help` is immediate."""

import argparse
import io
import json
import shutil
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

from deepcurl.cli.arguments import add_fail_on_argument, build_parser
from deepcurl.config import presets
from deepcurl.errors import DeepCurlError, EvaluationWarning, IssueLimitError
from deepcurl.paths import ComparisonPaths, PredictionPaths, StudyPaths
from deepcurl.utils.process import configure_cli_process, exit_without_cleanup
lazy from deepcurl.analysis.prediction import NewData, predict_new_data
lazy from deepcurl.api import compare_studies, evaluate_cleaning, export, write_snapshot
lazy from deepcurl.config.yaml_files import validate_file_nesting
lazy from deepcurl.data.sources.discovery import list_precomputed_arrays
lazy from deepcurl.pipeline.cost.command import compute_workflow_cost
lazy from deepcurl.pipeline.cost.display import format_cost
lazy from deepcurl.pipeline.evaluation.summary import summarize_evaluation
lazy from deepcurl.pipeline.local_runner import run_study
lazy from deepcurl.pipeline.monitoring.display import format_status, format_status_json
lazy from deepcurl.pipeline.monitoring.status import read_study_status
lazy from deepcurl.pipeline.progress import display_progress
lazy from deepcurl.pipeline.run_record import read_current_studies, request_run_record
lazy from deepcurl.pipeline.snakemake_runner import get_workflow_directory, run_workflow, run_workflow_unfiltered
lazy from deepcurl.report.issue_limits import enforce_issue_limits, parse_issue_limits
lazy from deepcurl.report.summary import summarize_study
lazy from deepcurl.study.output_directory import get_default_output_directory
lazy from deepcurl.study.preprocessing import read_preprocessing_record
lazy from deepcurl.study.scored_splits import describe_evaluation_rows, find_evaluation_rows
lazy from deepcurl.utils.hardware import retain_freed_memory

ERROR_STATUS, ISSUE_LIMIT_STATUS, INTERRUPTED_STATUS = 1, 3, 130
UNFILTERED_FLAGS = ("--verbose", "--dag", "--rulegraph", "--filegraph")
"""With one of these, Snakemake's own output is the result, and is passed through."""


def _evaluate_cleaning(results: str, **options: Any) -> int:
    retain_freed_memory()
    with warnings.catch_warnings(action="ignore", category=EvaluationWarning):  # the summary includes them
        evaluate_cleaning(results, **options)
    print(*summarize_evaluation(StudyPaths(Path(results).expanduser())), sep="\n")
    return 0


def _predict_labels(results: str, out: str, **options: Any) -> int:
    result, paths = predict_new_data(results, NewData(**options), out), PredictionPaths(Path(out))
    print(*result.summary_lines, *result.notices, f"Table: {paths.table}", f"Page: {paths.page}", sep="\n")
    return 0


def _compare_studies(results_a: str, results_b: str, out: str) -> int:
    paths = ComparisonPaths(Path(out))
    print(compare_studies(results_a, results_b, out=out), f"Table: {paths.scores}", f"Page: {paths.page}", sep="\n")
    return 0


def _score_dataset(data: str, out: str | None, preset: str, model: str | None, **options: Any) -> int:
    retain_freed_memory()
    limits = parse_issue_limits(options.pop("fail_on"), "--fail-on")
    overrides = {name: options.pop(name) for name in ("members", "epochs", "width")}
    array_names = list_precomputed_arrays(data)
    settings = presets.build_study_settings(preset, {"data": data, **options}, model, overrides, array_names)
    paths = run_study(settings, Path(out) if out else get_default_output_directory(data))
    _print_summary(paths)
    enforce_issue_limits({"": paths}, limits)
    return 0


def _export_dataset(results: str, dest: str, **options: Any) -> int:
    print(export(results, dest, **options))
    return 0


def _write_snapshot(results: str) -> int:
    print(write_snapshot(results))
    return 0


def _show_status(results: str, json: bool) -> int:
    print((format_status_json if json else format_status)(read_study_status(results)))
    return 0


def _initialize_project(directory: str) -> int:
    templates = {Path(directory, "config.yaml"): Path(presets.__file__).with_name("starter.yaml")}
    for template in sorted((get_workflow_directory() / "slurm").iterdir()):
        templates[Path(directory, "slurm", template.name)] = template
    for path in templates:
        if path.exists():
            raise DeepCurlError(f"{path} exists already, and was not changed")
    for path, template in templates.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(template, path)
        print(f"Wrote {path}")
    print(f"Edit config.yaml, then run `deepcurl run` in {Path(directory)}.")
    return 0


def _run_with_issue_limits(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="deepcurl run", add_help=False, allow_abbrev=False)
    add_fail_on_argument(parser)
    options, snakemake_arguments = parser.parse_known_args(arguments)
    if not (limits := parse_issue_limits(options.fail_on, "--fail-on")):
        return _run_snakemake(arguments)
    with request_run_record() as record_path:
        if status := _run_snakemake(snakemake_arguments):
            return status
        studies = read_current_studies(record_path, ["scores", "leaks"] if "leak" in limits else ["scores"])
    enforce_issue_limits(studies, limits)
    return 0


def _has_flag(arguments: list[str], *flags: str) -> bool:
    return any(argument.startswith(flags) for argument in arguments)


def _resolve_snakemake_arguments(arguments: list[str]) -> list[str]:
    """Check the config files, and return `arguments` with the default `--cores`."""
    if not Path("config.yaml").exists() and not _has_flag(
        arguments, "--configfile", "--directory", "-d", "--help", "-h"
    ):
        raise DeepCurlError("there is no config.yaml here: `deepcurl init .` writes one")
    for path in _list_config_files(arguments):
        validate_file_nesting(path)
    return arguments if _has_flag(arguments, "--cores", "-c") else [*arguments, "--cores", "all"]


def _plan_workflow(arguments: list[str]) -> int:
    snakemake_arguments = _resolve_snakemake_arguments([argument for argument in arguments if argument != "--json"])
    cost = compute_workflow_cost(snakemake_arguments, Path.cwd())
    print(json.dumps(cost, indent=2) if "--json" in arguments else "\n".join(format_cost(cost)))
    return 0


def _run_snakemake(arguments: list[str]) -> int:
    arguments = _resolve_snakemake_arguments(arguments)
    if _has_flag(arguments, *UNFILTERED_FLAGS):
        return run_workflow_unfiltered(arguments)
    with display_progress(is_visible=True) as on_event:
        has_report_by_directory, output = run_workflow(arguments, Path.cwd(), on_event)
    if not has_report_by_directory:
        print(output, end="")
    for name, has_report in has_report_by_directory.items():
        directory = Path(name)
        paths = StudyPaths(directory.relative_to(Path.cwd()) if directory.is_relative_to(Path.cwd()) else directory)
        if rows := find_evaluation_rows(paths):
            print(describe_evaluation_rows(paths, rows))
        if has_report:
            _print_summary(paths)
        else:
            print(f"Done: {paths.directory}")
    return 0


def _list_config_files(arguments: list[str]) -> list[str]:
    """Return the config files that Snakemake loads, given its `arguments`."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="*", action="extend", default=[])
    return ["config.yaml", *parser.parse_known_args(arguments)[0].configfile]


def _print_summary(paths: StudyPaths) -> None:
    if (record := read_preprocessing_record(paths)) and record.framing.crop:
        print("This study keeps its center crops of non-square images. A new results directory gets uncropped images.")
    print(*summarize_study(paths), sep="\n")


COMMANDS: dict[str, Any] = {
    "run": _run_with_issue_limits,
    "plan": _plan_workflow,
    "init": _initialize_project,
    "status": _show_status,
    "score": _score_dataset,
    "export": _export_dataset,
    "snapshot": _write_snapshot,
    "compare": _compare_studies,
    "predict": _predict_labels,
    "evaluate": _evaluate_cleaning,
}


def main() -> int:
    """Run the command in `sys.argv`, and return its exit status."""
    arguments = sys.argv[1:]
    options: dict[str, Any]
    is_plan = arguments[:1] == ["plan"] and not {"--help", "-h"} & set(arguments)
    if arguments[:1] == ["run"] or is_plan:  # Snakemake parses these
        options = {"command": arguments[0], "arguments": arguments[1:]}
    else:
        options = vars(build_parser().parse_args(arguments))
    configure_cli_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return int(COMMANDS[options.pop("command")](**options))
    except IssueLimitError as error:
        sys.stdout.flush()  # so that a log has this line after the summary
        print(f"deepcurl: check failed: {error}", file=sys.stderr)
        return ISSUE_LIMIT_STATUS
    except (DeepCurlError, OSError) as error:
        print(f"deepcurl: error: {error}", file=sys.stderr)
        return ERROR_STATUS
    except KeyboardInterrupt:
        print("deepcurl: stopped; the same command resumes", file=sys.stderr)
        return INTERRUPTED_STATUS


def run_script() -> None:
    """The entry point of the installed command."""
    warnings.formatwarning = lambda message, *_, **__: f"deepcurl: {message}\n"
    exit_without_cleanup(main())
