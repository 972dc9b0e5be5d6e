"""The import graph of the source and table readers."""

import ast
import graphlib
import subprocess
import sys

import pytest
from helpers.paths import CHECKOUT


@pytest.mark.parametrize(
    ("module", "heavy_libraries"),
    [
        ("data.sources.fingerprints", {"numpy", "PIL", "pyarrow", "pandas"}),
        ("data.sources.comparison_sources", {"numpy", "PIL", "pyarrow", "pandas"}),
        ("study.auxiliary_data", {"torch", "pandas", "sklearn"}),
    ],
)
def test_import_loads_no_heavy_library(module, heavy_libraries):
    code = f"import sys, deepcurl.{module}; print(*sys.modules)"
    assert not heavy_libraries & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_data_modules_have_no_import_cycle():
    """Lazy imports and imports inside functions count too."""
    source_root = CHECKOUT / "src"
    graph = {}
    for path in (source_root / "deepcurl/data").rglob("*.py"):
        module = ".".join(path.relative_to(source_root).with_suffix("").parts).removesuffix(".__init__")
        imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        graph[module] = {node.module for node in imports}
        graph[module] |= {f"{node.module}.{alias.name}" for node in imports for alias in node.names}
    assert "deepcurl.data.sources.readers.npz" in graph["deepcurl.data.sources.loading"]
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError
