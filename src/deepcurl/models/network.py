"""The complete classifier: input normalization and resizing, a backbone and a head."""

from importlib import import_module
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepcurl.config.schema import Architecture
from deepcurl.data.dataset import DatasetSummary
from deepcurl.models.backbones.base import Backbone, FeatureCallback
from deepcurl.models.backbones.custom import build_custom_backbone
from deepcurl.models.heads import HEADS
from deepcurl.models.registry import MODELS, get_input_size


def resize_images(images: Tensor, size: int) -> Tensor:
    """Resize square `images` (B, C, S, S) to (B, C, `size`, `size`) by bicubic interpolation."""
    source_size = images.shape[-1]
    if source_size == size:
        return images
    if source_size > size:
        return functional.interpolate(images, size=(size, size), mode="bicubic", antialias=True)
    # Upscaling is linear along each axis, and two products with its matrix are several times faster than the kernel.
    with torch.autocast(images.device.type, enabled=False):
        identity = torch.eye(source_size, device=images.device)[None, None]
        matrix = functional.interpolate(identity, (size, source_size), mode="bicubic")[0, 0]
        return matrix @ images @ matrix.T


class Network(nn.Module):
    """Maps square images (B, channels, S, S) in [0, 1] to float32 logits (B, classes).

    `summary` provides the dataset's image size, channel count, classes and pixel statistics. `weights_path` is the file
    of a timm model's pretrained weights, or None for random initialization.
    """

    mean: Tensor
    std: Tensor
    backbone: Backbone

    def __init__(self, architecture: Architecture, summary: DatasetSummary, weights_path: Path | None = None) -> None:
        super().__init__()
        self.size = get_input_size(architecture, summary["size"])
        self.frozen = architecture.frozen
        class_count = len(summary["classes"])
        if architecture.timm_name:
            from deepcurl.models.backbones.timm_backbone import TimmBackbone  # timm takes seconds to import

            self.backbone = backbone = TimmBackbone(architecture.timm_name, self.size, weights_path, self.frozen)
            mean, std = backbone.mean, backbone.std  # three channels, over which a grayscale image is broadcast
        elif architecture.is_custom:
            self.backbone = build_custom_backbone(
                architecture.model, summary["channels"], self.size, architecture.width, class_count
            )
            mean, std = ([0.0], [1.0]) if self.frozen else (summary["mean"], summary["std"])
        else:
            module_name, function_name = MODELS[architecture.model].builder.split(":")
            build_backbone = getattr(import_module(f"deepcurl.models.backbones.{module_name}"), function_name)
            self.backbone = build_backbone(summary["channels"], self.size, architecture.width)
            mean, std = summary["mean"], summary["std"]
        self.backbone.requires_grad_(not self.frozen)
        self.head = HEADS[architecture.head](self.backbone.embedding_size, class_count)
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(std).clamp(min=1e-3).view(1, -1, 1, 1))

    def train(self, mode: bool = True) -> Self:
        """Set the training mode. A frozen backbone always stays in evaluation mode."""
        super().train(mode)
        self.backbone.train(mode and not self.frozen)
        return self

    def normalize_images(self, images: Tensor) -> Tensor:
        """Standardize each channel of `images` (B, C, S, S), which are in [0, 1]."""
        return (images - self.mean) / self.std

    def embed_images(self, images: Tensor, callback: FeatureCallback | None = None) -> Tensor:
        """Return the embeddings (B, D) of `images` in [0, 1], and call `callback` at each probe point."""
        inputs = resize_images(self.normalize_images(images), self.size).contiguous(memory_format=torch.channels_last)
        embedding: Tensor = self.backbone.forward_features(inputs, callback) if callback else self.backbone(inputs)
        return embedding

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.embed_images(images))
        return logits
