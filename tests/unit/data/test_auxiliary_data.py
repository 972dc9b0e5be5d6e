"""The test set, human votes and extra scores that are attached to a prepared dataset."""

import numpy as np
import pytest
from helpers.dataset_workspace import generate_noise, read_rows
from helpers.errors import get_error_message

from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.utils.parquet import read_arrays, read_metadata


def write_vote_counts(workspace, counts):
    np.save(workspace.directory / "votes.npy", counts)
    return workspace.directory / "votes.npy"


def test_test_set_takes_size_channels_and_classes_of_the_data(workspace):
    workspace.prepare_dataset(workspace.write_npz([7, 3], generate_noise(2, (4, 4))))
    red = np.full((8, 8, 3), (255, 0, 0), dtype=np.uint8)
    assert workspace.prepare_auxiliary_data(test=workspace.write_images(["3/x.png", "7/x.png"], [red, red * 0]))["test"]
    test = load_prepared_dataset(workspace.paths.test)
    assert (test.images.shape, test.labels.tolist(), test.summary["classes"]) == ((2, 4, 4, 1), [1, 0], [7, 3])
    assert test.images[0, 0, 0, 0] == 76  # 0.299 × 255


def test_test_set_drops_shared_images_and_lists_unreadable_ones(workspace):
    images = generate_noise(4)
    workspace.prepare_dataset(workspace.write_parquet(["a", "b", None], images[:3]))
    workspace.write_file("photos/b/bad.png", "")
    workspace.prepare_auxiliary_data(test=workspace.write_images(["a/new.png", "b/old.png"], images[[3, 0]]))
    test = load_prepared_dataset(workspace.paths.test)
    assert (test.ids.tolist(), test.summary["shared"], test.summary["skipped"]) == (["a/new.png"], 1, 1)
    expected = [("data", "2", "no label"), ("test", "b/bad.png", "an empty file")]
    assert read_rows(workspace.paths.skipped) == expected


def test_data_is_rejected_as_its_own_test_set(workspace):
    workspace.prepare_dataset(workspace.write_npz([0, 1]))
    assert "2 of them also occur in the training data" in get_error_message(
        workspace.prepare_auxiliary_data, test=workspace.settings.data
    )


def test_unknown_test_class_is_rejected_but_one_removed_by_limit_is_dropped(workspace):
    assert workspace.prepare_dataset(workspace.write_npz([0] * 10 + [1] * 10 + [2]), limit=4).summary["classes"] == [
        0,
        1,
    ]
    images = generate_noise(3, seed=1)
    assert "lacks, such as '9'" in get_error_message(
        workspace.prepare_auxiliary_data, test=workspace.write_npz([0, 9, 1], images, "test.npz")
    )
    workspace.prepare_auxiliary_data(test=workspace.write_npz([0, 2, 1], images, "test.npz"))
    assert load_prepared_dataset(workspace.paths.test).ids.tolist() == [0, 2]


def test_vote_counts_follow_prepared_rows_and_classes(workspace):
    workspace.prepare_dataset(workspace.write_parquet([2, -1, 0], class_names=["ant", "bee", "cow"]))
    assert workspace.prepare_auxiliary_data(human=write_vote_counts(workspace, [[1, 2, 3], [4, 5, 6], [7, 8, 9]]))[
        "votes"
    ]
    assert read_rows(workspace.paths.votes) == [([3, 1, 2], None), ([9, 7, 8], None)]
    assert read_metadata(workspace.paths.votes)["classes"] == ["cow", "ant", "bee"]
    assert read_arrays(workspace.paths.votes)["votes"].dtype == np.int32


