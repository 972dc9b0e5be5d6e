"""Modules with a custom schedule, written as a user would."""

import importlib
import sys

BIASED_SCHEDULE = """
import numpy as np


def generate_batches(context):
    weights = np.linspace(1, context.settings.b, len(context.order))
    while True:
        yield context.rng.choice(context.order, context.batch_size, p=weights / weights.sum())
"""
MODULE_NAME = "my_schedules"
SCHEDULE_NAME = f"{MODULE_NAME}:generate_batches"


def write_schedule_module(directory, source, monkeypatch):
    """Write `source` as `MODULE_NAME` in `directory`, which becomes the working directory. The next import reads it."""
    (directory / f"{MODULE_NAME}.py").write_text(source)
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, MODULE_NAME, None)  # so that the imported module is removed after the test
    del sys.modules[MODULE_NAME]
    importlib.invalidate_caches()
