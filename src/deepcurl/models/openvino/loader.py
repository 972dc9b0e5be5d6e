"""Imports OpenVINO without its telemetry. Other modules take `openvino` and `ops` from here.

`import openvino` also imports the model converter, which immediately sends a usage event unless the user has opted out.
The converter is the only user of the package `openvino_telemetry`, and OpenVINO treats it as optional, so its import is
blocked while OpenVINO loads.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

CONVERTER_MODULE = "openvino.tools.ovc"


@contextmanager
def block_import(module_name: str) -> Iterator[None]:
    """Make an import of `module_name` raise `ModuleNotFoundError` in this context, unless it is already imported."""

    class BlockingFinder:
        def find_spec(self, name: str, *_: object) -> None:
            if name == module_name:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    finder = BlockingFinder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def _import_openvino() -> Any:
    if "openvino" in sys.modules:  # the calling program imported it, so leave it unmodified
        return import_module("openvino")
    with block_import(CONVERTER_MODULE):
        module: Any = import_module("openvino")

    def get_lazy_attribute(name: str) -> Any:
        """Import the converter if the calling program accesses `openvino.convert_model`."""
        if name != "convert_model":
            raise AttributeError(f"module 'openvino' has no attribute {name!r}")
        return import_module(CONVERTER_MODULE).convert_model

    module.__getattr__ = get_lazy_attribute
    return module


openvino = _import_openvino()
ops = openvino.opset13