@pytest.mark.parametrize(
    ("counts", "expected_message"),
    [
        ([[1, 0]] * 3, "has shape (3, 2), but the data has 2 rows and 2 classes"),
        ([[1, 0], [-1, 2]], "row 1: -1 is a negative count"),
        ([[1, 0], [0.25, 0.75]], "row 1: 0.25 is not an integer vote count: pass counts, not fractions"),
        ([[np.nan, 0], [1, 1]], "row 0: nan is not an integer vote count"),
        ([[0, 0], [0, 0]], "no vote for any"),
    ],
)
def test_invalid_vote_counts_are_rejected(workspace, counts, expected_message):
    workspace.prepare_dataset(workspace.write_npz([0, 1]))
    assert expected_message in get_error_message(
        workspace.prepare_auxiliary_data, human=write_vote_counts(workspace, counts)
    )


def test_directory_source_matches_votes_by_id_and_class_name(workspace):
    workspace.prepare_dataset(workspace.write_images(["a/1.png", "a/2.png", "b/e\u0301.png"]))
    assert "no row order" in get_error_message(
        workspace.prepare_auxiliary_data, human=write_vote_counts(workspace, np.ones((3, 2)))
    )
    text = "ID;Vote;Reaction time\na\\1.png;a;100,5\na/1.png;b;199,5\nb/\u00e9.png;b;\na/1.png;a;-7\n"
    workspace.prepare_auxiliary_data(human=workspace.write_file("votes.csv", text))
    assert read_rows(workspace.paths.votes) == [([2, 1], 150), ([0, 0], None), ([0, 1], None)]


@pytest.mark.parametrize("id_column", ["cifar10_test_test_idx", "cifar10_test_set_idx"])
@pytest.mark.parametrize("class_names", [["airplane", "automobile"], None])
def test_raw_cifar10h_file_is_read_without_attention_checks(workspace, id_column, class_names):
    workspace.prepare_dataset(workspace.write_parquet([0, 1], class_names=class_names))
    header = "annotator_id,is_attn_check,true_category,chosen_category,true_label,chosen_label"
    text = f"""{header},{id_column},reaction_time
        0,0,airplane,automobile,0,1,0,1000
        0,1,airplane,airplane,0,0,-99999,5
        1,0,airplane,airplane,0,0,0,3000
        1,0,automobile,automobile,1,1,1,-20"""
    workspace.prepare_auxiliary_data(human=workspace.write_file("raw.csv", text))
    assert read_rows(workspace.paths.votes) == [([1, 1], 2000), ([0, 1], None)]


def test_extra_scores_follow_prepared_rows(workspace):
    workspace.prepare_dataset(workspace.write_parquet([0, -1, 1, 0]))
    path = workspace.write_file("mine.csv", "Id,Blur,size,Remarks\n3.0,0.5,\n1,9,9,seen\n0,-1,20\n")
    assert workspace.prepare_auxiliary_data(extra_scores=path)["extra"] == ["Blur", "size"]
    assert read_rows(workspace.paths.extra) == [(-1, 20), (None, None), (0.5, None)]


@pytest.mark.parametrize(
    ("key", "text", "expected_message"),
    [
        ("human", "id,label\n0,a\n2,a", "line 3: the data has no id '2'"),
        ("human", "id,label\n0,c", "line 2: the data has no label 'c'; it has 'a', 'b'"),
        ("extra_scores", "id,x\n1.000,1", "line 2: the data has no id '1.000'"),
        ("extra_scores", "id,x\n1,1\n01,2", "line 3: id '01' is also on line 2"),
        ("extra_scores", "id,x\n0,hard\n1,2", "'hard' in column 'x' is not a finite number"),
        ("extra_scores", "id,Unnamed: 1\n0,1", "no column of scores"),
    ],
)
def test_table_that_does_not_match_the_data_is_rejected(workspace, key, text, expected_message):
    workspace.prepare_dataset(workspace.write_npz(["a", "b"]))
    assert expected_message in get_error_message(
        workspace.prepare_auxiliary_data, **{key: workspace.write_file("x.csv", text)}
    )


