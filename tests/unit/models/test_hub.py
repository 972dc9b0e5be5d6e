"""Fetching pretrained weights, from a mock of the Hugging Face Hub."""

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from huggingface_hub.errors import EntryNotFoundError

from deepcurl.errors import DeepCurlError
from deepcurl.models.backbones.timm_backbone import TimmBackbone
from deepcurl.models.hub import download_weights, save_pretrained_weights


@pytest.fixture
def repository_directory(tmp_path, monkeypatch):
    """The directory whose files the mocked Hub serves for every repository."""

    def download_file(repository, filename):
        if not (tmp_path / filename).exists():
            raise EntryNotFoundError(filename)
        return tmp_path / filename

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda repository, filename: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    return tmp_path


def test_pickled_weights_are_converted_to_safetensors(repository_directory):
    expected = timm.create_model("test_resnet").state_dict()
    torch.save(expected, repository_directory / "pytorch_model.bin")
    weights_path = repository_directory / "saved.safetensors"
    save_pretrained_weights("test_resnet.r160_in1k", weights_path)
    actual = TimmBackbone("test_resnet.r160_in1k", 32, weights_path).model.state_dict()
    np.testing.assert_array_equal(actual["conv1.0.weight"], expected["conv1.0.weight"])


def test_a_repository_without_weights_is_not_reported_as_a_network_error(repository_directory):
    with pytest.raises(DeepCurlError, match=r"has no model\.safetensors or pytorch_model\.bin"):
        save_pretrained_weights("test_resnet.r160_in1k", repository_directory / "saved.safetensors")


def test_a_model_without_a_repository_is_not_reported_as_a_network_error():
    with pytest.raises(DeepCurlError, match="in1k has no weights on huggingface"):
        download_weights("gcvit_tiny.in1k")
