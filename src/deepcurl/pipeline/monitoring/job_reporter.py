"""What a running job writes for the progress display and `deepcurl status`: its status file and its log."""

import json
import threading
import time
import traceback
from contextlib import suppress
from typing import Any

from deepcurl.config.serialization import to_json_value
from deepcurl.errors import DeepCurlError
from deepcurl.pipeline.cache import JobSpec
from deepcurl.study.job_state import JobState

PROGRESS_INTERVAL_SECONDS = 0.5


class JobReporter:
    """Reports one attempt at the job `spec`, whose lock the caller holds. Its methods may be called from any thread.

    `heartbeat_id` identifies the process. Once `stop` is set, the next progress update raises KeyboardInterrupt.
    """

    def __init__(self, spec: JobSpec, heartbeat_id: str | None, stop: threading.Event | None) -> None:
        self._spec, self._state, self._stop = spec, spec.state, stop
        self._status: dict[str, Any] = {"progress": 0.0, "key": spec.key, "process": heartbeat_id, "models": {}}
        self._lock = threading.RLock()
        self._start_time = self._last_write_time = time.monotonic()

    def start_job(self) -> None:
        """Begin the log, and mark the job as running. The controller has cleared the status of any earlier run."""
        spec, state, previous = self._spec, self._state, self._state.read_status()
        is_retry = bool(previous.get("process") or previous.get("error")) and not previous.get("finished")
        self._status["attempt"] = previous.get("attempt", 1) + is_retry
        self._status["finished_runs"] = 0 if previous.get("finished") else previous.get("finished_runs", 0)
        state.log.parent.mkdir(exist_ok=True)
        # A batch of students keeps the lines of its finished runs. A member logs its epochs again from its checkpoint.
        with state.log.open("a" if spec.step == "students" else "w") as log:
            print(
                json.dumps({"job": state.name, "key": spec.key, "arguments": to_json_value(spec.arguments)}), file=log
            )
        if is_retry:
            cause = previous.get("error", "its process was killed")
            self.write_log_line(f"attempt {self._status['attempt']}; the previous attempt ended with: {cause}")
        self._write_status()
        self.report_progress(0)

    def write_log_line(self, line: str) -> None:
        with self._state.log.open("a", encoding="utf-8", errors="backslashreplace") as log:
            log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n")

    def report_progress(self, fraction: float) -> None:
        if self._stop and self._stop.is_set():
            raise KeyboardInterrupt
        if time.monotonic() - self._last_write_time > PROGRESS_INTERVAL_SECONDS or fraction == 1:
            self._write_status(progress=float(fraction))

    def report_model(self, label: str, progress: dict[str, Any] | None) -> None:
        """Set the `progress` of the model `label`, or remove the model. An update is written with the next fraction."""
        with self._lock:
            models = self._status["models"]
            is_new = label not in models
            models[label] = progress
            if progress is None:
                del models[label]
            if is_new or progress is None:
                self._write_status()

    def report_finished_runs(self, count: int) -> None:
        if count > self._status["finished_runs"]:
            self._write_status(finished_runs=count)

    def suspend_job(self) -> None:
        """Mark the job as queued again, as when its group has run out of GPU memory."""
        with suppress(OSError):
            self._write_status(process=None, models={})

    def finish_job(self) -> None:
        self._write_status(progress=1.0, finished=True)

    def _write_status(self, **changes: Any) -> None:
        with self._lock:
            self._last_write_time = time.monotonic()
            self._status |= {**changes, "seconds": round(self._last_write_time - self._start_time, 1)}
            self._state.write_status(self._status)


def record_failure(state: JobState, error: Exception, heartbeat_id: str | None = None) -> None:
    """Write `error` to the job's status file, for the controller, and its traceback to the job's log."""
    is_expected = isinstance(error, DeepCurlError)
    message = str(error) if is_expected else f"{state.name} failed: {error!r}"
    with suppress(OSError):
        status = {key: value for key, value in state.read_status().items() if key not in ("progress", "finished")}
        state.write_status(status | {"error": message, "expected": is_expected, "process": heartbeat_id})
    with suppress(OSError), state.log.open("a") as log:
        traceback.print_exception(error, file=log)
