"""A custom frozen backbone whose embedding is the image itself."""

from torch import nn

FROZEN_PIXELS = {"model": "helpers.pixel_backbone:build_backbone", "frozen": True}


def build_backbone():
    return nn.Flatten()
