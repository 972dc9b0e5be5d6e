"""The size of a network, from its settings alone.

`models.registry.estimate_model_cost` is coarser, and cannot be refined: stored student batches are named from it.
"""

import math
import re
from typing import NamedTuple

from deepcurl.config.schema import Architecture
from deepcurl.models.registry import MODELS, estimate_model_cost, get_input_size
from deepcurl.pipeline.resources import MB, DatasetShape

MIN_EFFECTIVE_WIDTH = 7
"""A narrower convolution fills no vector register, and takes as long as one of this width."""


class NetworkSize(NamedTuple):
    gigaflops: float  # of a forward pass of one image
    weight_mb: float
    activation_mb: float  # for one image in training
    layer_count: int  # of convolutions and dense layers
    embedding_size: int
    feature_count: float  # summed over the probed layers
    probe_count: int = 7
    is_known: bool = True  # otherwise the figures are those of another model


class _BuiltInLayout(NamedTuple):
    layer_count: int
    probe_count: int
    embedding_widths: int  # this and the next are multiples of `width`
    stage_widths: tuple[int, ...]  # summed over a stage's probed layers; each stage halves the side


BUILT_IN_LAYOUTS = {
    "resnet18": _BuiltInLayout(20, 12, 8, (3, 4, 8, 16)),
    "resnet50": _BuiltInLayout(53, 20, 32, (13, 32, 96, 96)),
    "vgg16": _BuiltInLayout(13, 16, 8, (2, 4, 12, 24, 24)),
    "mlp": _BuiltInLayout(3, 5, 8, (24,)),
}
TIMM_SIZES = {
    r"resnet18": NetworkSize(3.63, 43, 24, 20, 512, 1024),
    r"resnet34": NetworkSize(7.33, 81, 36, 36, 512, 1024),
    r"resnet50": NetworkSize(8.17, 90, 106, 53, 2048, 3904),
    r"resnet101": NetworkSize(15.6, 162, 155, 104, 2048, 3904),
    r"mobilenetv3_small": NetworkSize(0.11, 6, 14, 53, 576, 680),
    r"mobilenetv3_large": NetworkSize(0.43, 16, 42, 63, 960, 1152),
    r"efficientnetv2_b0": NetworkSize(1.43, 22, 46, 91, 1280, 400),
    r"efficientnet_b0": NetworkSize(0.77, 15, 64, 81, 1280, 512),
    r"convnext_tiny": NetworkSize(8.91, 106, 128, 58, 768, 1536),
    r"convnext_base": NetworkSize(30.7, 334, 274, 112, 1024, 2048),
    r"(vit|deit)_tiny_patch": NetworkSize(2.51, 21, 39, 49, 192, 960),
    r"(vit|deit)_small_patch": NetworkSize(9.2, 83, 79, 49, 384, 1920),
    r"(vit|deit)_base_patch": NetworkSize(35.1, 327, 157, 49, 768, 3840),
    r"vit_large_patch": NetworkSize(123, 1157, 417, 97, 1024, 5120),
}
"""By a pattern of the model's name, for 224 pixels, patches of 16, and features that are pooled to one position.

The FLOPs are those of `torch.utils.flop_counter`.
"""
UNKNOWN_SIZE = TIMM_SIZES["resnet50"]._replace(is_known=False)


def estimate_network_size(
    architecture: Architecture, shape: DatasetShape, embedding_size: int = 0, pool: int | None = 1
) -> NetworkSize:
    """Return the size of `architecture` on images of `shape`, with its feature maps pooled to the side `pool`.

    `embedding_size` is that of the embeddings that come with the data.
    """
    if architecture.is_precomputed:
        return NetworkSize(0, 0, 0, 0, embedding_size, embedding_size, 1)
    side = get_input_size(architecture, shape.image_size)
    if architecture.model in MODELS:
        return _estimate_built_in_size(architecture, shape, side, pool or side)
    name = architecture.timm_name or ""
    size = next((size for pattern, size in TIMM_SIZES.items() if re.search(pattern, name)), UNKNOWN_SIZE)
    patch = re.search(r"patch(\d+)", name) if size.is_known else None
    scale = (side / 224 * (16 / int(patch[1]) if patch else 1)) ** 2
    position_count = 1 if patch else min(pool or side, math.ceil(side / 16)) ** 2
    return size._replace(
        gigaflops=size.gigaflops * scale,
        activation_mb=size.activation_mb * scale,
        feature_count=size.feature_count * position_count + size.embedding_size,
    )


def _estimate_built_in_size(architecture: Architecture, shape: DatasetShape, side: int, pool: int) -> NetworkSize:
    layout, width = BUILT_IN_LAYOUTS[architecture.model], architecture.width
    cost = estimate_model_cost(architecture, shape.image_size)
    gigaflops, weight_mb = cost.gigaflops, cost.weight_megabytes
    activation_mb = cost.activation_megabytes * max(1, MIN_EFFECTIVE_WIDTH / width)
    if architecture.model == "mlp":  # its first layer grows with the pixels, and only linearly with `width`
        weight_count = (shape.channel_count * side**2 + 16 * width) * 8 * width
        gigaflops, weight_mb, pool = 2e-9 * weight_count, 4 * weight_count / MB, 1
    feature_count = width * sum(
        multiple * min(pool, math.ceil(side / 2**stage)) ** 2 for stage, multiple in enumerate(layout.stage_widths)
    )
    embedding_size = layout.embedding_widths * width
    return NetworkSize(
        gigaflops,
        weight_mb,
        activation_mb,
        layout.layer_count,
        embedding_size,
        feature_count + embedding_size + shape.class_count,
        layout.probe_count,
    )
