"""Selects the frozen backbones that run on OpenVINO, and their precision.

Planning uses this module, so it imports neither torch nor OpenVINO.
"""

from importlib.util import find_spec

from deepcurl.config.schema import Architecture, Extraction
from deepcurl.models.registry import estimate_model_cost
from deepcurl.utils import hardware

FLOAT_BITS = 32
QUANTIZED_MODELS = {
    "vit_small_patch14_dinov2.lvd142m",
    "tf_efficientnetv2_b0.in1k",
    "vit_large_patch14_dinov2.lvd142m",
}
"""The presets' models, whose 8-bit results the benchmarks validate."""
MAX_WEIGHT_MEGABYTES = 400
"""The limit for a float32 conversion, which holds three copies of the weights."""


class ConversionError(Exception):
    """The model cannot be converted to OpenVINO, so the caller falls back to torch."""


def select_weight_bits(architecture: Architecture, extraction: Extraction) -> int | None:
    """Return the bits per weight for OpenVINO on this machine's CPU (7, 8 or `FLOAT_BITS`), or None to use torch."""
    cpu_flags = hardware.get_cpu_flags()
    if not (architecture.frozen and architecture.pretrained_name) or architecture.precision != "auto":
        return None
    if extraction.input_margin or "avx2" not in cpu_flags or not find_spec("openvino"):
        return None
    if architecture.pretrained_name in QUANTIZED_MODELS:
        # Without VNNI, the sum of two products must fit in 16 bits.
        return 8 if cpu_flags & {"avx512_vnni", "avx_vnni"} else 7
    if hardware.has_cpu_bfloat16() or estimate_model_cost(architecture, 32).weight_megabytes > MAX_WEIGHT_MEGABYTES:
        return None
    return FLOAT_BITS
