"""Heartbeat files, by which any host can tell whether a run's processes are alive, without taking a lock.

A process writes one file that describes it, updates the file's modification time from a thread, and deletes the file
when it ends. A file that is no longer updated therefore belongs to a process that was killed, or is suspended.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from deepcurl.paths import StudyPaths

HEARTBEAT_INTERVAL_SECONDS = 0.5
UNRESPONSIVE_SECONDS = 15
DEAD_SECONDS = 60
OBSERVATION_SECONDS = 1.0
MAX_CLOCK_SKEW_SECONDS = 86_400

type Liveness = Literal["alive", "unresponsive", "dead"]


@dataclass
class Heartbeat:
    """The content of a heartbeat file, and what a reader has concluded from it."""

    host: str
    pid: int
    pid_namespace: str | None  # identifies the booted kernel and the namespace in which `pid` is valid
    start_ticks: str | None  # distinguishes the process from a later one with its pid
    slurm_job: str | None
    jobs: list[str]  # a worker's job names
    log: str | None  # the name of the log that has a worker's standard output
    modification_time: float = 0.0
    liveness: Liveness = "alive"


def get_heartbeat_directory(paths: StudyPaths) -> Path:
    return paths.state / "monitoring" / "heartbeats"


@contextmanager
def send_heartbeat(paths: StudyPaths, jobs: Sequence[str] = (), log: str | None = None) -> Iterator[str]:
    """Keep a heartbeat file current during the block, and yield its id."""
    pid, namespace = os.getpid(), _get_pid_namespace()
    start_ticks = stat[1] if (stat := _read_process_stat(pid)) else None
    slurm_job = os.environ.get("SLURM_JOB_ID")
    heartbeat = Heartbeat(socket.gethostname(), pid, namespace, start_ticks, slurm_job, list(jobs), log)
    path, stop = get_heartbeat_directory(paths).absolute() / uuid.uuid4().hex, threading.Event()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(asdict(heartbeat)))

    def update_modification_time() -> None:
        while not stop.wait(HEARTBEAT_INTERVAL_SECONDS):
            with suppress(OSError):  # a later run deletes the file
                os.utime(path)

    threading.Thread(target=update_modification_time, daemon=True).start()
    try:
        yield path.name
    finally:
        stop.set()
        with suppress(OSError):
            path.unlink()


def delete_heartbeats(paths: StudyPaths) -> None:
    """Delete the files of earlier runs. The caller must hold the study's lock."""
    for path in get_heartbeat_directory(paths).glob("*"):
        with suppress(OSError):
            path.unlink()


def read_heartbeats(paths: StudyPaths) -> dict[str, Heartbeat]:
    """Return the heartbeats by id, each with its `liveness`.

    A process of this machine is looked up by its pid. Any other is judged by the age of its file. The file's time may
    come from another clock, so a file that seems old, or from the future, is observed for a change.
    """
    directory, namespace = get_heartbeat_directory(paths), _get_pid_namespace()
    heartbeats = {path.name: heartbeat for path in directory.glob("*") if (heartbeat := _read_heartbeat(path))}
    now, process_states, doubtful = time.time(), {}, {}
    for name, heartbeat in heartbeats.items():
        is_local = bool(namespace) and heartbeat.pid_namespace == namespace
        process_states[name] = state = _get_process_state(heartbeat) if is_local else None
        if state in ("dead", "unresponsive"):
            heartbeat.liveness = state
        elif abs(now - heartbeat.modification_time) > UNRESPONSIVE_SECONDS:
            doubtful[name] = heartbeat
    updated = _wait_for_updates(directory, doubtful)
    now = max((heartbeat.modification_time for heartbeat in updated.values()), default=now)  # by the files' clock
    for name in doubtful.keys() - updated.keys():
        age = now - doubtful[name].modification_time
        if age > DEAD_SECONDS and not process_states[name]:
            doubtful[name].liveness = "dead"
        elif abs(age) > UNRESPONSIVE_SECONDS:
            doubtful[name].liveness = "unresponsive"
    return heartbeats | updated


def _wait_for_updates(directory: Path, heartbeats: dict[str, Heartbeat]) -> dict[str, Heartbeat]:
    """Return the new state of those `heartbeats` whose files change within `OBSERVATION_SECONDS`."""
    times = {name: heartbeat.modification_time for name, heartbeat in heartbeats.items()}
    names = {name for name in times if time.time() - times[name] < MAX_CLOCK_SKEW_SECONDS}
    updated: dict[str, Heartbeat] = {}
    deadline = time.monotonic() + OBSERVATION_SECONDS
    while (pending := names - updated.keys()) and time.monotonic() < deadline:
        time.sleep(0.05)
        for name in pending:
            if (latest := _read_heartbeat(directory / name)) and latest.modification_time != times[name]:
                updated[name] = latest
    return updated


def _read_heartbeat(path: Path) -> Heartbeat | None:
    # NFS refreshes a file's cached attributes when it is opened, but not for a plain `stat`.
    with suppress(OSError, ValueError, TypeError), path.open() as file:
        return Heartbeat(**json.loads(file.read()) | {"modification_time": os.fstat(file.fileno()).st_mtime})
    return None


def _get_process_state(heartbeat: Heartbeat) -> Liveness | None:
    """Return the state of a process in this pid namespace, or None if /proc may hide it as another user's."""
    if stat := _read_process_stat(heartbeat.pid):
        state_code, start_ticks = stat
        if start_ticks != heartbeat.start_ticks or state_code in "ZX":
            return "dead"
        return "unresponsive" if state_code == "T" else "alive"
    try:
        os.getpgid(heartbeat.pid)
    except ProcessLookupError:
        return "dead"
    return None


def _read_process_stat(pid: int) -> tuple[str, str] | None:
    """Return the state code and the start time in /proc/PID/stat. psutil is absent from a bare GPU node."""
    with suppress(OSError, IndexError):
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
        return fields[0], fields[19]
    return None


def _get_pid_namespace() -> str | None:
    """Return an id that two processes share only if their pids and /proc mean the same, or None without /proc."""
    with suppress(OSError):
        if Path("/proc/self").readlink().name == str(os.getpid()):
            boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            return f"{boot_id} {Path('/proc/self/ns/pid').readlink()}"
    return None
