"""Which file of a duplicate group stays, and how the groups of trained members outlive the detector."""

import shutil

import pandas as pd
import pytest
from helpers.studies import FROZEN, MLP, PAIR, SmallStudy
from helpers.textured_images import generate_textured_images
from PIL import Image, ImageOps

import deepcurl
from deepcurl.issues import image_duplicates
from deepcurl.study.migrations.split_groups import preserve_split_groups
from deepcurl.utils.files import read_json


@pytest.fixture
def photos(tmp_path):
    """24 images. The first three have a copy whose name sorts first: smaller, more compressed, or rotated and both."""
    images, labels = generate_textured_images()
    for row in range(24):
        (directory := tmp_path / "photos" / str(labels[row])).mkdir(parents=True, exist_ok=True)
        (image := Image.fromarray(images[row])).save(directory / f"original{row}.jpg", quality=95)
        if row < 3:
            copy = (ImageOps.scale(image, 0.85), image, ImageOps.scale(image.rotate(90), 0.9))[row]
            copy.save(directory / f"copy{row}.jpg", quality=(95, 75, 85)[row])
    return tmp_path / "photos"


def test_export_keeps_the_best_file_and_against_takes_one_image(tmp_path, photos):
    ImageOps.flip(Image.open(photos / "0/original9.jpg")).save(tmp_path / "query.PNG")
    settings = {"data": str(photos), "against": str(tmp_path / "query.PNG"), "ensembles": {"e": {**FROZEN, **PAIR}}}
    study = SmallStudy(tmp_path / "out", **settings).run_job("scores").run_job("leaks")
    scores = study.read_table("scores")
    assert scores.id[scores.duplicate_rank == 1].tolist() == ["0/copy0.jpg", "1/copy1.jpg", "2/copy2.jpg"]
    assert study.read_table("leaks")[["test_id", "id"]].values.tolist() == [["query.PNG", "0/original9.jpg"]]

    deepcurl.export(study.paths.directory, tmp_path / "cleaned", keep=1)
    names = {path.stem for path in (tmp_path / "cleaned").glob("*/*.jpg")}
    assert {"original0", "original1", "original2"} <= names and not any(name.startswith("copy") for name in names)


@pytest.mark.parametrize("record", ["stored groups", "scores", "prepared data"])
def test_trained_members_keep_their_groups_when_the_detector_changes(tmp_path, photos, monkeypatch, record):
    settings = {"data": str(photos), "ensembles": {"e": {**MLP, **PAIR, "epochs": 1}}}
    paths = SmallStudy(tmp_path / "out", **settings).run_job("scores").paths
    data_hash = read_json(paths.data.summary)["hash"]
    if record != "stored groups":  # as an earlier release left the study
        shutil.rmtree(paths.get_split_groups("").parent)
        (paths.data.examples if record == "scores" else paths.scores).unlink()
    preserve_split_groups(paths)

    monkeypatch.setattr(image_duplicates, "MIN_SIMILARITY", 2)  # a detector that finds nothing
    shutil.rmtree(paths.prepared)
    SmallStudy(tmp_path / "out", **settings).run_job("prepare")
    assert read_json(paths.data.summary)["hash"] == data_hash
    assert pd.read_parquet(paths.data.examples).group.nunique() == 24

    (photos / "0/original9.jpg").unlink()
    SmallStudy(tmp_path / "out", **settings).run_job("prepare")
    assert pd.read_parquet(paths.data.examples).group.nunique() == 26
