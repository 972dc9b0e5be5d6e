"""Plot self-paced learning on two 2-D toy datasets, under each of the four weightings.

    python examples/toys.py DIRECTORY

A linear model is trained on two Gaussians and a two-layer MLP on half-moons, with DeepCurl's training loop.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs, make_moons
from torch import Tensor, nn

from deepcurl.config.schema import Student
from deepcurl.curricula.self_paced import SelfPacedWeighter
from deepcurl.curricula.student import build_training_plan
from deepcurl.training.datasets import DeviceDataset
from deepcurl.training.trainer import Trainer

WEIGHTINGS = ("hard", "linear", "log", "mixture")
STEP_COUNT = 300
PLOTTED_STEPS = (15, 100, STEP_COUNT - 1)  # step 15 is the first after the warm-up
CLASS_COLORS = np.array(["#0072b2", "#e69f00"])
CPU = torch.device("cpu")
TOY_PROBLEMS: dict[str, tuple[tuple[np.ndarray, np.ndarray], Callable[[], nn.Module]]] = {
    "gaussians": (make_blobs(300, centers=[(-1.2, -0.8), (1.2, 0.8)], random_state=0), lambda: nn.Linear(2, 2)),
    "moons": (
        make_moons(300, noise=0.15, random_state=0),
        lambda: nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 2)),
    ),
}


class RecordingWeighter(SelfPacedWeighter):
    """Records `weights` and `losses` (steps, N), and at `PLOTTED_STEPS` the model's `log_odds` on a 2-D `mesh`."""

    def __init__(self, student: Student, model: nn.Module, points: np.ndarray) -> None:
        super().__init__(student, STEP_COUNT, torch.zeros(len(points)))
        self.model = model
        self.mesh = np.meshgrid(*np.linspace(points.min(0) - 0.3, points.max(0) + 0.3, 80, dtype=np.float32).T)
        self.weights, self.losses = torch.zeros(2, STEP_COUNT, len(points))
        self.log_odds: dict[int, Tensor] = {}

    def compute_weights(self, step: int, rows: Tensor, losses: Tensor) -> Tensor:
        weights = super().compute_weights(step, rows, losses)
        self.weights[step, rows], self.losses[step, rows] = weights, losses
        if step in PLOTTED_STEPS:
            self.log_odds[step] = self.model(torch.tensor(np.stack(self.mesh, -1))).detach().diff()[..., 0]
        return weights

    @property
    def accuracy(self) -> Tensor:
        """The training accuracy at each step. With two classes, a loss below ln 2 is a correct prediction."""
        return (self.losses < np.log(2)).float().mean(1)


def train_toy_model(problem: str, weighting: str) -> RecordingWeighter:
    """Train with full-batch gradient descent, so that every point has a weight at every step."""
    (points, labels), build_model = TOY_PROBLEMS[problem]
    student = Student(
        schedule="self_paced",
        weighting=weighting,
        aging="geometric",
        a=0.5,
        b=0.5,
        final_age=6,
        steps=STEP_COUNT,
        batch_size=len(points),
        lr=0.3,
        recipe="thesis",
        precision="float32",
    )
    torch.manual_seed(0)
    model = build_model()
    plan = build_training_plan(student, np.arange(len(points)), labels, 0, CPU)
    plan.loss_weighter = weighter = RecordingWeighter(student, model, points)
    Trainer(model, DeviceDataset(points.astype(np.float32), labels, CPU), student, plan).train_model()
    return weighter


def plot_toy_problem(problem: str) -> Figure:
    """Return a figure with one row per weighting: the weights at `PLOTTED_STEPS`, and the training curves."""
    (points, labels), _ = TOY_PROBLEMS[problem]
    colors = CLASS_COLORS[labels]
    figure = Figure((13, 10), layout="constrained")
    figure.suptitle("Self-paced learning: marker area shows an example's weight, and a cross means weight 0")
    axes_grid = figure.subplots(len(WEIGHTINGS), len(PLOTTED_STEPS) + 1)
    for weighting, (*scatter_axes, curve_axes) in zip(WEIGHTINGS, axes_grid, strict=True):
        history = train_toy_model(problem, weighting)
        for step, axes in zip(PLOTTED_STEPS, scatter_axes, strict=True):
            weights = history.weights[step].numpy()
            axes.scatter(*points.T, s=22 * weights, c=colors, linewidths=0)
            axes.scatter(*points[weights == 0].T, s=12, c=colors[weights == 0], marker="x", linewidths=0.6)
            axes.contour(*history.mesh, history.log_odds[step], [0], colors="black", linewidths=1)
            axes.set(title=f"{weighting}, step {step}", xticks=[], yticks=[])
        weighted_losses = (history.weights * history.losses).sum(1) / history.weights.sum(1)
        curve_axes.plot(history.accuracy, color="black", label="training accuracy")
        curve_axes.plot(history.weights.mean(1), color="#009e73", label="mean weight")
        curve_axes.plot(weighted_losses, color="#d55e00", label="weighted loss")
        curve_axes.set(xlabel="step", ylim=(0, 1.05))
        curve_axes.legend(frameon=False)
        print(f"{problem}, {weighting}: training accuracy {history.accuracy[-1]:.3f}")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description="Plot self-paced learning on two Gaussians and on half-moons.")
    parser.add_argument("directory", type=Path, help="output directory for gaussians.png and moons.png")
    output_directory = parser.parse_args().directory
    output_directory.mkdir(parents=True, exist_ok=True)
    for problem in TOY_PROBLEMS:
        plot_toy_problem(problem).savefig(output_directory / f"{problem}.png")


if __name__ == "__main__":
    main()
