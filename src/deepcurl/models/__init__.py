"""Classifier architectures with named probe points, their pretrained weights and the embedding cache."""
