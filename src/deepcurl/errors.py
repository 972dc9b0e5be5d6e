"""`DeepCurlError`, the only exception that users should see, and helpers that build its messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class DeepCurlError(Exception):
    """An error that the user can correct. The message is one line and names the file, row or key."""


class IssueLimitError(DeepCurlError):
    """A study has more issues than `fail_on` allows. Its results are complete."""


class EvaluationWarning(UserWarning):
    """A caveat of `evaluate_cleaning`, such as a test set that is too small or has wrong labels."""


def build_unknown_name_error(category: str, name: object, valid_names: Iterable[str]) -> DeepCurlError:
    """Return the error for an unknown `name` of a `category` such as "model", with the closest valid name."""
    names = list(valid_names)
    matches = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    suggestion = f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(names)}"
    return DeepCurlError(f"unknown {category} {name!r}: {suggestion}")


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Prepend `prefix`, such as a file name or a config key, to the message of a DeepCurlError from the block."""
    try:
        yield
    except DeepCurlError as error:
        raise DeepCurlError(f"{prefix}: {error}") from None


def format_error_line(error: BaseException) -> str:
    """Return the message of `error` on one line, or its type name if the message is empty."""
    return " ".join(str(getattr(error, "strerror", None) or error).split()) or type(error).__name__


@contextmanager
def wrap_parse_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert any exception from the block to a DeepCurlError that names `path` and `format_name`.

    Parsers raise exceptions of nearly every type on a corrupt file, so none is excluded.
    """
    try:
        yield
    except DeepCurlError:
        raise
    except Exception as error:
        raise DeepCurlError(f"cannot read {path} as {format_name}: {format_error_line(error)}") from error