@pytest.mark.parametrize(("key", "name"), [("human", "x.npy"), ("human", "x.csv"), ("test", "x")])
def test_missing_file_is_named_in_the_error(workspace, key, name):
    workspace.prepare_dataset(workspace.write_npz([0, 1]))
    message = get_error_message(workspace.prepare_auxiliary_data, **{key: workspace.directory / name})
    assert str(workspace.directory / name) in message and "no such file" in message.lower()


def test_stale_auxiliary_files_are_removed(workspace):
    workspace.prepare_dataset(workspace.write_npz([0, 1]))
    auxiliary_files = [workspace.paths.votes, workspace.paths.extra, *workspace.paths.test.files]
    test = workspace.write_npz([0], generate_noise(1, seed=1), "test.npz")
    workspace.prepare_auxiliary_data(
        test=test,
        human=write_vote_counts(workspace, np.eye(2)),
        extra_scores=workspace.write_file("x.csv", "id,x\n0,1"),
    )
    assert all(path.exists() for path in auxiliary_files)
    assert workspace.prepare_auxiliary_data(needs_test=True) == {
        "test": False,
        "votes": False,
        "extra": [],
        "classes": [0, 1],
        "others": [],
    }
    assert not any(path.exists() for path in auxiliary_files)
    assert read_rows(workspace.paths.skipped) == []


@pytest.mark.parametrize(
    "text",
    [
        "id,vote,count\n0,a,9\n0,b,1\n1,b,2",
        "ID;Label;Votes\n0;a;4\n0;b;1\n0;a;5\n1;a;0\n1;b;2,0",
        "id,label,answer\n" + "0,a,a\n" * 9 + "0,a,b\n1,b,b\n1,b,b",
    ],
)
def test_votes_are_read_from_count_column_or_beside_label_column(workspace, text):
    workspace.prepare_dataset(workspace.write_npz(["a", "b"]))
    workspace.prepare_auxiliary_data(human=workspace.write_file("votes.csv", text))
    assert [row[0] for row in read_rows(workspace.paths.votes)] == [[9, 1], [0, 2]]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("id,label,picked\n0,a,b\n1,b,b", "could be in 'picked' or 'label'"),
        ("id,vote,count\n0,a,1\n0,b,0.5", "line 3: '0.5' in column 'count' is not a non-negative integer"),
    ],
)
def test_ambiguous_or_fractional_votes_are_rejected(workspace, text, expected_message):
    workspace.prepare_dataset(workspace.write_npz(["a", "b"]))
    assert expected_message in get_error_message(
        workspace.prepare_auxiliary_data, human=workspace.write_file("votes.csv", text)
    )


def test_file_added_after_preparation_does_not_shift_votes(workspace):
    workspace.prepare_dataset(workspace.write_images(["a/2.png", "b/1.png"]))
    workspace.write_images(["a/1.png"])
    workspace.prepare_auxiliary_data(human=workspace.write_file("votes.csv", "id,vote\na/2.png,b"))
    assert [row[0] for row in read_rows(workspace.paths.votes)] == [[0, 1], [0, 0]]


def test_test_set_drops_groups_of_the_data(workspace):
    workspace.prepare_dataset(workspace.write_npz([0, 1], groups=[7, 8]))
    workspace.prepare_auxiliary_data(
        test=workspace.write_parquet([0, 1, 0], generate_noise(3, seed=1), group=["8", "9", None])
    )
    test = load_prepared_dataset(workspace.paths.test)
    assert (test.ids.tolist(), test.summary["shared"]) == ([1, 2], 1)


def test_test_set_takes_value_range_of_the_data(workspace):
    workspace.prepare_dataset(workspace.write_npz([0, 1], np.array([0, 4095], np.uint16).repeat(4).reshape(2, 2, 2)))
    workspace.prepare_auxiliary_data(test=workspace.write_npz([0], np.full((1, 2, 2), 819, np.uint16), "test.npz"))
    assert load_prepared_dataset(workspace.paths.test).images.max() == 51
