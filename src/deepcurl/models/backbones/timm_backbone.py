"""timm's models as backbones."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from deepcurl.errors import DeepCurlError, format_error_line
from deepcurl.models.backbones.base import POOLED_LAYER, Backbone, FeatureCallback, select_probe_points
from deepcurl.models.hub import get_pretrained_config


class TimmBackbone(Backbone):
    """The timm model `name` without its classifier, for inputs of `size` × `size` pixels.

    It is randomly initialized if `weights_path` is None. `mean` and `std` are its pretraining input statistics.
    """

    def __init__(self, name: str, size: int, weights_path: Path | None, frozen: bool = False) -> None:
        super().__init__()
        config = get_pretrained_config(name)
        self.mean, self.std = list(config.mean), list(config.std)
        options: dict[str, Any] = {"img_size": size} if config.fixed_input_size else {}
        if weights_path:
            options["pretrained_cfg_overlay"] = {"file": str(weights_path), "custom_load": False}
        with _wrap_model_errors(name, size, config.input_size[-1]):
            self.model: Any = timm.create_model(name, pretrained=bool(weights_path), num_classes=0, **options)
            self._is_last_block_pruned = frozen and _is_class_token_transformer(self.model)
            if self._is_last_block_pruned:
                _prune_patch_tokens(self.model)
            self.embedding_size = self._measure_embedding_size(size)
        if torch.backends.cpu.get_cpu_capability() == "AVX2":
            _replace_narrow_strides(self.model)

    @torch.no_grad()
    def _measure_embedding_size(self, size: int) -> int:
        """Run `forward_features` on one image, which also rejects an unsupported model at construction."""
        with torch.random.fork_rng(devices=[]):
            embedding = self.eval().forward_features(torch.zeros(1, 3, size, size), lambda name, output: None)
        self.train()
        _, embedding_size = embedding.shape
        return embedding_size

    def forward_features(self, images: Tensor, callback: FeatureCallback) -> Tensor:
        """Call `callback` with up to five evenly spaced intermediates, and then with the embedding."""
        last_features, feature_maps = self.model.forward_intermediates(images)
        feature_info = getattr(self.model, "feature_info", [])
        names = [entry["module"].replace(".", "_") for entry in getattr(feature_info, "info", feature_info)]
        if len(set(names)) != len(feature_maps):
            names = [f"stage_{index}" for index in range(len(feature_maps))]
        stages = list(zip(names, feature_maps, strict=False))[: len(feature_maps)]
        if self._is_last_block_pruned:
            stages.pop()
        # Equal resolutions indicate a plain transformer, whose tokens are averaged.
        is_isotropic = len({feature_map.shape[2:] for feature_map in feature_maps}) == 1
        for name, output in select_probe_points(stages):
            callback(name, output.mean((2, 3)) if is_isotropic else output)
        embedding: Tensor = self.model.forward_head(last_features)
        callback(POOLED_LAYER, embedding)
        return embedding

    def forward(self, images: Tensor) -> Tensor:
        embedding: Tensor = self.model(images)
        return embedding


@contextmanager
def _wrap_model_errors(name: str, size: int, native_size: int) -> Iterator[None]:
    """Convert an error from building or running the model `name` to a `DeepCurlError` with advice."""
    try:
        yield
    except (AssertionError, AttributeError, NotImplementedError, RuntimeError, TypeError, ValueError) as error:
        advice = "choose another model" if size == native_size else f"it was pretrained with `size: {native_size}`"
        cause = format_error_line(error)[:200]
        raise DeepCurlError(f"timm/{name} cannot be used on images of {size} pixels ({cause}): {advice}") from error


def _is_class_token_transformer(model: Any) -> bool:
    """Return whether `model` is a plain vision transformer whose embedding is its class token."""
    return type(model) is VisionTransformer and model.global_pool == "token" and type(model.blocks[-1]) is Block


def _prune_patch_tokens(model: Any) -> None:
    """Make the last block of `model` compute its output projection and MLP for the class token only.

    That token's update is broadcast to all tokens, so the block's patch tokens are invalid and must not be probed.
    """
    for layer_name in ("attn.proj", "norm2"):
        model.blocks[-1].get_submodule(layer_name).register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])


def _replace_narrow_strides(model: nn.Module) -> None:
    """Replace the stride of 1 × 1 convolutions with under 8 input channels by equivalent subsampling.

    On AVX2, training such a layer corrupts memory in oneDNN. `resnet.Residual` has the same workaround.
    """
    for layer in model.modules():
        if not isinstance(layer, nn.Conv2d) or layer.in_channels >= 8 or layer.stride == (1, 1):
            continue
        if (layer.kernel_size, layer.padding) == ((1, 1), (0, 0)):
            layer.register_forward_pre_hook(partial(_subsample_input, layer.stride))
            layer.stride = (1, 1)


def _subsample_input(stride: tuple[int, ...], layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]
