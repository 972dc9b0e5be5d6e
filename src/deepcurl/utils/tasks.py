"""Cooperative tasks: generators that yield between steps, so that one process can interleave several."""

import time
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path

from deepcurl.utils.files import lock_file

LOCK_POLL_SECONDS = 0.001

type Task[Result] = Generator[None, None, Result]


def run_to_completion[Result](task: Task[Result]) -> Result:
    """Run `task` alone and return its result."""
    try:
        while True:
            next(task)
    except StopIteration as stop:
        result: Result = stop.value
        return result


def acquire_lock(path: Path) -> Task[ExitStack]:
    """Yield until the lock on `path` is free, and return a context that holds it.

    Blocking instead would stop the other tasks of this process, one of which may hold the lock.
    """
    stack = ExitStack()
    while True:
        try:
            stack.enter_context(lock_file(path, wait=False))
        except BlockingIOError:
            time.sleep(LOCK_POLL_SECONDS)
            yield
        else:
            return stack
