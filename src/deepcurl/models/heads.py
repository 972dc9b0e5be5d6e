"""Classification heads, which map embeddings (B, D) to float32 logits (B, C)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepcurl.models.registry import COSINE_SCALE

CLASS_VECTOR_MOMENTUM = 0.99
INITIAL_CLASS_STD = 0.4
"""Standard deviation of a cosine head's initial weights around a standard normal vector that all classes share."""


class CosineHead(nn.Module):
    """A normalized softmax head, whose logits are cosines times `COSINE_SCALE`.

    The buffer `class_vectors` (C, D) is the exponential moving average of the normalized weights during training.
    """

    class_vectors: Tensor

    def __init__(self, embedding_size: int, class_count: int) -> None:
        super().__init__()
        # The initial vectors are long and close to each other. With short, independent vectors the first steps are so
        # large that the norms grow severalfold, which slows all later learning.
        shared_vector = torch.randn(1, embedding_size)
        self.weight = nn.Parameter(shared_vector + INITIAL_CLASS_STD * torch.randn(class_count, embedding_size))
        self.register_buffer("class_vectors", torch.zeros(class_count, embedding_size))

    def forward(self, embedding: Tensor) -> Tensor:
        with torch.autocast(embedding.device.type, enabled=False):
            directions = functional.normalize(self.weight)
            if self.training:
                self.class_vectors.lerp_(directions.detach(), 1 - CLASS_VECTOR_MOMENTUM)
            return COSINE_SCALE * functional.normalize(embedding.float()) @ directions.T


class LinearHead(nn.Linear):
    """A linear head that ignores autocast: bfloat16 logits have three digits, which would tie many scores."""

    def forward(self, embedding: Tensor) -> Tensor:
        with torch.autocast(embedding.device.type, enabled=False):
            return super().forward(embedding.float())


HEADS = {"linear": LinearHead, "cosine": CosineHead}
