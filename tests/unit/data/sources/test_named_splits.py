"""Splits that a source names: the training split is scored, and the others are searched for leaks."""

import io
import json
import tarfile

import numpy as np
import pandas as pd
import pytest
from helpers.dataset_workspace import encode_image, generate_noise, read_rows
from helpers.errors import get_error_message

from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.data.sources.fingerprints import compute_source_fingerprint
from deepcurl.data.sources.in_memory import build_in_memory_source
from deepcurl.data.sources.named_splits import SplitRequest
from deepcurl.data.sources.split_selection import select_split
from deepcurl.utils.files import read_json, write_json
from deepcurl.utils.parquet import read_arrays

LABELS = ["cat", "dog"] * 3
IS_TEST = [False, False, True, True, False, False]
TRAIN_ROWS, TEST_ROWS = [0, 1, 4, 5], [2, 3]
SPLITS = ["test" if flag else "train" for flag in IS_TEST]
FLAT_PATHS = [f"images/{row}.png" for row in range(6)]
CLASS_PATHS = [f"{label}/{row}.png" for row, label in enumerate(LABELS)]
SPLIT_PATHS = [f"{split}/{path}" for split, path in zip(SPLITS, CLASS_PATHS, strict=True)]


def list_compared_ids(workspace, **auxiliary_files):
    """Return the ids of each comparison set that is searched for leaks."""
    names = workspace.prepare_auxiliary_data(**auxiliary_files)["others"]
    return {
        name: sorted(load_prepared_dataset(workspace.paths.get_comparison_set(index)).ids.tolist())
        for index, name in enumerate(names)
    }


def take_rows(values, rows):
    return sorted(values[row] for row in rows)


def write_manifest(workspace, name="manifest.csv", paths=FLAT_PATHS, **columns):
    root = workspace.write_images(paths)
    pd.DataFrame({"path": paths, "label": LABELS, **columns}).to_csv(root / name, index=False)
    return root / name


