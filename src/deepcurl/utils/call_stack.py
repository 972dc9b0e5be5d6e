"""Finding the object of an optional library that has called the current function, without importing the library."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from typing import Any


def get_loaded_classes(module_names: Iterable[str], class_names: Iterable[str]) -> tuple[type, ...]:
    """Return the classes `class_names` of each module in `module_names` that is already imported."""
    modules = [sys.modules[name] for name in module_names if name in sys.modules]
    return tuple(getattr(module, name) for name in class_names for module in modules if hasattr(module, name))


def iterate_method_calls(classes: tuple[type, ...]) -> Iterator[tuple[Any, str, Any]]:
    """Yield `self`, the method name and the local variables of each active call on `classes`, innermost first."""
    frame = inspect.currentframe() if classes else None
    while frame is not None:
        code = frame.f_code
        if code.co_argcount and code.co_varnames[0] == "self":
            instance = frame.f_locals.get("self")
            if issubclass(type(instance), classes):  # isinstance would evaluate a proxy's `__class__` property
                yield instance, code.co_name, frame.f_locals
        frame = frame.f_back
