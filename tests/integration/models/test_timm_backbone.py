"""Models of several timm families are probed along the correct axes, or rejected with an error that names them."""

import pytest
import timm
import torch

from deepcurl.errors import DeepCurlError
from deepcurl.models.backbones.timm_backbone import TimmBackbone


def test_a_channels_last_model_is_probed_channels_first():
    shapes = []
    backbone = TimmBackbone("mambaout_femto.in1k", 64, None)
    backbone.forward_features(torch.zeros(1, 3, 64, 64), lambda name, output: shapes.append(output.shape[1:]))
    assert shapes == [(48, 16, 16), (96, 8, 8), (192, 4, 4), (288, 2, 2), (backbone.embedding_size,)]


def test_the_error_for_an_unsupported_size_names_the_pretraining_size():
    with pytest.raises(DeepCurlError, match=r"timm/halonet26t.* 128 pixels .*`size: 256`"):
        TimmBackbone("halonet26t.a1h_in1k", 128, None)


def test_narrow_strided_layers_match_timm_and_have_finite_gradients():
    backbone = TimmBackbone("mobileone_s0.apple_in1k", 64, None)
    reference = timm.create_model("mobileone_s0", num_classes=0)
    reference.load_state_dict(backbone.model.state_dict())
    images = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(backbone.model.stem(images), reference.stem(images), atol=1e-4, rtol=1e-4)
    backbone.to(memory_format=torch.channels_last)
    backbone(images.contiguous(memory_format=torch.channels_last)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in backbone.parameters())


def test_pruning_the_last_block_of_a_frozen_transformer_preserves_the_embedding():
    unpruned, pruned = (TimmBackbone("test_vit.r160_in1k", 64, None, frozen).eval() for frozen in (False, True))
    pruned.load_state_dict(unpruned.state_dict())
    images, names = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0)), []
    embeddings = pruned.forward_features(images, lambda name, output: names.append(name))
    torch.testing.assert_close(embeddings, unpruned(images))
    assert len(unpruned.model.blocks) == 6
    assert names == [*(f"blocks_{index}" for index in range(5)), "pooled"]
