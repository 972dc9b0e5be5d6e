"""The baseline ResNet-18 as an autrainer model. The benchmark copies `pytorch_baseline.py` into this directory."""

from autrainer.models import AbstractModel
from pytorch_baseline import build_resnet18
from torch import Tensor


class ResNet18(AbstractModel):
    def __init__(self, output_dim: int, width: int) -> None:
        super().__init__(output_dim)
        self.width = width
        self.layers = build_resnet18(width, output_dim)

    def embeddings(self, x: Tensor) -> Tensor:
        return self.layers[:-1](x).mean((2, 3))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
