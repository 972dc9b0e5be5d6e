"""Shorter start and exit for the command and the worker, where they are a third of a small run."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

GC_THRESHOLD = 200_000


def configure_cli_process() -> None:
    """Collect garbage less often. Call it only in a process that runs no program of the user's.

    The imports create a million long-lived objects, which each collection would scan again.
    """
    gc.set_threshold(GC_THRESHOLD)


def exit_without_cleanup(exit_status: int) -> NoReturn:
    """Run the exit handlers and end the process, skipping the second that destroying torch's objects takes."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(exit_status)
