"""Custom schedules: a user's generator of batches, named as `package.module:function`."""

import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module

import numpy as np

from deepcurl.config.schema import Schedule
from deepcurl.curricula.schedule_context import ScheduleContext
from deepcurl.errors import DeepCurlError, format_error_line
from deepcurl.models.registry import CUSTOM_MODEL_PATTERN, extend_module_path, hash_model_source

CUSTOM_SETTINGS = (
    "schedule_code",
    "order",
    "pacing",
    "a",
    "b",
    "shuffle",
    "discrete",
    "buckets",
    "bucket_epochs",
    "stagnation",
    "keep",
)
"""The fields of `Schedule` that a custom schedule may read: all but those of self-paced learning and SAM."""

_EXHAUSTED = object()


def is_custom_schedule(name: str) -> bool:
    """Return whether `name` has the form `package.module:function`."""
    return re.fullmatch(CUSTOM_MODEL_PATTERN, name) is not None


def resolve_schedule_code[Settings: Schedule](settings: Settings) -> Settings:
    """Return `settings` with a custom schedule's `schedule_code` defaulted to the hash of its module's source."""
    if is_custom_schedule(settings.schedule) and not settings.schedule_code:
        return replace(settings, schedule_code=hash_model_source(settings.schedule))
    return settings


@contextmanager
def _wrap_user_errors(name: str, action: str) -> Iterator[None]:
    """Convert an exception from the schedule `name` to one line that names `action` and the line in its module."""
    try:
        yield
    except Exception as error:
        location = ""
        for frame, line_number in traceback.walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__") == name.partition(":")[0]:
                location = f" ({frame.f_code.co_filename}, line {line_number})"
        cause = format_error_line(error)
        if not isinstance(error, DeepCurlError):
            cause = f"{type(error).__name__}: {cause}"
        raise DeepCurlError(f"the schedule {name} failed {action}: {cause}{location}") from error


def import_schedule_function(name: str) -> Callable[[ScheduleContext], object]:
    """Return the function `package.module:function`. The module is searched for like that of a custom model."""
    module_name, _, function_name = name.partition(":")
    module = None
    with extend_module_path(), _wrap_user_errors(name, "on import"):
        try:
            module = import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):  # the module exists, and one of its imports does not
                raise
    if module is None:
        raise DeepCurlError(
            f"there is no module {module_name!r} for the schedule {name}: install it or put it in the working directory"
        )
    function: Callable[[ScheduleContext], object] | None = getattr(module, function_name, None)
    if not callable(function):
        raise DeepCurlError(f"the module {module_name} has no function {function_name!r} for the schedule {name}")
    return function


def generate_custom_batches(name: str, context: ScheduleContext) -> Iterator[np.ndarray]:
    """Yield `context.steps` validated batches from the schedule `name`, each (`context.batch_size`,) int64."""
    function = import_schedule_function(name)
    is_training_row = np.zeros(len(context.labels), bool)
    is_training_row[context.order] = True
    with _wrap_user_errors(name, "when called"):
        # Copies, since other runs share these arrays and the function may modify them.
        result = function(replace(context, order=context.order.copy(), labels=context.labels.copy()))
    if not isinstance(result, Iterable):
        raise DeepCurlError(f"the schedule {name} must yield batches of rows, but returned {type(result).__name__}")
    batches = iter(result)
    for step in range(context.steps):
        with _wrap_user_errors(name, f"at step {step}"):
            batch = next(batches, _EXHAUSTED)
        if batch is _EXHAUSTED:
            raise DeepCurlError(f"the schedule {name} ended after {step:,} of {context.steps:,} batches")
        yield _validate_batch(
            batch, context.batch_size, is_training_row, f"the schedule {name}, at step {step}, yielded"
        )


def _validate_batch(batch: object, batch_size: int, is_training_row: np.ndarray, error_prefix: str) -> np.ndarray:
    """Return `batch` as a new int64 array, if it has `batch_size` rows within the mask `is_training_row` (N,)."""
    rows = None
    with suppress(TypeError, ValueError, RuntimeError):  # such as a ragged list, or a tensor on a GPU
        rows = np.asarray(batch)
    if rows is None or rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        description = type(batch).__name__
        if rows is not None and rows.ndim:
            description += f" of shape {rows.shape} and dtype {rows.dtype}"
        raise DeepCurlError(f"{error_prefix} {description}: expected a 1-D sequence of integer rows on the CPU")
    if len(rows) != batch_size:
        raise DeepCurlError(f"{error_prefix} {len(rows):,} rows: expected context.batch_size = {batch_size:,}")
    if (is_out_of_range := (rows < 0) | (rows >= len(is_training_row))).any():
        row = rows[is_out_of_range][0]
        raise DeepCurlError(
            f"{error_prefix} row {row}, which is out of range: expected 0 to {len(is_training_row) - 1}"
        )
    if (is_excluded := ~is_training_row[rows]).any():
        raise DeepCurlError(f"{error_prefix} row {rows[is_excluded][0]}, which is not in context.order")
    return rows.astype(np.int64)
