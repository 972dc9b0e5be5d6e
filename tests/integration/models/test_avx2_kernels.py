"""The workaround for oneDNN's strided 1 × 1 convolution on AVX2."""

import os
import subprocess
import sys

TRAINING_SCRIPT = """
import torch
from deepcurl.models.backbones.resnet import build_resnet18
for width in (2, 4, 7):
    build_resnet18(3, 32, width).to(memory_format=torch.channels_last)(torch.rand(36, 3, 32, 32)).sum().backward()
"""


def test_a_narrow_resnet_trains_with_avx2_kernels():
    environment = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    process = subprocess.run([sys.executable, "-c", TRAINING_SCRIPT], env=environment, check=False, timeout=300)
    assert process.returncode == 0
