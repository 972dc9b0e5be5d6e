"""VGG-16 and a multilayer perceptron, with a probe point after every convolution or dense layer."""

from torch import nn

from deepcurl.models.backbones.base import SequentialBackbone, build_conv_bn

VGG16_STAGES = [(1, 2), (2, 2), (4, 3), (8, 3), (8, 3)]
"""The width multiplier and the number of convolutions of each stage."""


def build_vgg16(channels: int, size: int, width: int) -> SequentialBackbone:
    """Return the 13 convolutions of VGG-16 (Simonyan and Zisserman 2015), with batch normalization."""
    layers: dict[str, nn.Module] = {}
    for stage, (multiplier, depth) in enumerate(VGG16_STAGES):
        for index in range(depth):
            pooling = [nn.MaxPool2d(2, ceil_mode=True)] if stage > 0 and index == 0 else []
            layers[f"conv{stage + 1}_{index + 1}"] = nn.Sequential(
                *pooling, *build_conv_bn(channels, width * multiplier), nn.ReLU(inplace=True)
            )
            channels = width * multiplier
    return SequentialBackbone(layers, channels)


def build_mlp(channels: int, size: int, width: int) -> SequentialBackbone:
    """Return three hidden layers of 8 × `width` units, with batch normalization."""
    hidden_size = 8 * width
    layers: dict[str, nn.Module] = {
        f"dense{index + 1}": nn.Sequential(
            nn.Flatten(),
            nn.Linear(in_features, hidden_size, bias=False),
            nn.BatchNorm1d(hidden_size),
            nn.ReLU(inplace=True),
        )
        for index, in_features in enumerate([channels * size * size, hidden_size, hidden_size])
    }
    return SequentialBackbone(layers, hidden_size)
