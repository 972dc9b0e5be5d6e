"""The readers of class directories, manifests, Parquet, .npz and IDX."""

import gzip
import os
import struct

import numpy as np
import pytest
from helpers.dataset_workspace import encode_image, generate_noise, read_rows
from helpers.errors import get_error_message

from deepcurl.paths import STATE_DIRECTORY_NAME


def test_every_format_gives_the_same_prepared_dataset(workspace):
    images = generate_noise(12, (6, 9, 3))
    images[5] = images[2]
    labels = ["ant"] * 5 + ["bee"] * 4 + ["cow"] * 3
    names = [f"{label}/{row:02}.png" for row, label in enumerate(labels)]
    lines = [f"photos/{name},{label}" for name, label in zip(names, labels, strict=True)]
    sources = [
        workspace.write_images(names, images),
        workspace.write_file("list.csv", "\n".join(["path,label", *lines])),
        workspace.write_parquet([2] * 5 + [0] * 4 + [1] * 3, images, class_names=["bee", "cow", "ant"]),
        workspace.write_npz([70] * 5 + [3] * 4 + [11] * 3, images),
    ]
    results = set()
    for source in sources:
        dataset = workspace.prepare_dataset(source, limit=10, label_noise=0.3, seed=4)
        arrays = (dataset.images, dataset.labels, dataset.clean_labels, dataset.groups)
        results.add((dataset.summary["hash"], *(array.tobytes() for array in arrays)))
    assert len(results) == 1


def test_every_file_in_a_class_directory_is_read_or_skipped_with_a_reason(workspace):
    expected_ids = ["a/1.png", "a/deep/2.png", "b/1.PNG", "b/no_suffix", "b/scan.1"]
    root = workspace.write_images([*reversed(expected_ids), "a/.hidden.png", ".git/x.png", "out/figures/x.png"])
    for name, content in {"a/notes.txt": "hello", "b/empty.png": "", "c/x.dcm": "DICM", "scores.parquet": ""}.items():
        workspace.write_file(f"photos/{name}", content)
    (root / "empty").mkdir()
    (root / "out" / STATE_DIRECTORY_NAME).mkdir()
    for name, target in {"a/loop": root, "a/gone.png": "nowhere", "d": "unmounted"}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "b/pipe.png")
    dataset = workspace.prepare_dataset(root)
    assert dataset.ids.tolist() == expected_ids
    assert dict(read_rows(workspace.paths.data.skipped)) == {
        "a/.hidden.png": "a hidden file",
        "a/gone.png": "a broken link to nowhere",
        "a/notes.txt": "not an image in a known format",
        "b/empty.png": "an empty file",
        "b/pipe.png": "not a regular file",
        "c/x.dcm": "not an image in a known format",
        "d": "a broken link to unmounted",
    }
    assert "skipped 7 (2 × a broken link, 2 × not an image" in dataset.summary["read"][0]


def test_class_directory_that_holds_a_study_stays_a_class(workspace):
    root = workspace.write_images(["a/1.png", "b/1.png", "b/figures/x.png", "b/correlations.png"])
    workspace.write_file(f"photos/b/{STATE_DIRECTORY_NAME}/run.json", "{}")
    dataset = workspace.prepare_dataset(root)
    assert (dataset.ids.tolist(), dataset.summary["skipped"]) == (["a/1.png", "b/1.png"], 0)


def test_study_in_the_data_directory_adds_no_class(workspace):
    root = workspace.write_images(["a/1.png", "b/1.png", "figures/x.png", "correlations.png"])
    (root / STATE_DIRECTORY_NAME).mkdir()
    summary = workspace.prepare_dataset(root).summary
    assert (summary["classes"], summary["skipped"]) == (["a", "b"], 0)


def test_unusual_file_names_stay_strings(workspace):
    names = ["007/{x}.png", "<script>/it's.png", "=1+1/a b.png", os.fsdecode(b"NA/caf\xe9.png")]
    dataset = workspace.prepare_dataset(workspace.write_images(names, root="photos [1]"))
    assert dataset.summary["classes"] == ["007", "<script>", "=1+1", "NA"]
    assert dataset.ids.tolist() == [*names[:3], "NA/caf\\xe9.png"]


