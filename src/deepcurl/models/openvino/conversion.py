"""Converts a torch function of images to a compiled OpenVINO model, and validates the result against torch."""

from contextlib import nullcontext

import numpy as np
import torch

from deepcurl.errors import format_error_line
from deepcurl.models.openvino.calibration import generate_calibration_images
from deepcurl.models.openvino.compiled_model import CompiledModel, compile_model, to_model_inputs
from deepcurl.models.openvino.operations import TRANSLATIONS
from deepcurl.models.openvino.precision import FLOAT_BITS, ConversionError
from deepcurl.models.openvino.quantization import Quantizer
from deepcurl.models.openvino.tracing import TorchFunction, trace_function

# Why this package has its own tracer and quantizer, measured on the two backbones of the `quick` preset with OpenVINO
# 2026.5 and NNCF 3.5 on two AVX2 cores. OpenVINO's PyTorch front end needs `torch.jit.trace`, which torch has removed,
# or `torch.export`. With the latter it converts both models to float32 in 10 s against 4 s here, for the same
# throughput, and it silently mistranslates a model inside `torch.autocast`. NNCF sends telemetry by default. It takes
# 34 s against 7 s, and on the same calibration images its embeddings have cosines of 0.73 and 0.82 with float32,
# against 0.994 and 0.998.

CALIBRATION_IMAGE_COUNT = 8
FLOAT_TOLERANCE = 1e-3
QUANTIZED_TOLERANCE = 0.25
"""Both tolerances limit the median image's error in each output, relative to the output's L2 norm."""


def convert_function(
    function: TorchFunction, image_size: int, batch_size: int, weight_bits: int, thread_count: int
) -> CompiledModel:
    """Compile `function` for inputs (`batch_size`, 3, `image_size`, `image_size`) in [0, 1].

    It is quantized unless `weight_bits` is `FLOAT_BITS`. Raises `ConversionError` if an operation is unsupported, or if
    an output differs from torch's by more than the tolerance.
    """
    quantizer = None if weight_bits == FLOAT_BITS else Quantizer(weight_bits)
    images = generate_calibration_images(CALIBRATION_IMAGE_COUNT if quantizer else batch_size, image_size)
    inputs = torch.from_numpy(to_model_inputs(images))
    with torch.inference_mode(), quantizer or nullcontext():
        expected_outputs = {name: values.numpy() for name, values in function(inputs).items()}
    translations = TRANSLATIONS | quantizer.translations if quantizer else TRANSLATIONS
    try:
        model = compile_model(trace_function(function, inputs[:batch_size].clone(), translations), thread_count)
        actual_outputs = model(images)
    except (RuntimeError, TypeError, ValueError) as error:  # arguments that a translation or OpenVINO rejects
        raise ConversionError(format_error_line(error)) from error
    tolerance = QUANTIZED_TOLERANCE if quantizer else FLOAT_TOLERANCE
    for name, expected in expected_outputs.items():
        errors = np.linalg.norm(actual_outputs[name] - expected, axis=1)
        if not np.median(errors - tolerance * np.linalg.norm(expected, axis=1)) <= 0:  # also rejects NaN
            raise ConversionError(f"layer {name} differs from torch by a relative error above {tolerance}")
    return model
