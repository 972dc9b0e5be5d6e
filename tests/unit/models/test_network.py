"""The built-in backbones, frozen backbones and input resizing."""

import pytest
import torch

from deepcurl.config.schema import Architecture
from deepcurl.models.backbones.mlp_vgg import build_vgg16
from deepcurl.models.backbones.resnet import build_resnet18, build_resnet50
from deepcurl.models.network import Network, resize_images


# The parameter counts of the standard CIFAR-10 networks, minus the classifier and the biases of VGG's convolutions.
@pytest.mark.parametrize(
    ("build_backbone", "expected_count"),
    [
        (build_resnet18, 11_173_962 - 5130),
        (build_resnet50, 23_520_842 - 20_490),
        (build_vgg16, 14_728_266 - 5130 - 4224),
    ],
)
def test_a_full_width_backbone_has_the_published_parameter_count(build_backbone, expected_count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in build_backbone(3, 32, 64).parameters()) == expected_count


def test_training_changes_neither_weights_nor_statistics_of_a_frozen_backbone():
    summary = {"size": 32, "channels": 3, "classes": [0, 1]}
    network = Network(Architecture(model="timm/test_resnet", frozen=True, size=32), summary).train()
    initial_state = {name: value.clone() for name, value in network.state_dict().items()}
    network(torch.rand(4, 3, 32, 32)).sum().backward()
    trained_names = [name for name, parameter in network.named_parameters() if parameter.grad is not None]
    assert trained_names == ["head.weight", "head.bias"]
    torch.testing.assert_close(network.state_dict(), initial_state, rtol=0, atol=0)


@pytest.mark.parametrize(("source_size", "size"), [(1, 4), (8, 9), (32, 112)])
def test_upscaling_matches_bicubic_interpolation_in_float32_under_autocast(source_size, size):
    images = torch.rand(2, 3, source_size, source_size, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16):
        upscaled = resize_images(images, size)
    torch.testing.assert_close(upscaled, torch.nn.functional.interpolate(images, size, mode="bicubic"))
