"""The weights of a trained head as NumPy arrays, so that predicting from embeddings does not import torch."""

from typing import NamedTuple

import numpy as np

from deepcurl.models.registry import COSINE_SCALE


class HeadWeights(NamedTuple):
    weight: np.ndarray  # (C, D) float32
    bias: np.ndarray | None = None  # (C,) for a linear head, None for a cosine head

    def compute_logits(self, embeddings: np.ndarray) -> np.ndarray:
        """Return the logits (N, C) of standardized `embeddings` (N, D), as the modules of `models.heads` do."""
        products = embeddings @ self.weight.T
        if self.bias is not None:
            return np.asarray(products + self.bias)
        norms = np.outer(np.linalg.norm(embeddings, axis=1), np.linalg.norm(self.weight, axis=1))
        return np.asarray(COSINE_SCALE * products / np.maximum(norms, 1e-12))