def test_unreadable_and_unclassified_images_are_skipped_with_a_reason(workspace):
    root = workspace.write_images(["a/1.png", "b/1.png", "loose.png"])
    workspace.write_file("photos/a/0.jpg", "not an image")
    workspace.write_file("photos/b/cut.png", encode_image(generate_noise(1, (40, 40))[0])[:200])
    dataset = workspace.prepare_dataset(root)
    skipped = dict(read_rows(workspace.paths.data.skipped))
    assert (len(dataset), dataset.summary["skipped"]) == (2, 3)
    assert "truncated" in skipped.pop("b/cut.png").lower()
    assert skipped == {"a/0.jpg": "not an image in a known format", "loose.png": "not in a class directory"}


@pytest.mark.parametrize(
    ("names", "expected_message"),
    [
        (["a/1.png", "a/2.png"], "only one class, 'a'"),
        (["1.png", "2.png"], "no images in class directories"),
        (["train/a/1.png", "test/a/1.png"], "neither class directories nor a label file"),
    ],
)
def test_directory_without_two_classes_is_rejected_and_writes_nothing(workspace, names, expected_message):
    assert expected_message in get_error_message(workspace.prepare_dataset, workspace.write_images(names))
    assert not list(workspace.paths.data.directory.glob("*"))


def test_error_for_manifest_of_missing_files_names_one(workspace):
    message = get_error_message(
        workspace.prepare_dataset, workspace.write_file("list.csv", "path,label\nx.png,a\ny.png,b")
    )
    assert "no usable images: 2 were skipped, such as 'x.png' (no such file" in message


@pytest.mark.parametrize(
    ("cells", "classes"),
    [(["NA", "None", "007"], ["NA", "None", "007"]), (["7", "007", "1"], ["7", "007", "1"]), ("830", [8, 3, 0])],
)
def test_manifest_labels_are_integers_only_if_lossless(workspace, cells, classes):
    workspace.write_images(["0.png", "1.png", "2.png"])
    text = "path,label\n" + "".join(f"photos\\{row}.png,{label}\n" for row, label in enumerate(cells))
    dataset = workspace.prepare_dataset(workspace.write_file("list.csv", text))
    assert dataset.summary["classes"] == classes
    assert dataset.ids[0] == "photos/0.png"


def test_manifest_with_a_repeated_path_is_rejected(workspace):
    path = workspace.write_file("list.csv", "path,label\nx/1.png,a\n\n./x\\1.png,b")
    assert get_error_message(workspace.prepare_dataset, path).count("line 4: path './x\\\\1.png' is also on line 2")


def test_shards_are_read_in_order_from_a_directory_or_a_glob(workspace):
    images = generate_noise(230)
    labels = [0, 1] * 115
    columns = ("image", "fine_label")
    workspace.write_parquet(labels[200:], images[200:], "hub/data/train-1.parquet", ["no", "yes"], columns)
    workspace.write_parquet(labels[:200], images[:200], "hub/data/train-0.parquet", ["no", "yes"], columns)
    assert np.array_equal(workspace.prepare_dataset(workspace.directory / "hub").images, images)
    workspace.write_parquet([0], name="hub/data/test-0.parquet")
    dataset = workspace.prepare_dataset(workspace.directory / "hub/**/train*.parquet", limit=20)
    assert np.array_equal(dataset.images, images[dataset.ids])
    assert dataset.get_class_names(dataset.labels).tolist() == [["no", "yes"][row % 2] for row in dataset.ids]


def test_unlabeled_parquet_rows_are_skipped_and_others_keep_their_ids(workspace):
    dataset = workspace.prepare_dataset(
        workspace.write_parquet([5, -1, 2, None, 5], columns=("picture", "labels"), group=list("xyzzx"))
    )
    assert (dataset.ids.tolist(), dataset.summary["classes"], dataset.groups.tolist()) == ([0, 2, 4], [5, 2], [0, 1, 0])
    assert read_rows(workspace.paths.data.skipped) == [(1, "no label"), (3, "no label")]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"labels": [0, 1], "columns": ("img", "caption")}, "needs a column called 'label'"),
        ({"labels": [0, 2], "class_names": ["a", "b"]}, "row 1: the label is 2, but the class indices are 0 to 1"),
        ({"labels": [[0], [1, 2]]}, "row 1: [1, 2] are several labels"),
    ],
)
def test_parquet_without_usable_labels_is_rejected(workspace, arguments, expected_message):
    assert expected_message in get_error_message(workspace.prepare_dataset, workspace.write_parquet(**arguments))


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("x.parquet", "as Parquet"),
        ("x.npz", "as an .npz"),
        ("x.pkl", "is not a supported dataset"),
        ("x.csv", "needs a header"),
    ],
)
def test_corrupt_file_raises_one_line_that_names_it(workspace, name, expected_message):
    message = get_error_message(workspace.prepare_dataset, workspace.write_file(name, "invalid"))
    assert name in message and expected_message in message


