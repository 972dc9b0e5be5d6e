"""Frozen backbones on OpenVINO match torch, independently of the batch."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from helpers.training import CPU
from safetensors.torch import save_file

from deepcurl.config.schema import Architecture, Extraction
from deepcurl.data.dataset import PreparedDataset
from deepcurl.models import embedding_cache
from deepcurl.models.openvino.calibration import generate_calibration_images
from deepcurl.models.openvino.precision import FLOAT_BITS, ConversionError, select_weight_bits
from deepcurl.probes import frozen_features
from deepcurl.probes.embeddings import l2_normalize
from deepcurl.utils.hardware import PerformanceWarning

# These import OpenVINO, which is not installed on every platform.
lazy from deepcurl.models.openvino.conversion import convert_function
lazy from deepcurl.models.openvino.operations import TRANSLATIONS

pytestmark = pytest.mark.skipif(
    not select_weight_bits(Architecture(model="timm/tf_efficientnetv2_b0.in1k", frozen=True), Extraction()),
    reason="OpenVINO is not used on this machine",
)
TRANSFORMER, CONVNET = "test_vit.r160_in1k", "test_efficientnet.r160_in1k"


def write_random_weights(model_name, path):
    torch.manual_seed(0)
    state = timm.create_model(model_name).state_dict()
    for values in state.values():
        if values.ndim == 1:  # as after training, no scale is 1 and no bias is 0
            values += 0.05 * torch.randn_like(values)
    save_file(state, path)


@pytest.fixture
def compute_layers(tmp_path, monkeypatch):
    """A function that runs a small random model on synthetic images, on torch if `weight_bits` is None.

    The cache is disabled unless a test deletes `DEEPCURL_CACHE_GB`.
    """
    monkeypatch.setenv("DEEPCURL_CACHE", str(tmp_path))
    monkeypatch.setenv("DEEPCURL_CACHE_GB", "0")
    images = generate_calibration_images(19, 40)[8:]  # the quantizer is calibrated on the first 8

    def run_backbone(model_name, weight_bits, rows=range(11)):
        weights_path = tmp_path / f"{model_name}.safetensors"
        if not weights_path.exists():
            write_random_weights(model_name, weights_path)
        monkeypatch.setattr(frozen_features, "select_weight_bits", lambda *_: weight_bits)
        rows = np.array(rows)
        data = PreparedDataset(images[rows], *[rows] * 5, {"size": 40, "channels": 3, "classes": [0, 1]})
        architecture = Architecture(model=f"timm/{model_name}", frozen=True, size=64, precision="float32")
        arguments = architecture, Extraction(pool=2), weights_path, CPU, 0, lambda fraction: None
        batches = list(frozen_features.iterate_backbone_layers(data, list(map(str, rows)), *arguments))
        return {layer: np.concatenate([batch[layer] for batch in batches]) for layer in batches[0]}

    return run_backbone


@pytest.mark.filterwarnings("error::deepcurl.utils.hardware.PerformanceWarning")
@pytest.mark.parametrize("model_name", [TRANSFORMER, CONVNET])
@pytest.mark.parametrize(("weight_bits", "min_cosine"), [(FLOAT_BITS, 0.9999), (7, 0.99)])
def test_each_layer_matches_torch_and_does_not_depend_on_the_batch(
    compute_layers, monkeypatch, model_name, weight_bits, min_cosine
):
    expected = compute_layers(model_name, None)
    monkeypatch.setattr(frozen_features, "extract_features", None)  # disables the fallback to torch
    shuffled_rows = [10, 3, 7, 0, 5]
    actual = compute_layers(model_name, weight_bits)
    shuffled = compute_layers(model_name, weight_bits, shuffled_rows)
    assert list(actual) == list(expected) and len(actual) > 3
    for layer, values in actual.items():
        assert (l2_normalize(values) * l2_normalize(expected[layer])).sum(1).min() > min_cosine, layer
        np.testing.assert_array_equal(shuffled[layer], values[shuffled_rows], layer)


def test_a_model_is_converted_again_only_if_its_cached_file_is_corrupt(compute_layers, monkeypatch, tmp_path):
    monkeypatch.delenv("DEEPCURL_CACHE_GB")
    expected = compute_layers(TRANSFORMER, 7)["embedding"]
    (tmp_path / "embeddings.sqlite").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(frozen_features, "Network", None)
        np.testing.assert_array_equal(compute_layers(TRANSFORMER, 7)["embedding"], expected)
    (tmp_path / "embeddings.sqlite").unlink()
    (blob_path,) = tmp_path.glob("converted/*")
    blob_path.write_bytes(blob_path.read_bytes()[:-100])
    np.testing.assert_array_equal(compute_layers(TRANSFORMER, 7)["embedding"], expected)


def test_an_unsupported_operation_falls_back_to_torch_with_a_warning(compute_layers, monkeypatch):
    monkeypatch.delitem(TRANSLATIONS, "layer_norm")
    with pytest.warns(PerformanceWarning, match="runs on torch.*layer_norm is not supported"):
        np.testing.assert_equal(compute_layers(TRANSFORMER, 7), compute_layers(TRANSFORMER, None))


@pytest.mark.filterwarnings("ignore::deepcurl.utils.hardware.PerformanceWarning")
def test_the_torch_fallback_and_the_converted_model_never_share_cache_entries(compute_layers, monkeypatch, tmp_path):
    monkeypatch.delenv("DEEPCURL_CACHE_GB")
    monkeypatch.setattr(embedding_cache, "BATCH_SIZE", 4)
    with monkeypatch.context() as patch:
        patch.delitem(TRANSLATIONS, "layer_norm")
        fallback = compute_layers(TRANSFORMER, 7, range(8))["embedding"]
    monkeypatch.setattr(frozen_features, "extract_features", None)  # torch's values can now only come from the cache
    np.testing.assert_array_equal(compute_layers(TRANSFORMER, None, range(8))["embedding"], fallback)
    assert (compute_layers(TRANSFORMER, 7, range(4))["embedding"] != fallback[:4]).any(1).all()

    # Conversion fails again, while the first batch is cached in 8 bits and the second is not.
    shutil.rmtree(tmp_path / "converted")
    monkeypatch.delitem(TRANSLATIONS, "layer_norm")
    np.testing.assert_array_equal(compute_layers(TRANSFORMER, 7, range(8))["embedding"], fallback)


def test_an_incorrect_translation_fails_the_conversion(monkeypatch):
    monkeypatch.setitem(TRANSLATIONS, "silu", TRANSLATIONS["relu"])
    with pytest.raises(ConversionError, match="layer out differs from torch"):
        convert_function(lambda inputs: {"out": torch.nn.functional.silu(inputs).flatten(1)}, 8, 1, FLOAT_BITS, 1)


def test_the_polynomial_gelu_matches_the_exact_one_within_its_tolerance():
    def apply_gelu(inputs):
        return {"out": torch.nn.functional.gelu(24 * inputs - 12).flatten(1)}

    all_pixel_values = np.arange(256, dtype=np.uint8).reshape(1, 16, 16, 1)
    expected = apply_gelu(torch.tensor(all_pixel_values / 255).permute(0, 3, 1, 2).expand(-1, 3, -1, -1))["out"]
    np.testing.assert_allclose(convert_function(apply_gelu, 16, 1, 7, 1)(all_pixel_values)["out"], expected, atol=0.002)


def test_openvino_is_imported_without_its_telemetry():
    code = "import sys, deepcurl.models.openvino.compiled_model; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "openvino" in modules
    assert not [name for name in modules if "telemetry" in name or ".ovc" in name]
