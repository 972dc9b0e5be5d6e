"""Per-example training losses and margins."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from deepcurl.config.schema import Recipe
from deepcurl.models.registry import COSINE_SCALE


def compute_logit_margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the label's logit minus the largest other logit, (B,), for `logits` (B, C) and `labels` (B,)."""
    label_indices = labels[:, None]
    return logits.gather(1, label_indices)[:, 0] - logits.scatter(1, label_indices, -math.inf).amax(1)


def apply_angular_margin(logits: Tensor, labels: Tensor, cosface: float, arcface: float) -> Tensor:
    """Return a cosine head's `logits` (B, C) with a margin penalty on each label's logit.

    `cosface` is subtracted from the cosine (Wang et al. 2018), and `arcface` is added to the angle, in radians (Deng
    et al. 2019).
    """
    cosines = logits.gather(1, labels[:, None]) / COSINE_SCALE
    if arcface:
        # The penalty stays at its maximum for larger angles. If it decreased, embeddings could lower the loss by
        # pointing away from every class vector.
        angles = cosines.clamp(math.sin(arcface / 2), 1 - 1e-6).acos()
        cosines = cosines - (angles.cos() - (angles + arcface).cos())
    return logits.scatter(1, labels[:, None], COSINE_SCALE * (cosines - cosface))


def compute_example_losses(logits: Tensor, labels: Tensor, recipe: Recipe) -> Tensor:
    """Return the unreduced loss (B,) that `recipe` specifies, for `logits` (B, C) and `labels` (B,)."""
    if recipe.cosface or recipe.arcface:
        logits = apply_angular_margin(logits, labels, recipe.cosface, recipe.arcface)
    smoothing = recipe.smoothing if recipe.loss == "label_smoothing" else 0.0
    losses = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
    if recipe.loss == "focal":  # Lin et al. 2017; the clamp keeps the gradient finite for `focal_gamma` < 1
        return (-torch.expm1(-losses)).clamp(min=1e-12) ** recipe.focal_gamma * losses
    return losses
