"""A projection of one member's held-out examples and class vectors onto a circle."""

from collections.abc import Iterator

import numpy as np
import seaborn as sns
from matplotlib.figure import Figure

from deepcurl.report.plotting import PALETTE, Plot, add_axes, shorten_text
from deepcurl.report.study import Study
from deepcurl.report.tables import iterate_column_blocks
from deepcurl.scores.member_status import VALID_STATUS
from deepcurl.utils.hashing import create_rng
from deepcurl.utils.metrics import compute_log_softmax
from deepcurl.utils.parquet import read_arrays

FIGURE_SIZE = 4.48, 2.8  # inches, in the ratio of the axis limits
MAX_POINTS = 1500
MIN_NAME_GAP = 0.38  # radians
SEPARATION_ITERATIONS = 200
INVERSE_TEMPERATURE = 2.0


def project_onto_circle(cosines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the angles of the examples (N,) and of the classes (C,), in radians, from `cosines` (N, C).

    The classes are evenly spaced, in their angular order in the first two principal components. An example's angle is
    that of the sum of the class directions, weighted by a softmax of its cosines.
    """
    class_count = cosines.shape[1]
    centered = cosines - cosines.mean(1, keepdims=True)
    eigenvectors = np.linalg.eigh(centered.T @ centered)[1]
    class_ranks = np.argsort(np.argsort(np.arctan2(eigenvectors[:, -2], eigenvectors[:, -1])))
    # Two opposite directions would project every example onto one of them.
    class_directions = np.exp(2j * np.pi * class_ranks / max(class_count, 3))
    weights = np.exp(compute_log_softmax(INVERSE_TEMPERATURE * centered / (centered.std() or 1)))
    return np.angle(weights @ class_directions), np.angle(class_directions)


def separate_angles(angles: np.ndarray) -> np.ndarray:
    """Return `angles`, moved apart until neighbors differ by at least `MIN_NAME_GAP`."""
    order = np.argsort(angles)
    sorted_angles = angles[order]
    for _ in range(SEPARATION_ITERATIONS):
        overlap = np.maximum(0, MIN_NAME_GAP - np.diff(sorted_angles, append=sorted_angles[0] + 2 * np.pi))
        sorted_angles += (np.roll(overlap, 1) - overlap) / 2
    return sorted_angles[np.argsort(order)]


def _sample_cosines(study: Study) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the largest classes (C,), and a sample's labels (N,) as indices into them and its cosines (N, C)."""
    holdout = study.members[0]["holdout"]
    member = next(row for row in study.members if row["status"] == VALID_STATUS and row["holdout"] == holdout)
    path = study.paths.get_ensemble(member["ensemble"]).get_member(member["member"]).cosines
    labels = study.dataset.labels[read_arrays(path, ["row"])["row"]]
    present_classes, class_sizes = np.unique(labels, return_counts=True)
    classes = np.sort(present_classes[np.argsort(-class_sizes, kind="stable")[: len(PALETTE)]])
    is_included = np.isin(labels, classes)
    blocks = iterate_column_blocks(path, "cosines")
    cosines = np.concatenate([block[is_included[rows]][:, classes] for rows, block in blocks])
    sample = create_rng("circle").permutation(len(cosines))[:MAX_POINTS]
    class_indices = np.searchsorted(classes, labels[is_included][sample])
    # A class that the member never trained on has no vector, so its cosines are NaN.
    return classes, class_indices, np.nan_to_num(cosines[sample].astype(np.float64))


def plot_angular_projection(study: Study) -> Iterator[Plot]:
    if "angular_gap" not in study.scores:
        return
    classes, class_indices, cosines = _sample_cosines(study)
    if len(classes) < 2:
        return
    angles, class_angles = project_onto_circle(cosines)
    radii = 1 + 0.22 * create_rng("ring").random(len(angles))
    figure = Figure(figsize=FIGURE_SIZE)
    axes = add_axes(figure, 0, 0, *FIGURE_SIZE)
    axes.set(xlim=(-2.4, 2.4), ylim=(-1.5, 1.5), xticks=[], yticks=[])
    axes.set_axis_off()
    x, y, palette = radii * np.cos(angles), radii * np.sin(angles), dict(enumerate(PALETTE))
    style = {"s": 4, "alpha": 0.75, "linewidth": 0, "legend": False, "rasterized": True}
    sns.scatterplot(x=x, y=y, hue=class_indices, palette=palette, ax=axes, **style)
    name_angles = separate_angles(class_angles)
    for label, angle, name_angle, color in zip(classes, class_angles, name_angles, PALETTE, strict=False):
        tip = 0.95 * np.cos(angle), 0.95 * np.sin(angle)
        axes.arrow(0, 0, *tip, width=0.008, head_width=0.045, length_includes_head=True, color=color, linewidth=0)
        x, y, name = 1.31 * np.cos(name_angle), 1.33 * np.sin(name_angle), shorten_text(study.classes[label], 16)
        axes.text(x, y, name, color=color, ha="left" if x > 0 else "right", va="center")
    caption = (
        "One member's held-out images, colored by label, with an arrow for each class vector. A hard image is closer "
        "to another class's arrow than to its own; the radius is random jitter. A projection to two dimensions "
        "misplaces some images, while the angular gap uses all dimensions."
    )
    if len(classes) < len(study.classes):
        caption += f" It has {len(classes)} of the {len(study.classes):,} classes."
    yield Plot("angular", "Angular projection of the classes", caption, figure)
