"""The `Backbone` interface, which maps images to embeddings and exposes named probe points."""

from collections import OrderedDict
from collections.abc import Callable

import numpy as np
from torch import Tensor, nn

from deepcurl.errors import DeepCurlError
from deepcurl.models.backbones.winograd import Convolution

POOLED_LAYER = "pooled"
"""Name of the probe point whose output is the embedding itself."""
MAX_PROBE_POINTS = 5

FeatureCallback = Callable[[str, Tensor], object]
"""Receives the name of a probe point and its output, of shape (B, D) or (B, C, H, W)."""


class Backbone(nn.Module):
    """A module that maps images (B, C, H, W) to embeddings (B, `embedding_size`)."""

    embedding_size: int

    def forward_features(self, images: Tensor, callback: FeatureCallback) -> Tensor:
        """Return the embeddings of `images`, and call `callback` at each probe point, from shallow to deep."""
        raise NotImplementedError


class SequentialBackbone(Backbone):
    """A sequence of named `layers`, each a probe point. The embedding is the spatial mean of the last output."""

    def __init__(self, layers: dict[str, nn.Module], embedding_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(OrderedDict(layers))
        self.embedding_size = embedding_size

    def forward_features(self, images: Tensor, callback: FeatureCallback) -> Tensor:
        output = images
        for name, layer in self.layers.named_children():
            output = layer(output)
            callback(name, output)
        return pool_embeddings(output, len(images))

    def forward(self, images: Tensor) -> Tensor:
        return pool_embeddings(self.layers(images), len(images))


def pool_embeddings(output: object, batch_size: int) -> Tensor:
    """Return a model's `output` as embeddings (`batch_size`, D).

    Feature maps (B, D, H, W) are averaged over their positions, and sequences (B, T, D) over their tokens.
    """
    if not isinstance(output, Tensor) or output.ndim not in (2, 3, 4) or len(output) != batch_size:
        actual = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise DeepCurlError(
            f"the model must return a tensor of batch × features, but returns {actual} for {batch_size} images"
        )
    if output.ndim == 2:
        return output
    return output.mean((2, 3) if output.ndim == 4 else 1)


def select_probe_points[Stage](stages: list[Stage]) -> list[Stage]:
    """Return at most `MAX_PROBE_POINTS` evenly spaced `stages`, including the first and the last."""
    indices = np.linspace(0, len(stages) - 1, min(len(stages), MAX_PROBE_POINTS)).round().astype(int)
    return [stages[index] for index in indices]


def build_conv_bn(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> list[nn.Module]:
    """Return a padded convolution without bias, followed by batch normalization."""
    return [Convolution(in_channels, out_channels, kernel_size, stride), nn.BatchNorm2d(out_channels)]
