"""The `prepare` job: image size, channels, groups, sampling and label noise."""

import numpy as np
import pytest
from helpers.dataset_workspace import generate_noise
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from deepcurl.config.schema import ResizePolicy
from deepcurl.data.grouping import factorize_values, merge_groupings
from deepcurl.data.images import array_file
from deepcurl.data.sampling import add_label_noise, draw_stratified_sample

property_settings = settings(derandomize=True, max_examples=40, deadline=None, database=None)


@pytest.mark.parametrize(("shapes", "size"), [([(5, 50), (30, 7), (20, 20)], 30), ([(170, 200)] * 3, 192)])
def test_default_size_is_the_median_longer_side_up_to_the_maximum(workspace, shapes, size):
    images = [generate_noise(1, shape)[0] for shape in shapes]
    assert workspace.prepare_dataset(
        workspace.write_images(["a/1.png", "a/2.png", "b/1.png"], images), ResizePolicy(largest=192)
    ).images.shape == (3, size, size, 1)


def test_gray_content_has_one_channel_and_no_flip(workspace):
    images = np.stack([np.full((4, 4, 3), level, dtype=np.uint8) for level in (0, 102)])
    summary = workspace.prepare_dataset(workspace.write_npz([0, 1], images)).summary
    assert (summary["channels"], summary["flip"]) == (1, False)
    assert summary["mean"] + summary["std"] == pytest.approx([0.2, 0.2])


def test_late_color_image_gives_earlier_images_three_channels(workspace, monkeypatch):
    monkeypatch.setattr(array_file, "BLOCK_BYTES", 7)
    images = generate_noise(6)
    images[[0, 1, 2, 3, 5]] = images[[0, 1, 2, 3, 5], :, :, :1]
    data = workspace.prepare_dataset(workspace.write_npz([0, 1] * 3, images))
    assert np.array_equal(data.images, images)
    assert data.summary["flip"]
    assert data.summary["std"] == pytest.approx((images / 255).std(axis=(0, 1, 2)))


def test_constant_channel_has_nonzero_std(workspace):
    images = generate_noise(2) * np.array([1, 1, 0], dtype=np.uint8)
    assert workspace.prepare_dataset(workspace.write_npz([0, 1], images)).summary["std"][2] == pytest.approx(1 / 255)


@pytest.mark.parametrize(("group_duplicates", "groups"), [(True, [0, 1, 0, 0, 2]), (False, [0, 1, 0, 2, 3])])
def test_user_groups_are_merged_through_identical_images(workspace, group_duplicates, groups):
    images = generate_noise(5)
    images[3] = images[2]
    data = workspace.prepare_dataset(
        workspace.write_npz([0, 1, 0, 1, 0], images, groups=["p", "", "p", "q", ""]), group_duplicates=group_duplicates
    )
    assert data.groups.tolist() == groups
    assert data.exact_duplicate_index.tolist() == [0, 1, 2, 2, 4]
    assert data.summary["groups"] == len(set(groups))


def test_only_the_sample_is_decoded(workspace):
    root = workspace.write_images([f"{label}/{row}.png" for label in "ab" for row in range(5)])
    sample = workspace.prepare_dataset(root, limit=4).ids.tolist()
    for path in root.glob("*/*.png"):
        if path.relative_to(root).as_posix() not in sample:
            path.write_bytes(b"")
    data = workspace.prepare_dataset(root, limit=4)
    assert (data.ids.tolist(), data.summary["skipped"]) == (sample, 0)
    assert [name[0] for name in sample] == list("aabb")


def test_seed_determines_the_sample(workspace):
    source = workspace.write_npz([0, 1] * 20)
    assert (
        workspace.prepare_dataset(source, limit=8).ids.tolist()
        != workspace.prepare_dataset(source, limit=8, seed=1).ids.tolist()
    )


def test_hash_depends_on_pixels_labels_and_groups(workspace):
    changed_images = generate_noise(4)
    changed_images[3, 3, 3, 2] ^= 1
    overrides = [{}, {"images": changed_images}, {"labels": [0, 1, 1, 1]}, {"group": [1, 1, 2, 3]}]
    hashes = {
        workspace.prepare_dataset(workspace.write_npz(**{"labels": [0, 1, 0, 1], **override})).summary["hash"]
        for override in overrides
    }
    assert len(hashes) == 4


def test_label_noise_preserves_clean_labels_and_class_order(workspace):
    data = workspace.prepare_dataset(workspace.write_npz([7, 3, 5] * 10), label_noise=0.4)
    assert (data.summary["classes"], data.clean_labels.tolist()) == ([7, 3, 5], [0, 1, 2] * 10)
    assert (data.labels != data.clean_labels).sum() == 12


def test_label_noise_is_uniform_over_the_other_classes():
    counts = np.bincount(add_label_noise(np.full(6000, 2), 4, 0.5, seed=0))
    assert counts[2] == 3000
    assert counts[[0, 1, 3]] == pytest.approx(1000, abs=100)  # four standard deviations


def test_progress_increases(workspace):
    fractions = []
    workspace.prepare_dataset(workspace.write_npz([0, 1, 0, 1]), on_progress=fractions.append)
    assert fractions == [0, 0.25, 0.5, 0.75]


@property_settings
@given(st.lists(st.integers(0, 5), min_size=1, max_size=60), st.data())
def test_stratified_sample_keeps_each_class_within_one_of_its_expected_count(values, data):
    labels = np.array(values)
    count = data.draw(st.integers(1, len(labels)))
    rows = draw_stratified_sample(labels, count, seed=0)
    assert len(rows) == count and (np.diff(rows) > 0).all()
    expected_counts = np.bincount(labels, minlength=6) * count / len(labels)
    assert np.abs(np.bincount(labels[rows], minlength=6) - expected_counts).max() < 1


@property_settings
@given(st.lists(st.lists(st.integers(0, 19) | st.none(), min_size=20, max_size=20), min_size=1, max_size=2))
def test_merged_groups_match_scipy_connected_components(targets):
    links = [np.array([row if target is None else target for row, target in enumerate(link)]) for link in targets]
    edges = (np.tile(np.arange(20), len(links)), np.concatenate(links))
    _, expected = connected_components(coo_array((np.ones(len(edges[0])), edges), shape=(20, 20)), directed=False)
    assert merge_groupings(20, links).tolist() == factorize_values(expected).tolist()
