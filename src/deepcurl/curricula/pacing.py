"""Pacing functions: the fraction of the ordered examples that is available at each step (Wu et al. 2021)."""

import math
from collections.abc import Callable

PACING: dict[str, Callable[[float], float]] = {
    "linear": lambda progress: progress,
    "quad": lambda progress: progress**2,
    "root": math.sqrt,
    "exp": lambda progress: math.expm1(10 * progress) / math.expm1(10),
    "log": lambda progress: 1 + 0.1 * math.log(progress + math.exp(-10)),
    "step": math.floor,
}


def compute_pool_fraction(step: int, step_count: int, pacing: str, a: float, b: float) -> float:
    """Return the available fraction at `step`. It grows from `b` to 1 over `a` × `step_count` steps, by `pacing`."""
    progress = min(1.0, step / (a * step_count)) if a else 1.0
    return min(1.0, b + (1 - b) * PACING[pacing](progress))


def compute_fraction_count(total: int, fraction: float, minimum: int) -> int:
    """Return floor(`total` × `fraction`), raised to `minimum` and then capped at `total`."""
    return min(total, max(minimum, math.floor(total * fraction + 1e-9)))  # 100 × 0.29 is 28.999… in floating point