@pytest.mark.parametrize(
    "columns",
    [
        {"split": SPLITS},
        {"Subset": ["Training", "training ", "Validation", "validation", "TRAINING", "Training."]},
        {"Usage": ["Training", "Training", "PublicTest", "PublicTest", "Training", "Training"]},
        {"is_valid": IS_TEST},
        {"is_train": [int(not flag) for flag in IS_TEST]},
        {"is_test": ["yes" if flag else None for flag in IS_TEST]},
        {"split": ["test" if flag else None for flag in IS_TEST]},
        {"split_type": ["test_a" if flag else "train" for flag in IS_TEST]},
        {"purpose": SPLITS, "fold": [0, 1, 2] * 2},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_split_column_selects_the_same_rows_in_every_table(workspace, columns):
    manifest = write_manifest(workspace, **columns)
    arrays = {name: np.array([cell if cell is not None else "" for cell in cells]) for name, cells in columns.items()}
    for source, ids in [
        (manifest, FLAT_PATHS),
        (manifest.parent, FLAT_PATHS),
        (workspace.write_parquet(LABELS, **columns), range(6)),
        (workspace.write_npz(LABELS, **arrays), range(6)),
    ]:
        assert workspace.prepare_dataset(source).ids.tolist() == take_rows(ids, TRAIN_ROWS)
        assert list(list_compared_ids(workspace).values()) == [take_rows(ids, TEST_ROWS)]
    frame = build_in_memory_source(pd.read_csv(manifest), None)
    assert select_split(frame, SplitRequest(), "the data").get_labeled_rows().tolist() == TRAIN_ROWS


@pytest.mark.parametrize(
    "columns",
    [{"subset": ["indoor", "outdoor"] * 3}, {"fold": [0, 1, 2] * 2}, {"valid": IS_TEST}, {"split": ["test"] * 6}],
)
def test_column_that_separates_no_splits_keeps_every_row(workspace, columns):
    assert len(workspace.prepare_dataset(write_manifest(workspace, **columns))) == 6


def test_class_named_train_is_not_a_split(workspace):
    root = workspace.write_images(FLAT_PATHS)
    marks = {"train": [1, 0] * 3, "bus": [0, 1] * 3}
    pd.DataFrame({"path": FLAT_PATHS, **marks, "is_valid": IS_TEST}).to_csv(root / "a.csv", index=False)
    pd.DataFrame({"path": FLAT_PATHS, **marks}).to_csv(root / "b.csv", index=False)
    assert workspace.prepare_dataset(root / "a.csv").ids.tolist() == take_rows(FLAT_PATHS, TRAIN_ROWS)
    assert workspace.prepare_dataset(root / "b.csv").labels.tolist() == [0, 1] * 3


def test_split_setting_selects_another_split_or_all(workspace):
    manifest = write_manifest(workspace, split=[name.replace("test", "validation") for name in SPLITS])
    assert (
        workspace.prepare_dataset(manifest)
        .summary["read"][1]
        .endswith("not scored or pruned: 'validation' (2 rows). `--split` selects another, or `all`.")
    )
    assert workspace.prepare_dataset(manifest, split="val").ids.tolist() == take_rows(FLAT_PATHS, TEST_ROWS)
    assert list_compared_ids(workspace) == {"train": take_rows(FLAT_PATHS, TRAIN_ROWS)}
    assert workspace.prepare_dataset(manifest, split="all").ids.tolist() == FLAT_PATHS
    assert list_compared_ids(workspace) == {}
    message = get_error_message(workspace.prepare_dataset, manifest, split="tset")
    assert message == f"{manifest} has no split 'tset': choose from train, validation, all"
    assert "it names no splits" in get_error_message(
        workspace.prepare_dataset, workspace.write_npz(LABELS), split="test"
    )


@pytest.mark.parametrize(
    ("columns", "expected_message"),
    [
        ({"split": [0, 0, 1, 1, 0, 0]}, "--split 0"),
        (
            {"split_a": SPLITS, "split_b": SPLITS[1:] + SPLITS[:1]},
            "column 'split_a' and column 'split_b' name different",
        ),
    ],
)
def test_ambiguous_split_column_is_rejected(workspace, columns, expected_message):
    manifest = write_manifest(workspace, **columns)
    assert expected_message in get_error_message(workspace.prepare_dataset, manifest)
    assert len(workspace.prepare_dataset(manifest, split="all")) == 6


def test_index_arrays_name_splits_and_may_overlap(workspace):
    assert (
        workspace.prepare_dataset(workspace.write_npz(LABELS, train_idx=[5, 4, 1, 0], idx_test=[2, 3, 0])).ids.tolist()
        == TRAIN_ROWS
    )
    assert list_compared_ids(workspace) == {"test": [0, 2, 3]}
    assert workspace.prepare_dataset(workspace.write_npz(LABELS, val_indices=TEST_ROWS)).ids.tolist() == TRAIN_ROWS
    assert "'test_idx' holds 6, which is not a row index" in get_error_message(
        workspace.prepare_dataset, workspace.write_npz(LABELS, test_idx=[6])
    )


def test_npy_votes_have_a_row_for_each_source_row(workspace):
    workspace.prepare_dataset(workspace.write_npz(LABELS, split=SPLITS))
    np.save(workspace.directory / "votes.npy", [[row, 1] for row in range(6)])
    workspace.prepare_auxiliary_data(human=workspace.directory / "votes.npy")
    assert read_arrays(workspace.paths.votes)["votes"][:, 0].tolist() == TRAIN_ROWS


def test_unlabeled_test_rows_are_compared_and_not_listed_as_skipped(workspace):
    labels = [None if flag else label for flag, label in zip(IS_TEST, LABELS, strict=True)]
    assert workspace.prepare_dataset(workspace.write_parquet(labels, split=SPLITS)).summary["skipped"] == 0
    assert list_compared_ids(workspace) == {"test": TEST_ROWS}


def test_same_table_as_test_set_gives_its_test_rows_once(workspace):
    workspace.prepare_dataset(manifest := write_manifest(workspace, split=SPLITS))
    assert list_compared_ids(workspace, test=manifest) == {"test": take_rows(FLAT_PATHS, TEST_ROWS)}
    assert load_prepared_dataset(workspace.paths.test).ids.tolist() == take_rows(FLAT_PATHS, TEST_ROWS)


def test_path_in_two_splits_is_scored_and_compared(workspace):
    manifest = write_manifest(workspace, split=SPLITS)
    manifest.write_text(manifest.read_text().replace("split\n", "split\nimages/0.png,cat,test\n"))
    assert workspace.prepare_dataset(manifest).ids.tolist() == take_rows(FLAT_PATHS, TRAIN_ROWS)
    assert list_compared_ids(workspace) == {"test": ["images/0.png (test)", "images/2.png", "images/3.png"]}


def format_list(paths, rows, template="{path} {number}", header=""):
    return header + "\n".join(template.format(path=paths[row], number=row % 2, label=LABELS[row]) for row in rows)


def format_lists(paths, pattern="{}.txt", **options):
    return {
        pattern.format(split): format_list(paths, rows, **options)
        for split, rows in (("train", TRAIN_ROWS), ("test", TEST_ROWS))
    }


CSV = {"template": "{path},{label}", "header": "path,label\n"}
NESTED_PATHS = [f"{LABELS[row]}/{SPLITS[row]}/{row}.png" for row in range(6)]
FLAT_SPLIT_PATHS = [f"{SPLITS[row]}/{row}.png" for row in range(6)]
SPLIT_TABLE = "path,split\n" + "\n".join(map(",".join, zip(CLASS_PATHS, SPLITS, strict=True)))
LAYOUTS = {
    "split directories": (SPLIT_PATHS, {}),
    "split directories with lists": (SPLIT_PATHS, format_lists(SPLIT_PATHS)),
    "splits within classes": (NESTED_PATHS, {}),
    "labeled lists": (FLAT_PATHS, format_lists(FLAT_PATHS)),
    "lists in a subdirectory": (FLAT_PATHS, format_lists(FLAT_PATHS, "meta/{}_list.txt")),
    "CSV files": (FLAT_PATHS, format_lists(FLAT_PATHS, "{}.csv", **CSV)),
    "CSV files and split directories": (
        FLAT_SPLIT_PATHS,
        format_lists([f"{row}" for row in range(6)], "{}.csv", **CSV),
    ),
    "classes and labeled lists": (CLASS_PATHS, format_lists(CLASS_PATHS)),
    "classes and CSV files": (CLASS_PATHS, format_lists(CLASS_PATHS, "{}.csv", **CSV)),
    "classes and lists of names": (
        [f"images/{path}" for path in CLASS_PATHS],
        format_lists([path.removesuffix(".png") for path in CLASS_PATHS], "meta/{}.txt", template="{path}"),
    ),
    "classes and a table of splits": (CLASS_PATHS, {"splits.csv": SPLIT_TABLE}),
    "classes and JSON lists": (
        CLASS_PATHS,
        {
            "splits.json": json.dumps(
                {"train": take_rows(CLASS_PATHS, TRAIN_ROWS), "test": take_rows(CLASS_PATHS, TEST_ROWS)}
            )
        },
    ),
    "labels and lists of names": (
        FLAT_PATHS,
        format_lists(FLAT_PATHS, template="{path}") | {"labels.csv": format_list(FLAT_PATHS, range(6), **CSV)},
    ),
    "train and trainval": (
        FLAT_PATHS,
        format_lists(FLAT_PATHS) | {"trainval.txt": format_list(FLAT_PATHS, range(6))},
    ),
    "one CSV file for split directories": (
        FLAT_SPLIT_PATHS,
        {"labels.csv": format_list(FLAT_SPLIT_PATHS, range(6), **CSV)},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_directory_layout_gives_each_split(workspace, layout):
    paths, files = LAYOUTS[layout]
    root = workspace.write_images(paths)
    for name, text in files.items():
        workspace.write_file(f"photos/{name}", text)
    for split, scored_rows, compared_rows in (
        (None, TRAIN_ROWS, [TEST_ROWS]),
        ("test", TEST_ROWS, [TRAIN_ROWS]),
        ("all", range(6), []),
    ):
        dataset = workspace.prepare_dataset(root, split=split)
        assert (sorted(dataset.ids.tolist()), dataset.class_count, dataset.summary["skipped"]) == (
            take_rows(paths, scored_rows),
            2,
            0,
        )
        assert list(list_compared_ids(workspace).values()) == [take_rows(paths, rows) for rows in compared_rows]


def test_directories_in_a_manifests_paths_name_splits(workspace):
    assert workspace.prepare_dataset(write_manifest(workspace, paths=SPLIT_PATHS)).ids.tolist() == [
        SPLIT_PATHS[row] for row in TRAIN_ROWS
    ]
    assert list_compared_ids(workspace) == {"test": take_rows(SPLIT_PATHS, TEST_ROWS)}


def test_numbered_lists_need_a_choice_and_pair_by_number(workspace):
    root = workspace.write_images(CLASS_PATHS)
    for name, rows in {"train1": TRAIN_ROWS, "test1": TEST_ROWS, "train2": range(4), "test2": [4, 5]}.items():
        workspace.write_file(f"photos/lists/{name}.txt", format_list(CLASS_PATHS, rows, "{path}"))
    assert "--split train2" in get_error_message(workspace.prepare_dataset, root)
    assert sorted(workspace.prepare_dataset(root, split="train2").ids) == take_rows(CLASS_PATHS, range(4))
    assert list(list_compared_ids(workspace)) == ["test2"]


@pytest.mark.parametrize("labels_from", ["folders", "{root}/train.txt"])
def test_lists_name_splits_under_labels_from(workspace, labels_from):
    root = workspace.write_images(CLASS_PATHS)
    for name, text in format_lists(CLASS_PATHS).items():
        workspace.write_file(f"photos/{name}", text)
    dataset = workspace.prepare_dataset(root, labels_from=labels_from.format(root=root))
    assert sorted(dataset.ids) == take_rows(CLASS_PATHS, TRAIN_ROWS)
    assert list_compared_ids(workspace) == {"test": take_rows(CLASS_PATHS, TEST_ROWS)}


def test_fingerprint_covers_split_lists(workspace):
    root = workspace.write_images(CLASS_PATHS)
    workspace.write_file("photos/test.txt", CLASS_PATHS[0])
    before = compute_source_fingerprint(str(root))
    workspace.write_file("photos/test.txt", "\n".join(CLASS_PATHS[:2]))
    assert compute_source_fingerprint(str(root)) != before


def test_shard_pattern_keeps_row_numbers_across_splits(workspace):
    workspace.write_parquet(LABELS[:2], generate_noise(2, seed=1), "hub/test-0.parquet")
    workspace.write_parquet(LABELS, name="hub/train-0.parquet")
    assert workspace.prepare_dataset(workspace.directory / "hub/*.parquet").ids.tolist() == list(range(2, 8))
    assert list_compared_ids(workspace) == {"test": [0, 1]}


def test_dict_of_splits_numbers_the_selected_split_from_zero():
    pairs = list(zip(generate_noise(6), LABELS, strict=True))
    for name, count in ((None, 4), ("test", 2)):
        request = SplitRequest(name=name)
        source = select_split(
            build_in_memory_source({"test": pairs[:2], "train": pairs[2:]}, None, None, request), request, ""
        )
        assert source.get_labeled_rows().tolist() == list(range(count))


def test_hugging_face_datasets_name_splits_by_column_or_key():
    datasets = pytest.importorskip("datasets")
    cells = {"image": [encode_image(image) for image in generate_noise(6)], "label": LABELS, "split": SPLITS}
    dataset = datasets.Dataset.from_dict(cells).cast_column("image", datasets.Image()).class_encode_column("split")
    assert (
        select_split(build_in_memory_source(dataset, None), SplitRequest(), "").get_labeled_rows().tolist()
        == TRAIN_ROWS
    )
    splits = datasets.DatasetDict(test=dataset.select(TEST_ROWS), train=dataset.select(TRAIN_ROWS))
    source = select_split(build_in_memory_source(splits, None), SplitRequest(), "")
    assert list(source.load_images(source.get_labeled_rows())) == [cells["image"][row] for row in TRAIN_ROWS]


def test_legacy_study_keeps_its_rows_until_a_split_is_named(workspace):
    expected = workspace.prepare_dataset(manifest := write_manifest(workspace, split=SPLITS), split="all").summary[
        "hash"
    ]
    record = read_json(workspace.paths.preprocessing)
    del record["selects_split"]
    write_json(workspace.paths.preprocessing, record)
    assert [workspace.prepare_dataset(manifest).summary["hash"] for _ in range(2)] == [expected] * 2
    assert [len(workspace.prepare_dataset(manifest, split=split)) for split in ("train", None)] == [4, 4]


def write_shard(workspace, name, members):
    with tarfile.open(path := workspace.write_file(name, b""), "w:gz" if name.endswith("gz") else "w") as archive:
        for member_name, content in members.items():
            member = tarfile.TarInfo(member_name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def build_members(rows, extension="cls", encode=lambda row: f"{row % 2}\n"):
    images, members = generate_noise(6), {}
    for row in rows:
        members[f"set.v1/{row}.mask.png"] = encode_image(images[row] * 0)
        members[f"set.v1/{row}.PNG"] = encode_image(images[row])
        members[f"set.v1/{row}.{extension}"] = encode(row).encode()
    return members


@pytest.mark.parametrize("source", ["wds", "wds/*.tar*", "wds/train-{00..01}.tar*"])
def test_webdataset_shards_give_images_labels_and_splits(workspace, source):
    for name, rows in {"train-00.tar": [0, 1], "train-01.tar.gz": [4, 5], "test-00.tar": TEST_ROWS}.items():
        write_shard(workspace, f"wds/{name}", build_members(rows))
    dataset = workspace.prepare_dataset(workspace.directory / source)
    assert (dataset.ids.tolist(), dataset.summary["classes"]) == ([f"set.v1/{row}" for row in TRAIN_ROWS], [0, 1])
    assert np.array_equal(dataset.images, generate_noise(6)[TRAIN_ROWS])
    assert list_compared_ids(workspace) == ({} if "{" in source else {"test": ["set.v1/2", "set.v1/3"]})


def test_webdataset_json_gives_labels_and_splits(workspace):
    members = build_members(range(6), "json", lambda row: json.dumps({"label": LABELS[row], "split": SPLITS[row]}))
    dataset = workspace.prepare_dataset(write_shard(workspace, "data.tar", members))
    assert (len(dataset), dataset.summary["classes"]) == (4, ["cat", "dog"])


def test_webdataset_reads_hard_links_and_lists_samples_without_an_image(workspace):
    path = write_shard(workspace, "data.tar", build_members([0, 1]) | {"copy.cls": b"1", "lost.cls": b"0"})
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo("copy.png")
        link.type, link.linkname = tarfile.LNKTYPE, "set.v1/1.PNG"
        archive.addfile(link)
    assert workspace.prepare_dataset(path).exact_duplicate_index.tolist() == [0, 1, 1]
    assert read_rows(workspace.paths.data.skipped) == [("data.tar/lost", "a sample without an image")]


def test_unusable_webdataset_shard_is_named(workspace):
    captions = write_shard(workspace, "captions.tar", build_members(range(6), "txt", "photo {}".format))
    assert f"{captions} has no labels" in get_error_message(workspace.prepare_dataset, captions)
    content = write_shard(workspace, "data.tar", build_members(range(6))).read_bytes()
    for size in (6 * 1024, 6 * 1024 + 100):
        assert "cut.tar as a tar archive" in get_error_message(
            workspace.prepare_dataset, workspace.write_file("cut.tar", content[:size])
        )
    write_shard(workspace, "shard-0.tar", {})
    assert "shard-1.tar: no such file" in get_error_message(
        workspace.prepare_dataset, workspace.directory / "shard-{0..1}.tar"
    )


@pytest.mark.parametrize(
    ("training_name", "sibling_name", "unrelated_name"),
    [
        ("train.txt", "test.txt", "test_predictions.txt"),
        ("Train_1.csv", "Validation_1.csv", "Test_2.csv"),
        ("trainval.txt", "test.txt", "val.txt"),
    ],
)
def test_training_label_file_is_compared_with_its_sibling_splits(
    workspace, training_name, sibling_name, unrelated_name
):
    root = workspace.write_images(FLAT_PATHS)
    for name, rows in {training_name: TRAIN_ROWS, sibling_name: TEST_ROWS, unrelated_name: TRAIN_ROWS}.items():
        (root / name).write_text("".join(f"{FLAT_PATHS[row]},{LABELS[row]}\n" for row in rows))
    assert workspace.prepare_dataset(root / training_name).ids.tolist() == take_rows(FLAT_PATHS, TRAIN_ROWS)
    assert list_compared_ids(workspace) == {sibling_name.partition(".")[0]: take_rows(FLAT_PATHS, TEST_ROWS)}
    assert list(list_compared_ids(workspace, test=root / sibling_name)) == ["test"]


def test_split_column_with_any_name_may_name_further_splits(workspace):
    manifest = write_manifest(workspace, role=["train", "train", "test", "gallery", "train", "train"])
    assert workspace.prepare_dataset(manifest).ids.tolist() == take_rows(FLAT_PATHS, TRAIN_ROWS)
    assert list(list_compared_ids(workspace)) == ["test", "gallery"]


@pytest.mark.parametrize(
    ("name_template", "line_template"),
    [("{}list01.txt", "{path}\n"), ("{}.list", "{path} {label}\n"), ("{}.lst", "{row}\t{label}.000000\t{path}\n")],
)
def test_list_files_with_other_standard_names_split_class_directories(workspace, name_template, line_template):
    root = workspace.write_images(CLASS_PATHS)
    for split, rows in {"train": TRAIN_ROWS, "test": TEST_ROWS}.items():
        lines = [line_template.format(row=row, label=row % 2, path=CLASS_PATHS[row]) for row in rows]
        (root / name_template.format(split)).write_text("".join(lines))
    assert sorted(workspace.prepare_dataset(root).ids.tolist()) == take_rows(CLASS_PATHS, TRAIN_ROWS)
    assert list(list_compared_ids(workspace).values()) == [take_rows(CLASS_PATHS, TEST_ROWS)]
