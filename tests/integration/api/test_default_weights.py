"""The default preset with its real pretrained weights."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_sample_images

import deepcurl
from deepcurl.config.presets import ENSEMBLES
from deepcurl.models.hub import download_weights
from deepcurl.pipeline import local_runner
from deepcurl.utils.parquet import read_metadata


def test_default_backbones_separate_two_scenes_and_find_the_mislabeled_patch(tmp_path, monkeypatch):
    try:
        for ensemble in ENSEMBLES["quick"].values():
            download_weights(ensemble["model"].removeprefix("timm/"))
    except deepcurl.DeepCurlError as error:
        pytest.skip(str(error))
    rng = np.random.default_rng(0)
    corners = rng.integers([60, 150], [160, 280], (20, 2))
    patches = [photo[y : y + 200, x : x + 240] for photo in load_sample_images().images for y, x in corners]
    labels = ["flower"] + ["temple"] * 19 + ["flower"] * 20
    scores = deepcurl.score(patches, labels, out=tmp_path, progress=False)
    assert scores.difficulty.idxmax() == 0
    assert (scores.c_score[1:] == 1).all() and (scores.efficientnet_c_score[1:] == 1).all()
    member_directory = tmp_path / "ensembles/dino/member_0"
    blocks = [f"blocks_{number}" for number in (0, 2, 5, 8, 10)]
    assert read_metadata(member_directory / "neighbours.parquet")["layers"] == [
        "input",
        *blocks,
        "embedding",
        "softmax",
    ]
    assert len(pd.read_parquet(tmp_path / "ensembles/efficientnet/features.parquet").embedding[0]) == 1280

    monkeypatch.setenv("DEEPCURL_CACHE_GB", "0")
    monkeypatch.setattr(
        local_runner, "MAX_CONCURRENT_BACKBONES", 1
    )  # running the backbones sequentially must give the same scores
    pd.testing.assert_frame_equal(deepcurl.score(patches, labels, progress=False), scores, check_exact=True)
