"""Backbones from a user's factory function, which a config names as `package.module:function`."""

import inspect
import threading
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from deepcurl.errors import DeepCurlError
from deepcurl.models.backbones.base import POOLED_LAYER, Backbone, FeatureCallback, pool_embeddings, select_probe_points
from deepcurl.models.registry import extend_module_path

_thread_state = threading.local()
"""Holds the `callback` of the `forward_features` call that is running on this thread."""


def _report_output(name: str, module: nn.Module, inputs: object, output: Any) -> None:
    """Forward hook: pass `output` to this thread's callback, if there is one. Token sequences are averaged."""
    callback = getattr(_thread_state, "callback", None)
    if callback and isinstance(output, Tensor):
        callback(name, output.mean(1) if output.ndim == 3 else output)


class CustomBackbone(Backbone):
    """Wraps any `module`. The probe points are up to five of its submodules and its output, which is the embedding.

    A forward pass on `example_images` (B, C, H, W) determines the submodules' call order and `embedding_size`.
    """

    def __init__(self, module: nn.Module, example_images: Tensor) -> None:
        super().__init__()
        self.module = module
        submodules = dict(module.named_children())
        if len(submodules) < 3:  # for example only `features` and `classifier`: include the second level
            submodules = {name: child for name, child in module.named_modules() if name and name.count(".") < 2}
        hooks = {
            name: submodule.register_forward_hook(partial(_report_output, name.replace(".", "_")))
            for name, submodule in submodules.items()
        }
        call_order: list[str] = []
        with torch.no_grad():
            embedding = self.eval().forward_features(example_images, lambda name, _: call_order.append(name))
        self.embedding_size = embedding.shape[1]
        called_names = [name for name in dict.fromkeys(call_order) if name != POOLED_LAYER]
        probe_points = select_probe_points(called_names[:-1])
        for name, hook in hooks.items():
            if name.replace(".", "_") not in probe_points:
                hook.remove()
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        return pool_embeddings(self.module(images.contiguous()), len(images))

    def forward_features(self, images: Tensor, callback: FeatureCallback) -> Tensor:
        _thread_state.callback = callback
        try:
            embedding: Tensor = self(images)
        finally:
            _thread_state.callback = None
        callback(POOLED_LAYER, embedding)
        return embedding


def build_custom_backbone(name: str, channels: int, size: int, width: int, class_count: int) -> Backbone:
    """Call the factory `name` (`package.module:function`), and return its module as a backbone.

    The factory receives those of `channels`, `size`, `width`, `classes` and `num_classes` that its signature declares.
    If it takes the class count, a final linear layer with that many outputs is removed, since `Network` adds a head.
    """
    module_name, _, function_name = name.partition(":")
    with extend_module_path():
        factory = getattr(import_module(module_name), function_name, None)
    if not callable(factory):
        raise DeepCurlError(f"the module {module_name} has no function {function_name!r}")
    available = {"channels": channels, "size": size, "width": width, "classes": class_count, "num_classes": class_count}
    arguments = {key: value for key, value in available.items() if key in inspect.signature(factory).parameters}
    module = factory(**arguments)
    if isinstance(module, Backbone):
        return module
    if not isinstance(module, nn.Module):
        raise DeepCurlError(f"{name} must return a torch module, not {type(module).__name__}")
    if arguments.keys() & {"classes", "num_classes"}:
        _remove_classifier(module, class_count)
    try:
        return CustomBackbone(module, torch.zeros(2, channels, size, size))
    except RuntimeError as error:
        shape = f"batch × {channels} × {size} × {size}"
        raise DeepCurlError(f"the module of {name} fails on images of {shape}: {str(error).splitlines()[0]}") from error


def _remove_classifier(module: nn.Module, class_count: int) -> None:
    """Replace the last submodule by the identity, if it is a linear layer with `class_count` outputs."""
    last_name, last_layer = list(module.named_modules())[-1]
    if last_name and isinstance(last_layer, nn.Linear) and last_layer.out_features == class_count:
        module.set_submodule(last_name, nn.Identity())
