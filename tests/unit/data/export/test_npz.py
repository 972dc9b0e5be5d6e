"""Every array of an exported .npz is consistent, or the export raises an error that names the array."""

import numpy as np
import pytest
from helpers.errors import get_error_message
from hypothesis import given, settings
from hypothesis import strategies as st

from deepcurl.data.export.npz import rewrite_npz
from deepcurl.data.export.plan import ExportPlan
from deepcurl.data.sources.dataset_source import DatasetSource

LABELS = np.arange(30) % 3
EMBEDDINGS = np.random.default_rng(0).normal(size=(30, 8)).astype(np.float32)


def export_arrays(workspace, drop=(), relabel=None, split=None, **arrays):
    np.savez(workspace.directory / "set.npz", **{"embeddings": EMBEDDINGS, "labels": LABELS} | arrays)
    with np.load(workspace.create_study("set.npz", drop, relabel, split=split).run_export().data) as exported:
        return dict(exported)


@pytest.mark.parametrize("split", [None, "all"])
def test_index_arrays_and_one_hot_labels_are_updated_and_earlier_labels_are_not(workspace, split):
    arrays = {"train_idx": np.arange(20), "test_idx": np.arange(20, 30), "labels_onehot": np.eye(3)[LABELS]}
    arrays |= dict.fromkeys(["original_labels", "labels_v1", "noisyLabels", "targets"], LABELS)
    exported = export_arrays(workspace, [0, 7], {4: 2}, split, **arrays)
    retained = np.delete(np.arange(30), [0, 7])
    expected_labels = np.where(np.arange(30) == 4, 2, LABELS)[retained]
    np.testing.assert_array_equal(exported["embeddings"][exported["train_idx"]], EMBEDDINGS[retained[:18]])
    np.testing.assert_array_equal(exported["embeddings"][exported["test_idx"]], EMBEDDINGS[20:])
    np.testing.assert_array_equal(exported["labels_onehot"], np.eye(3)[expected_labels])
    for name in ("labels", "targets"):
        np.testing.assert_array_equal(exported[name], expected_labels)
    for name in ("original_labels", "labels_v1", "noisyLabels"):
        np.testing.assert_array_equal(exported[name], LABELS[retained])


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("perm", np.arange(30)[::-1], np.arange(29)[::-1]),
        ("mislabeled_indices", np.array([9, 1, 0]), [8, 0]),
        ("sample_index", np.arange(30), np.delete(np.arange(30), 1)),
        ("feature_idx", np.array([0, 1, 2, 5, 7]), [0, 1, 2, 5, 7]),
        ("test_patient_ids", np.array([1, 2, 3, 4, 5]), [1, 2, 3, 4, 5]),
        ("test_images", np.arange(30), np.arange(30)),
        ("losses", np.arange(60.0).reshape(2, 30), np.delete(np.arange(60.0).reshape(2, 30), 1, 1)),
        ("n_samples", 30, 29),
        ("class_counts", np.array([10, 10, 10]), [9, 9, 11]),
        ("Y", np.eye(3, dtype=bool)[LABELS], np.eye(3, dtype=bool)[[2, *LABELS[2:]]]),
        ("label_names", np.array(["a", "b", "c"])[LABELS], np.array(["a", "b", "c"])[[2, *LABELS[2:]]]),
    ],
)
def test_an_array_is_edited_according_to_its_role(workspace, name, values, expected):
    np.testing.assert_array_equal(export_arrays(workspace, [1], {0: 2}, **{name: values})[name], expected)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("paths", np.array([{}] * 30)),
        ("pairs", np.array([[0, 1], [2, 3]])),
        ("nn_idx", np.ones((30, 2), int)),
        ("n_train", 20),
        ("favorites", np.array([1, 5, 9, 11, 20])),
        ("soft_labels", np.eye(3)[LABELS] + np.random.default_rng(0).random((30, 3)) / 10),
        ("fine_labels", np.arange(30) % 6),
    ],
)
def test_error_names_an_array_that_cannot_stay_consistent(workspace, name, values):
    assert repr(name) in get_error_message(export_arrays, workspace, [1], {0: 2}, **{name: values})
    assert not workspace.destination.exists()


def test_a_row_in_two_index_arrays_is_dropped_from_the_training_split_only(workspace):
    exported = export_arrays(workspace, [3, 19], train_idx=np.arange(20), test_idx=np.arange(19, 30))
    np.testing.assert_array_equal(exported["embeddings"][exported["test_idx"]], EMBEDDINGS[19:])
    np.testing.assert_array_equal(exported["embeddings"][exported["train_idx"]], np.delete(EMBEDDINGS[:19], 3, 0))


def test_a_new_class_extends_the_class_names_and_the_one_hot_labels(workspace):
    arrays = {"classes": np.array(["x", "y", "z"]), "one_hot": np.eye(3, dtype=np.uint8)[LABELS], "num_classes": 3}
    exported = export_arrays(workspace, relabel={1: "longer"}, **arrays)
    assert exported["classes"].tolist() == ["x", "y", "z", "longer"]
    assert exported["num_classes"] == 4
    assert exported["labels"][:3].tolist() == [0, 3, 2]
    np.testing.assert_array_equal(exported["one_hot"], np.eye(4, dtype=np.uint8)[exported["labels"]], strict=True)


def test_a_text_label_is_not_truncated(workspace):
    exported = export_arrays(workspace, relabel={1: "longer"}, labels=np.array(["x", "y", "z"])[LABELS])
    assert exported["labels"][:3].tolist() == ["x", "longer", "z"]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.sets(st.integers(0, 29), max_size=25), st.lists(st.integers(0, 29), unique=True, max_size=29))
def test_an_index_array_selects_the_same_examples_after_any_drops(tmp_path_factory, dropped_rows, indices):
    directory = tmp_path_factory.mktemp("arrays")
    np.savez(directory / "in.npz", embeddings=EMBEDDINGS, labels=LABELS, val_indices=np.array(indices, np.int16))
    labels = {row: label for row, label in enumerate(LABELS.tolist()) if row not in dropped_rows}
    plan = ExportPlan(None, DatasetSource(range(30), LABELS.tolist(), None, ""), LABELS.tolist(), labels)
    rewrite_npz(directory / "in.npz", directory / "out.npz", plan, range(30))
    with np.load(directory / "out.npz") as exported:
        expected = EMBEDDINGS[[index for index in indices if index not in dropped_rows]]
        np.testing.assert_array_equal(exported["embeddings"][exported["val_indices"]], expected)


def test_probabilities_get_a_column_for_a_new_class_or_raise_an_error(workspace):
    probabilities, labels = np.array([[0.75, 0.25], [0.25, 0.75]] * 2), np.array(["cat", "dog"] * 2)
    np.savez(workspace.directory / "named.npz", probabilities=probabilities, labels=[0, 1] * 2, classes=["cat", "dog"])
    exported = np.load(workspace.create_study("named.npz", drop=[3], relabel={0: "bird"}).run_export().data)
    assert exported["classes"].tolist() == ["cat", "dog", "bird"]
    assert exported["probabilities"].tolist() == [[0.75, 0.25, 0], [0.25, 0.75, 0], [0.75, 0.25, 0]]
    np.savez(workspace.directory / "text.npz", probabilities=probabilities, labels=labels)
    workspace.create_study("text.npz", relabel={0: "bird"})
    assert "'probabilities'" in get_error_message(lambda: workspace.run_export(workspace.directory / "rejected"))
