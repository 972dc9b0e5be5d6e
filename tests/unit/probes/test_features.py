"""Pooling and rounding of features, and the cache key of a frozen module."""

import torch

from deepcurl.models.backbones.custom import CustomBackbone
from deepcurl.probes import frozen_features
from deepcurl.probes.features import pool_features, to_float16_array


def test_only_feature_maps_larger_than_the_pool_size_are_averaged():
    feature_maps = torch.arange(16.0).view(1, 1, 4, 4)
    assert pool_features(feature_maps, 2).tolist() == [[2.5, 4.5, 10.5, 12.5]]
    assert pool_features(feature_maps, 8).tolist() == pool_features(feature_maps, None).tolist() == [list(range(16))]


def test_nan_and_overflowing_features_are_stored_as_finite_values():
    assert to_float16_array(torch.tensor([torch.nan, 1e9, -torch.inf])).tolist() == [0, 65504, -65504]


def test_a_custom_backbone_is_hashed_under_its_stored_class_name():
    stored_class = type("OwnBackbone", (CustomBackbone,), {})
    module, images = torch.nn.Conv2d(1, 2, 3), torch.zeros(2, 1, 4, 4)
    expected = frozen_features._hash_module(stored_class(module, images))
    assert frozen_features._hash_module(CustomBackbone(module, images)) == expected
