"""Format a study's status for a terminal, in about one screen, or as JSON."""

import json
import re
import time
from dataclasses import asdict
from typing import Any

from deepcurl.pipeline.monitoring.status import WORK_STATES, Failure, RunningWork, StudyStatus
from deepcurl.utils.durations import format_seconds
from deepcurl.utils.text_table import format_table

MAX_RUNNING_LINES = 12
MAX_FAILURE_CAUSES = 4
MAX_CAUSE_LENGTH = 300
MAX_NAMES_PER_CAUSE = 3
STALLED_SECONDS = 120
RESUME_ADVICE = "The same command resumes it."
DESCRIPTION_BY_STATE = {
    "running": "The run started {start} ago, as {process}.",
    "unresponsive": "Its controller, {process}, is suspended or sends no heartbeat. It may have been killed.",
    "orphaned": "Its controller has ended, but some of its jobs still run. No further job is submitted. "
    + RESUME_ADVICE,
    "dead": "The run was killed, or its host stopped; its last activity was {last} ago. " + RESUME_ADVICE,
    "interrupted": "The run was interrupted {last} ago. " + RESUME_ADVICE,
    "failed": "The run ended {last} ago. Correct the cause, and run the same command again.",
    "finished": "The run ended {last} ago, after {duration}.",
    "partial": "The run built its targets {last} ago. They are only a part of the study.",
    "damaged": "Some results are missing or truncated. The same command rebuilds them.",
}


def format_status_json(status: StudyStatus) -> str:
    return json.dumps(asdict(status), indent=1)


def format_status(status: StudyStatus) -> str:
    sections = [
        [f"{status.directory}: {status.state}", _describe_state(status)],
        _format_steps(status.steps),
        _format_running_work(status),
        _format_failures(status.failures),
    ]
    text = "\n\n".join("\n".join(lines) for lines in sections if lines)
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)  # an error may quote a user's file


def _describe_state(status: StudyStatus) -> str:
    now = time.time()
    start_time, last_time = status.start_time or now, status.last_activity_time or now
    if not status.has_run_record:
        if not status.steps:
            return "It has no job records."
        activity = f" The last activity was {format_seconds(now - last_time)} ago." * bool(status.last_activity_time)
        return f"It has no run record, as from an earlier release, so only jobs that started are listed.{activity}"
    return DESCRIPTION_BY_STATE[status.state].format(
        start=format_seconds(now - start_time),
        last=format_seconds(now - last_time),
        duration=format_seconds(last_time - start_time),
        process=f"process {status.pid} on {status.host}",
    )


def _format_steps(steps: list[dict[str, Any]]) -> list[str]:
    """A step of models, or one that is partly done, gets a row. The others are only named, by their common state."""
    names_by_state: dict[str, list[str]] = {state: [] for state in WORK_STATES}
    tabulated_steps = []
    for step in steps:
        common_state = next((state for state in WORK_STATES if step[state] == step["total"]), None)
        if step["unit"] == "jobs" and common_state:
            names_by_state[common_state].append(step["step"])
        else:
            tabulated_steps.append(step)
    states = [state for state in WORK_STATES if state in WORK_STATES[:4] or any(row[state] for row in tabulated_steps)]
    rows = [["step", *(state.replace("_", " ") for state in states), "total", ""]]
    for step in tabulated_steps:
        name = " ".join(filter(None, [step["step"], step["scope"]]))
        rows.append([name, *(f"{step[state]:,}" for state in (*states, "total")), step["unit"]])
    return [
        *(format_table(rows, (0, len(states) + 2)) if tabulated_steps else []),
        *(
            f"{state.replace('_', ' ').capitalize()}: {', '.join(names)}"
            for state, names in names_by_state.items()
            if names
        ),
    ]


def _format_running_work(status: StudyStatus) -> list[str]:
    """If there are too many to list, the unresponsive and stalled come first, and then those that end last."""
    work = sorted(status.running, key=lambda item: (not _describe_delay(item), -(item.seconds_left or 0)))
    shown = [item for item in status.running if item in work[:MAX_RUNNING_LINES]]
    rows = [["running", "progress", "loss", "time left", ""]]
    for item in shown:
        progress = f"step {item.step}/{item.step_count}" if item.step_count else f"{item.fraction:.0%}"
        remarks = [
            item.host if item.host != status.host else None,
            item.slurm_job and f"Slurm job {item.slurm_job}",
            f"attempt {item.attempt}" if item.attempt > 1 else None,
            _describe_delay(item),
        ]
        rows.append(
            [
                item.name,
                f"epoch {item.epoch}/{item.epoch_count}" if item.epoch else progress,
                "-" if item.loss is None else f"{item.loss:.4f}",
                "-" if item.seconds_left is None else format_seconds(item.seconds_left),
                ", ".join(filter(None, remarks)),
            ]
        )
    lines = format_table(rows, (0, 1, 4)) if shown else []
    if len(work) > len(shown):
        lines.append(f"and {len(work) - len(shown):,} more, which --json lists")
    if status.waiting_in_group_count:
        lines.append(f"Queued models whose job has started: {status.waiting_in_group_count:,}")
    return lines


def _describe_delay(item: RunningWork) -> str | None:
    if not item.is_responsive:
        return "suspended or no heartbeat"
    is_stalled = item.seconds_since_progress > STALLED_SECONDS
    return f"alive, no progress for {format_seconds(item.seconds_since_progress)}" if is_stalled else None


def _format_failures(failures: list[Failure]) -> list[str]:
    """Failures with the same cause share one entry."""
    by_cause: dict[str, list[Failure]] = {}
    for failure in failures:
        by_cause.setdefault(" ".join(failure.cause.split()), []).append(failure)
    lines = []
    for cause, group in list(by_cause.items())[:MAX_FAILURE_CAUSES]:
        names = [item.name + f" (attempt {item.attempt})" * (item.attempt > 1) for item in group[:MAX_NAMES_PER_CAUSE]]
        if len(group) > len(names):
            names.append(f"and {len(group) - len(names):,} more")
        lines.append(f"Failure of {'; '.join(names)}")
        lines.append(f"  cause: {cause[:MAX_CAUSE_LENGTH]}" + "..." * (len(cause) > MAX_CAUSE_LENGTH))
        lines += [f"  log: {item.log}" for item in group[:MAX_NAMES_PER_CAUSE] if item.log]
    if hidden_count := sum(map(len, list(by_cause.values())[MAX_FAILURE_CAUSES:])):
        lines.append(f"Further failures, which --json lists: {hidden_count:,}")
    return lines
