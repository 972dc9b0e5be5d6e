"""End-to-end studies of data that names splits, scored from embeddings."""

import numpy as np
import pandas as pd
import pytest
from helpers.dataset_workspace import generate_noise

import deepcurl
from deepcurl.paths import StudyPaths
from deepcurl.utils.files import read_json, write_json

LABELS = np.arange(60) % 2
SPLITS = np.array(["test"] * 20 + ["train"] * 40)
EMBEDDINGS = np.random.default_rng(0).normal(size=(60, 16)) + 3 * LABELS[:, None]
EMBEDDINGS[0] = EMBEDDINGS[40]
OPTIONS = {"members": 5, "epochs": 1, "progress": False}


def test_dataframe_scores_training_rows_and_lists_leaks(tmp_path):
    paths = StudyPaths(tmp_path / "study")
    images = generate_noise(60, (8, 8, 3))
    images[0] = images[40]
    frame = pd.DataFrame({"image": list(images), "label": LABELS, "is_valid": SPLITS == "test"})
    scores = deepcurl.score(frame, embeddings=EMBEDDINGS, out=paths.directory, **OPTIONS)
    assert scores["id"].tolist() == list(range(20, 60))
    assert pd.read_parquet(paths.leaks)[["part", "test_id", "id"]].to_numpy().tolist() == [["valid", "0", 40]]


def test_select_keeps_the_test_rows_that_a_study_holds(tmp_path):
    np.savez(source := tmp_path / "data.npz", embeddings=EMBEDDINGS, labels=LABELS, split=SPLITS)
    paths = StudyPaths(tmp_path / "study")
    deepcurl.score(source, split="all", out=paths.directory, **OPTIONS)
    with pytest.warns(UserWarning, match=r"holds 20 rows of the split 'test' \(0, 1, 2 and 17 more\)"):
        selected = deepcurl.select(paths.directory, 0.25)
    assert (selected[:20], len(selected)) == (list(range(20)), 30)

    # Simulate a legacy study, which has neither the `split` setting nor a record of each row's split.
    write_json(
        paths.preprocessing,
        {key: value for key, value in read_json(paths.preprocessing).items() if key != "selects_split"},
    )
    assert len(deepcurl.score(source, out=paths.directory, **OPTIONS)) == 60
    (paths.data.directory / "splits.parquet").unlink()
    with pytest.warns(UserWarning, match="holds 20 rows of the split 'test'"):
        assert deepcurl.select(paths.directory, 0.25) == selected
