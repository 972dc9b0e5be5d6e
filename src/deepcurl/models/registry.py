"""The built-in models, the lookup of custom ones, and cost estimates. Planning uses it, so it imports no torch."""

import ast
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from deepcurl.config.schema import Architecture
from deepcurl.errors import DeepCurlError, wrap_parse_errors
from deepcurl.utils.hashing import compute_hash

CUSTOM_MODEL_PATTERN = r"[^\W\d][\w.]*:[^\W\d]\w*"
"""Matches `package.module:function`."""
MODULE_PATH_ENV = "DEEPCURL_MODULES"
"""The environment variable that passes the search path for a user's modules from the CLI to the workflow."""
COSINE_SCALE = 30.0
"""The factor between a cosine head's cosines and its logits."""


class ModelSpec(NamedTuple):
    """A model's builder and its costs, for one 32 × 32 image at width 64."""

    builder: str  # `module:function` in `deepcurl.models.backbones`, called with channels, size and width
    gigaflops: float  # of one forward pass
    weight_megabytes: float
    activation_megabytes: float  # held during training for each image of a batch
    feature_channels: int  # summed over the probe points


MODELS = {
    "resnet18": ModelSpec("resnet:build_resnet18", 1.11, 45, 6, 1984),
    "resnet50": ModelSpec("resnet:build_resnet50", 2.6, 94, 32, 15168),
    "vgg16": ModelSpec("mlp_vgg:build_vgg16", 0.63, 59, 3, 4224),
    "mlp": ModelSpec("mlp_vgg:build_mlp", 0.004, 9, 0.05, 96),
}
TIMM_FAMILIES = {
    "large": ModelSpec("", 3.0, 1200, 20, 1500),
    "base": ModelSpec("", 0.9, 350, 8, 1200),
    "vit": ModelSpec("", 0.27, 90, 3, 600),
    "efficientnet": ModelSpec("", 0.06, 30, 2, 800),
    "": ModelSpec("", 0.17, 100, 2, 4500),
}
"""Rough costs of the models outside `MODELS`. The first key that is a substring of the model's name applies."""


def list_module_directories() -> list[str]:
    """Return the directories to search for a user's modules.

    They are those in `DEEPCURL_MODULES` if it is set, and otherwise the working directory and `sys.path`.
    """
    if module_path := os.environ.get(MODULE_PATH_ENV):
        return module_path.split(os.pathsep)
    return [str(Path.cwd()), *(str(Path(entry).absolute()) for entry in sys.path)]


@contextmanager
def extend_module_path() -> Iterator[None]:
    """Temporarily add the user's module directories to `sys.path`, at the end so that they shadow no library."""
    added_directories = [directory for directory in list_module_directories() if directory not in sys.path]
    sys.path += added_directories
    try:
        yield
    finally:
        sys.path[:] = [directory for directory in sys.path if directory not in added_directories]


def find_module_path(module_name: str) -> Path | None:
    """Return the file of `module_name`, or None. `find_spec` on a dotted name would import its parent packages."""
    package_name, *submodule_names = [module_name] if module_name in sys.modules else module_name.split(".")
    invalidate_caches()
    with extend_module_path():
        try:
            spec = find_spec(package_name)
        except (ImportError, ValueError):
            return None
        for name in submodule_names:
            if not (name and spec and spec.submodule_search_locations):
                return None
            spec = PathFinder.find_spec(name, list(spec.submodule_search_locations))
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def hash_model_source(model: str) -> str:
    """Return a hash of the module that defines `model` (`package.module:function`), ignoring comments and layout."""
    module_name = model.partition(":")[0]
    path = find_module_path(module_name)
    if path is None:
        raise DeepCurlError(
            f"there is no module {module_name!r} for the model {model}: install it, or put it in the working directory"
        )
    with wrap_parse_errors(path, "Python"):
        content = path.read_bytes()
        return compute_hash(ast.unparse(ast.parse(content)) if path.suffix == ".py" else content.hex())


def get_input_size(architecture: Architecture, image_size: int = 224) -> int:
    """Return the side length in pixels of the model's input, for a dataset whose images have `image_size`."""
    if architecture.size:
        return architecture.size
    if not architecture.timm_name:
        return min(image_size, 32) if architecture.model in MODELS else image_size
    size = 224 if image_size > 128 else 128
    if patch_match := re.search(r"patch(\d+)", architecture.timm_name):
        size -= size % int(patch_match[1])
    return size


def estimate_model_cost(architecture: Architecture, image_size: int) -> ModelSpec:
    """Return the model's costs, scaled to its width and to its input size for images of `image_size`."""
    if architecture.model in MODELS:
        spec, width_ratio = MODELS[architecture.model], architecture.width / 64
    else:
        spec = next(family for keyword, family in TIMM_FAMILIES.items() if keyword in architecture.model)
        width_ratio = 1
    area_ratio = (get_input_size(architecture, image_size) / 32) ** 2
    return spec._replace(
        gigaflops=spec.gigaflops * width_ratio**2 * area_ratio,
        weight_megabytes=spec.weight_megabytes * width_ratio**2,
        activation_megabytes=spec.activation_megabytes * width_ratio * area_ratio,
        feature_channels=round(spec.feature_channels * width_ratio),
    )
