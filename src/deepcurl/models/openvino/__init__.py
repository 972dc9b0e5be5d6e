"""Inference of frozen backbones on OpenVINO: traced from torch, and quantized to 8 bits where that is validated."""
