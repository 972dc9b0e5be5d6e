"""Run Snakemake as a child process, with one progress display in place of its job log."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

lazy import psutil

from deepcurl.errors import DeepCurlError
from deepcurl.models.registry import MODULE_PATH_ENV, list_module_directories
from deepcurl.pipeline.progress import EVENT_PREFIX, PROGRESS_EVENTS_ENV, EventHandler

ERROR_PREFIX = "deepcurl: error: "
PARENT_PID_ENV = "DEEPCURL_PARENT"
PACKAGE_DIRECTORY = Path(__file__).parents[1]


def get_workflow_directory() -> Path:
    """Return the Snakefile's directory: inside the package once installed, beside `src` in a checkout."""
    bundled = PACKAGE_DIRECTORY / "bundled"
    return bundled if bundled.is_dir() else PACKAGE_DIRECTORY.parents[1]


def run_workflow(
    arguments: list[str], directory: Path, on_event: EventHandler, environment: dict[str, str] | None = None
) -> tuple[dict[str, bool], str]:
    """Run Snakemake with `arguments` in `directory`, and with the added `environment`. Raise DeepCurlError if it fails.

    Return a dict from the directory of each study that had jobs to whether its report was among them, and Snakemake's
    own output.
    """
    has_report_by_directory: dict[str, bool] = {}
    output_lines = []
    with subprocess.Popen(
        _build_command(arguments),
        cwd=directory,
        env=_build_environment() | {PROGRESS_EVENTS_ENV: "1"} | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            for line in process.stdout or []:
                if line.startswith(EVENT_PREFIX):
                    on_event(event := json.loads(line.removeprefix(EVENT_PREFIX)))
                    has_report_by_directory |= event.get("studies", {})
                elif line.strip() or not has_report_by_directory:
                    output_lines.append(line)
        except BaseException:  # a terminal's Ctrl-C has reached Snakemake too; `kill` and a notebook's have not
            try:
                process.communicate(timeout=2)
            except subprocess.TimeoutExpired:
                _interrupt_snakemake(process.pid)
                process.communicate()
            raise
    if process.returncode:
        causes = [line.removeprefix(ERROR_PREFIX).rstrip() for line in output_lines if line.startswith(ERROR_PREFIX)]
        raise DeepCurlError(causes[0] if causes else "Snakemake failed:\n" + "".join(output_lines[-25:]))
    return has_report_by_directory, "".join(output_lines)


def run_workflow_unfiltered(arguments: list[str]) -> int:
    """Run Snakemake with `arguments` on this process's own output, and return its exit status."""
    return subprocess.run(_build_command(arguments), env=_build_environment(), check=False).returncode


def stop_with_parent() -> None:
    """Call this inside Snakemake. If DeepCurl started it, the run is interrupted when that process ends."""
    if not (parent_pid := os.environ.pop(PARENT_PID_ENV, None)):
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` leaves it ignored

    def watch_parent() -> None:
        while os.getppid() == int(parent_pid):
            time.sleep(0.5)
        _interrupt_snakemake(os.getpid())

    threading.Thread(target=watch_parent, daemon=True).start()


def _build_command(arguments: list[str]) -> list[str]:
    snakefile = get_workflow_directory() / "Snakefile"
    return [sys.executable, "-P", "-m", "snakemake", *arguments, "--snakefile", str(snakefile)]


def _build_environment() -> dict[str, str]:
    return {**os.environ, PARENT_PID_ENV: str(os.getpid()), MODULE_PATH_ENV: os.pathsep.join(list_module_directories())}


def _interrupt_snakemake(pid: int) -> None:
    """On SIGINT Snakemake cancels a cluster's jobs, but would wait for local ones, so those are terminated."""
    with suppress(psutil.NoSuchProcess):
        snakemake = psutil.Process(pid)
        children = snakemake.children(recursive=True)
        snakemake.send_signal(signal.SIGINT)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.terminate()
