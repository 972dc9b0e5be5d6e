"""ResNets for small images (He et al. 2016), with a 3 × 3 stem and no max pooling."""

from collections.abc import Callable

from torch import Tensor, nn

from deepcurl.models.backbones.base import SequentialBackbone, build_conv_bn


class Residual(nn.Module):
    """A residual block, `relu(branch(x) + shortcut(x))`. The shortcut is a projection if the shape changes."""

    def __init__(self, branch: list[nn.Module], in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.branch = nn.Sequential(*branch)
        needs_projection = stride != 1 or in_channels != out_channels
        shortcut = build_conv_bn(in_channels, out_channels, 1, stride) if needs_projection else []
        if stride != 1 and in_channels < 8:
            # On AVX2, oneDNN's strided 1 × 1 kernel corrupts memory with so few channels. Subsampling first is
            # equivalent. The discarded layer above has drawn from the RNG, which the seeded weights depend on.
            shortcut = [nn.AvgPool2d(1, stride), *build_conv_bn(in_channels, out_channels, 1)]
        self.shortcut = nn.Sequential(*shortcut)

    def forward(self, feature_maps: Tensor) -> Tensor:
        output: Tensor = self.branch(feature_maps)
        return output.add_(self.shortcut(feature_maps)).relu_()


def _build_basic_block(in_channels: int, width: int, stride: int) -> Residual:
    branch = [*build_conv_bn(in_channels, width, 3, stride), nn.ReLU(inplace=True), *build_conv_bn(width, width)]
    return Residual(branch, in_channels, width, stride)


def _build_bottleneck_block(in_channels: int, width: int, stride: int) -> Residual:
    branch = [
        *build_conv_bn(in_channels, width, 1),
        nn.ReLU(inplace=True),
        *build_conv_bn(width, width, 3, stride),
        nn.ReLU(inplace=True),
        *build_conv_bn(width, 4 * width, 1),
    ]
    return Residual(branch, in_channels, 4 * width, stride)


def _build_resnet(
    build_block: Callable[[int, int, int], Residual], stage_depths: list[int], channels: int, width: int
) -> SequentialBackbone:
    layers: dict[str, nn.Module] = {"stem": nn.Sequential(*build_conv_bn(channels, width), nn.ReLU(inplace=True))}
    in_channels = width
    for stage, depth in enumerate(stage_depths):
        for index in range(depth):
            stride = 2 if stage > 0 and index == 0 else 1
            block = build_block(in_channels, width * 2**stage, stride)
            layers[f"block{stage + 1}_{index + 1}"] = block
            in_channels = block.out_channels
    return SequentialBackbone(layers, in_channels)


def build_resnet18(channels: int, size: int, width: int) -> SequentialBackbone:
    """Return a ResNet-18 for images with `channels` channels. Its first stage has `width` channels."""
    return _build_resnet(_build_basic_block, [2, 2, 2, 2], channels, width)


def build_resnet50(channels: int, size: int, width: int) -> SequentialBackbone:
    """Return a ResNet-50 for images with `channels` channels. Its first bottlenecks have `width` channels."""
    return _build_resnet(_build_bottleneck_block, [3, 4, 6, 3], channels, width)