@pytest.mark.parametrize(
    "convert_images",
    [
        lambda images: images.transpose(0, 3, 1, 2).copy(),
        lambda images: images.astype(np.float32) / 255,
        lambda images: images.astype(np.float64),
        lambda images: images.astype(np.uint16) * 257,
        lambda images: images.astype(np.int64),
        np.asfortranarray,
    ],
)
def test_arrays_of_any_layout_and_scale_give_the_same_pixels(workspace, convert_images):
    images = generate_noise(3, (5, 5, 3))
    images[1] %= 2  # as floats, this image on its own would suggest the range [0, 1]
    assert np.array_equal(
        workspace.prepare_dataset(workspace.write_npz([[0.0], [1.0], [0.0]], convert_images(images))).images, images
    )


def test_compressed_npz_can_be_sampled(workspace):
    images = generate_noise(50, (4, 4))
    np.savez_compressed(workspace.directory / "small.npz", images=images, labels=np.array([b"a", b"b"] * 25))
    dataset = workspace.prepare_dataset(workspace.directory / "small.npz", limit=6)
    assert np.array_equal(dataset.images[..., 0], images[dataset.ids])
    assert sorted(dataset.summary["classes"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("labels", "images", "expected_message"),
    [
        ([0, 1], np.full((2, 4, 4), np.nan), "no pixel is a finite number"),
        ([0, 1], np.zeros((2, 16)), "has shape (2, 16)"),
        ([0, 1, 0], np.zeros((2, 4, 4)), "one value for each of 2 examples"),
        ([0.5, 1], np.zeros((2, 4, 4)), "the label 0.5"),
        (np.zeros(0), np.zeros((0, 4, 4)), "no usable images"),
    ],
)
def test_invalid_npz_arrays_are_rejected(workspace, labels, images, expected_message):
    assert expected_message in get_error_message(workspace.prepare_dataset, workspace.write_npz(labels, images))


def test_object_arrays_are_never_unpickled(workspace):
    marker_path = workspace.directory / "unpickled"

    class UnpicklingDetector:
        def __reduce__(self):
            return os.mkdir, (str(marker_path),)

    objects = np.array([UnpicklingDetector(), UnpicklingDetector()])
    assert "never unpickled" in get_error_message(workspace.prepare_dataset, workspace.write_npz(objects))
    workspace.prepare_dataset(workspace.write_npz([0, 1]))
    np.save(workspace.directory / "votes.npy", objects)
    assert "votes.npy" in get_error_message(workspace.prepare_auxiliary_data, human=workspace.directory / "votes.npy")
    assert not marker_path.exists()


def encode_idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def test_idx_is_read_from_its_images_file_or_its_directory_with_train_first(workspace):
    images = generate_noise(5, (3, 3))
    test_path = workspace.write_file("idx/t10k-images.idx3-ubyte", encode_idx(images[3:]))
    assert "needs its labels beside it" in get_error_message(workspace.prepare_dataset, test_path)
    workspace.write_file("idx/t10k-labels.idx1-ubyte", encode_idx(np.array([4, 9])))
    workspace.write_file("idx/train-images-idx3-ubyte.gz", gzip.compress(encode_idx(images[:3])))
    workspace.write_file("idx/train-images-idx3-ubyte", encode_idx(images[:3]))
    workspace.write_file("idx/train-labels-idx1-ubyte.gz", gzip.compress(encode_idx(np.array([9, 9, 4]))))
    assert np.array_equal(workspace.prepare_dataset(test_path).images[..., 0], images[3:])
    assert np.array_equal(workspace.prepare_dataset(workspace.directory / "idx").images[..., 0], images[:3])
    assert workspace.prepare_dataset(workspace.directory / "idx", split="test").ids.tolist() == [3, 4]
    dataset = workspace.prepare_dataset(workspace.directory / "idx", split="all")
    assert np.array_equal(dataset.images[..., 0], images)
    assert dataset.get_class_names(dataset.labels).tolist() == [9, 9, 4, 4, 9]
    test_path.write_bytes(encode_idx(images[3:])[:-1])
    assert "truncated" in get_error_message(workspace.prepare_dataset, test_path)
    test_path.write_bytes(encode_idx(images))
    assert "has 5 images, but t10k-labels.idx1-ubyte has 2 labels" in get_error_message(
        workspace.prepare_dataset, test_path
    )
