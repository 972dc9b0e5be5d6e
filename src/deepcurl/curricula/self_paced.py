"""Self-paced learning (Kumar et al. 2010; Jiang et al. 2014, 2015): weight each example by the student's loss."""

from typing import Any

import torch
from torch import Tensor

from deepcurl.config.schema import Schedule

WARM_UP_FRACTION = 0.05  # of the steps, during which all weights are 1


def compute_self_paced_weights(losses: Tensor, age: Tensor, weighting: str) -> Tensor:
    """Return the weights v (B,) in [0, 1] that minimize v × `losses` plus the regularizer `weighting` at λ = `age`.

    The logarithmic regularizer requires λ < 1 and is almost linear near 0, so the losses are rescaled to λ = 1/2. The
    mixture's lower threshold is `age` / 2.
    """
    if weighting == "hard":
        return (losses < age).float()
    if weighting == "linear":
        weights = 1 - losses / age
    elif weighting == "log":
        weights = 1 - torch.log2(1 + losses / age)  # ln(l + ζ) / ln ζ, where ζ = 1 − λ = 1/2
    else:
        weights = age / losses - 1  # ζ (1/l − 1/λ₁), where ζ = λ₁λ₂ / (λ₁ − λ₂) = λ₁
    return weights.clamp(0, 1)


class SelfPacedWeighter:
    """A `LossWeighter` whose age grows from the `b` quantile of the warm-up losses to `final_age`.

    It reaches `final_age` after a fraction `a` of `step_count`. `rank_penalties` (N,) is added to the losses: `mu`
    times the normalized rank for a self-paced curriculum, otherwise 0.
    """

    def __init__(self, settings: Schedule, step_count: int, rank_penalties: Tensor) -> None:
        self.settings, self.rank_penalties = settings, rank_penalties
        self._warm_up_steps = max(1, round(WARM_UP_FRACTION * step_count))
        self._growth_steps = settings.a * step_count - self._warm_up_steps
        self._warm_up_losses = torch.full_like(rank_penalties, torch.nan)  # each example's most recent
        self._initial_age = rank_penalties.new_zeros(())

    def compute_age(self, step: int) -> Tensor:
        """Return the scalar loss threshold λ at `step`, which must be after the warm-up."""
        progress = min(1.0, (step - self._warm_up_steps) / self._growth_steps) if self._growth_steps > 0 else 1.0
        initial_age, final_age = self._initial_age, self._initial_age.clamp(min=self.settings.final_age)
        if self.settings.aging == "linear":
            return initial_age + (final_age - initial_age) * progress
        return initial_age * (final_age / initial_age) ** progress

    def compute_weights(self, step: int, rows: Tensor, losses: Tensor) -> Tensor:
        losses = losses + self.rank_penalties[rows]
        if step < self._warm_up_steps:
            self._warm_up_losses[rows] = losses
            return torch.ones_like(losses)
        if step == self._warm_up_steps:
            self._initial_age = self._warm_up_losses.nanquantile(self.settings.b).clamp(min=1e-6)
        return compute_self_paced_weights(losses, self.compute_age(step), self.settings.weighting)

    def state_dict(self) -> dict[str, Any]:
        return {"latest": self._warm_up_losses, "first_age": self._initial_age}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._warm_up_losses = state["latest"].to(self.rank_penalties.device)
        self._initial_age = state["first_age"].to(self.rank_penalties.device)
