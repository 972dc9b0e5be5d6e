"""Per-member scores that a config names as `package.module:function`.

Planning only parses the module's source. Only scoring imports it, so a finished study opens without it.
"""

import ast
import re
import symtable
from copy import copy, deepcopy
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from deepcurl.config.schema import CustomScore, Ensemble
from deepcurl.errors import DeepCurlError, format_error_line, prefix_errors, wrap_parse_errors
from deepcurl.models.registry import CUSTOM_MODEL_PATTERN, extend_module_path, find_module_path
from deepcurl.utils.hashing import compute_hash

if TYPE_CHECKING:
    from deepcurl.scores.member import Member


def resolve_custom_scores(ensemble: Ensemble) -> Ensemble:
    """Validate `ensemble.scores` without importing user code, and return `ensemble` with each score's `code` set."""
    scores = {}
    for name, score in ensemble.scores.items():
        with prefix_errors(f"scores.{name}"):
            if not re.fullmatch(CUSTOM_MODEL_PATTERN, score.function):
                raise DeepCurlError(f"expected a function as package.module:function, not {score.function!r}")
            if not name.isidentifier():
                raise DeepCurlError("a score name may contain only letters, digits and '_', and no leading digit")
            if score.rows == "training" and "dynamics" not in ensemble.artifact_names:
                raise DeepCurlError(f"`model: {ensemble.model}` has no training rows: use `rows: held_out`")
            source_hash = _hash_defining_module(score.function)
        scores[name] = replace(score, code=score.code or source_hash)
    return replace(ensemble, scores=scores)


def _is_name_defined(source: str, name: str) -> bool:
    """Return whether the module `source` can define `name`. A star import or a module `__getattr__` can define any."""
    symbols = symtable.symtable(source, "<module>", "exec").get_symbols()
    bound_names = {
        symbol.get_name()
        for symbol in symbols
        if symbol.is_assigned() or symbol.is_imported() or symbol.is_declared_global()
    }
    has_star_import = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(ast.parse(source)))
    return name in bound_names or "__getattr__" in bound_names or has_star_import


def _hash_defining_module(function_path: str) -> str:
    """Return a hash of the module of `function_path`, ignoring comments and layout. Raise if either is missing."""
    module_name, _, function_name = function_path.partition(":")
    path = find_module_path(module_name)
    if path is None:
        raise DeepCurlError(
            f"cannot find the module {module_name!r} of {function_path}: install it, or put it in the working directory"
        )
    with wrap_parse_errors(path, "Python"):
        if path.suffix != ".py":  # a compiled module has no source to inspect
            return compute_hash(path.read_bytes().hex())
        source = ast.unparse(ast.parse(path.read_bytes()))
        if not _is_name_defined(source, function_name):
            raise DeepCurlError(f"the module {module_name!r} ({path}) has no function {function_name!r}")
    return compute_hash(source)


def _copy_member(member: "Member") -> "Member":
    """Return `member` with copies of its loaded arrays, so that an in-place edit cannot affect other scores."""
    member_copy = copy(member)
    vars(member_copy).update({name: deepcopy(value) for name, value in vars(member).items() if not callable(value)})
    return member_copy


def compute_custom_score(score: CustomScore, member: "Member") -> np.ndarray:
    """Call `score.function` on `member`, and return one float64 for each of the member's `score.rows`.

    Raise a one-line `DeepCurlError` if the import or the call fails, or if the result has the wrong shape or dtype.
    """
    module_name, _, function_name = score.function.partition(":")
    subject = f"the score function {score.function}"
    argument = _copy_member(member)
    try:
        with extend_module_path():
            result = getattr(import_module(module_name), function_name)(argument)
        values = np.asarray(result)
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {format_error_line(error)}"
        raise DeepCurlError(f"{subject} failed on member {member.split.member}: {reason}") from error
    if values.dtype.kind not in "biuf":
        actual = f"an array of {values.dtype}" if values.ndim else type(result).__name__
        raise DeepCurlError(f"{subject} must return an array of real numbers or booleans, not {actual}")
    expected_shape = (member.held_out if score.rows == "held_out" else member.training).shape
    if values.shape != expected_shape:
        raise DeepCurlError(
            f"{subject} must return shape {expected_shape}, one value for each row of `member.{score.rows}`, "
            f"not shape {values.shape}"
        )
    return values.astype(np.float64)
