"""The computations and the layout behind the figures."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure

from deepcurl.report import heat_map
from deepcurl.report.figures.angular import project_onto_circle, separate_angles
from deepcurl.report.figures.curricula import compute_search_grid
from deepcurl.report.plotting import use_figure_style


@pytest.mark.parametrize("class_count", [2, 10])
def test_projection_puts_separable_examples_nearest_to_their_class_vector(class_count):
    labels = np.arange(600) % class_count
    cosines = 0.6 * np.eye(class_count)[labels] + np.random.default_rng(0).normal(0.2, 0.04, (600, class_count))
    angles, class_angles = project_onto_circle(cosines)
    assert (np.cos(angles[:, None] - class_angles).argmax(1) == labels).mean() > 0.95


def test_class_name_angles_are_separated_only_where_they_overlap():
    actual = separate_angles(np.array([np.pi - 0.01, 1.0, 0.01 - np.pi]))
    np.testing.assert_allclose(actual, [np.pi - 0.19, 1.0, 0.19 - np.pi])


def test_search_cell_is_the_highest_mean_over_seeds_among_its_settings():
    table = [(0.8, "x", 0.5), (0.8, "x", 0.7), (0.8, "y", 0.9), (0.8, "y", None), (0.8, "z", 0.55), (0.2, "w", None)]
    runs = [{"a": a, "b": 0.1, "settings": settings, "val_accuracy": value} for a, settings, value in table]
    a_values, b_values, accuracies = compute_search_grid(runs)
    assert (a_values, b_values) == ([0.2, 0.8], [0.1])
    np.testing.assert_allclose(accuracies, [[np.nan, 0.6]])


def test_correlation_matrix_is_symmetric_and_nan_for_a_constant_score():
    table = [("x", "y", -0.25), ("x", "flat", None), ("y", "flat", None)]
    labels, values = heat_map.build_correlation_matrix(
        [{"score_a": a, "score_b": b, "spearman": value} for a, b, value in table]
    )
    assert labels == ["x", "y", "flat"]
    np.testing.assert_array_equal(values, [[1, -0.25, np.nan], [-0.25, 1, np.nan], [np.nan] * 3])


@pytest.mark.parametrize("score_count", [14, 60])
def test_heat_map_labels_neither_overlap_nor_leave_the_figure(score_count):
    ensembles = {f"efficientnet{number}": {} for number in range(score_count)}
    scores = ["prediction_depth_train", *(f"{name}_prediction_depth_train" for name in list(ensembles)[1:])]
    expected_labels = [f"{name}: Prediction depth (training)" for name in ensembles]
    with use_figure_style():
        figure = heat_map.draw_heat_map(
            [{"score_a": a, "score_b": b, "spearman": 0.5} for a, b in combinations(scores, 2)], ensembles
        )
        for labels in (figure.axes[0].get_xticklabels(), figure.axes[0].get_yticklabels()):
            boxes = [label.get_window_extent() for label in labels]
            assert [label.get_text() for label in labels] == expected_labels
            assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
            assert min(min(box.x0, box.y0) for box in boxes) >= 0


def test_heat_map_is_not_drawn_before_it_is_encoded(monkeypatch):
    drawn_figures = []
    monkeypatch.setattr(Figure, "draw", lambda figure, renderer: drawn_figures.append(figure))
    heat_map.draw_heat_map([{"score_a": "x", "score_b": "y", "spearman": 0.5}], {})
    assert drawn_figures == []
