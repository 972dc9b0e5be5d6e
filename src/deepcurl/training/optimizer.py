"""The learning-rate schedules, and SGD and AdamW on torch's fused kernels."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

# The functional API, since constructing a `torch.optim.Optimizer` imports `torch._dynamo`. That adds 1 to 3 s to each
# job that needs no compiler otherwise, such as `deepcurl score` on embeddings.
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from deepcurl.config.schema import Recipe

WARM_UP_FRACTION = 0.25  # of the steps of `one_cycle` (Smith and Topin 2019)


def compute_learning_rate(recipe: Recipe, step: int, step_count: int) -> float:
    """Return the learning rate, in (0, `recipe.lr`], for `step` in [0, `step_count`).

    The `thesis` recipe decays on a cosine. `one_cycle` warms up linearly and then decays linearly.
    """
    if recipe.recipe == "thesis":
        return recipe.lr * (1 + math.cos(math.pi * step / step_count)) / 2
    warm_up_factor = (step + 1) / (WARM_UP_FRACTION * step_count)
    decay_factor = (step_count - step) / ((1 - WARM_UP_FRACTION) * step_count)
    return recipe.lr * min(1, warm_up_factor, decay_factor)


class Optimizer:
    """Holds the state for `torch.optim`'s `sgd` or `adamw`, as `recipe` specifies, and calls it.

    All state is allocated up front and updated in place, so a CUDA graph can capture `apply_gradients`.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], recipe: Recipe) -> None:
        self._recipe = recipe
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        device = self._parameters[0].device
        # A tensor on a GPU, since a CUDA graph would replay a float as a constant.
        self._learning_rate: Tensor | float = torch.zeros((), device=device) if device.type == "cuda" else 0.0
        self._states = [self._create_state(parameter) for parameter in self._parameters]

    def _create_state(self, parameter: nn.Parameter) -> list[Tensor]:
        """Return `[exp_avg, exp_avg_sq, step]` for AdamW or `[momentum_buffer]` for SGD, as checkpoints store them."""
        if self._recipe.optimizer == "adamw":
            return [torch.zeros_like(parameter), torch.zeros_like(parameter), parameter.new_zeros(())]
        return [torch.zeros_like(parameter)]

    def set_learning_rate(self, learning_rate: float) -> None:
        if isinstance(self._learning_rate, Tensor):
            self._learning_rate.fill_(learning_rate)
        else:
            self._learning_rate = learning_rate

    @torch.no_grad()
    def apply_gradients(self) -> None:
        """Update the parameters that have gradients, and set those gradients to None."""
        parameters: list[Tensor] = []
        gradients, states = [], []
        for parameter, state in zip(self._parameters, self._states, strict=True):
            if parameter.grad is not None:
                parameters.append(parameter)
                gradients.append(parameter.grad)
                states.append(state)
        if self._recipe.optimizer == "adamw":
            self._apply_adamw(parameters, gradients, states)
        else:
            self._apply_sgd(parameters, gradients, states)
        for updated_parameter in parameters:
            updated_parameter.grad = None

    def _apply_sgd(self, parameters: list[Tensor], gradients: list[Tensor], states: list[list[Tensor]]) -> None:
        recipe = self._recipe
        sgd(
            parameters,
            gradients,
            momentum_buffer_list=[state[0] if recipe.momentum else None for state in states],
            lr=self._learning_rate,
            momentum=recipe.momentum,
            dampening=0,
            nesterov=recipe.recipe == "one_cycle" and recipe.momentum > 0,
            weight_decay=recipe.weight_decay,
            maximize=False,
            fused=True,
        )

    def _apply_adamw(self, parameters: list[Tensor], gradients: list[Tensor], states: list[list[Tensor]]) -> None:
        adamw(
            parameters,
            gradients,
            exp_avgs=[state[0] for state in states],
            exp_avg_sqs=[state[1] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state[2] for state in states],
            lr=self._learning_rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=self._recipe.weight_decay,
            amsgrad=False,
            maximize=False,
            fused=True,
        )

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for tensors, saved_tensors in zip(self._states, state["state"], strict=True):
            for tensor, saved_tensor in zip(tensors, saved_tensors, strict=True):
                tensor.copy_(saved_tensor)
