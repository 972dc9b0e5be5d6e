"""Decisions about image files, when the directory or the manifest changes between runs."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers.studies import MLP, PAIR, SmallStudy
from helpers.synthetic_data import generate_images
from PIL import Image

import deepcurl
from deepcurl.data.decisions.examples import load_example_index
from deepcurl.data.decisions.file_format import write_decision_file
from deepcurl.data.decisions.notices import read_decision_notices
from deepcurl.data.decisions.records import Decision
from deepcurl.paths import StudyPaths

CLASSES = ["ant", "bee", "cat"]


class ImageStudy:
    """30 images named `<class>/<number>.png`, where the class is `CLASSES[number % 3]`."""

    def __init__(self, directory):
        self.directory, self.paths = directory, StudyPaths(directory / "study")
        self.source_path = self.image_directory = directory / "photos"
        for number, pixels in enumerate(generate_images(np.arange(30) % 3, channels=3)):
            path = self.image_directory / CLASSES[number % 3] / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)

    def move_path(self, source, target):
        (self.image_directory / target).parent.mkdir(exist_ok=True)
        (self.image_directory / source).rename(self.image_directory / target)

    def write_decisions(self, *lines, name="decisions.csv", has_fingerprints=False):
        path = self.directory / name
        if has_fingerprints:
            examples = load_example_index(self.paths.data)
            decisions = [
                Decision(examples.get_reference(examples.rows_by_id[example_id]), action, label or None, 1000)
                for example_id, action, label in (line.split(",") for line in lines)
            ]
            write_decision_file(path, decisions)
        else:
            path.write_text("\n".join(["id,action,label", *lines]) + "\n")
        return path

    def score_dataset(self, decisions=None):
        """Return the outcome of each decided example by id: `keep`, `drop` or the new label."""
        settings = {"decisions": str(decisions)} if decisions else {}
        ensembles = {"net": {**MLP, **PAIR, "epochs": 1}}
        SmallStudy(self.directory, data=str(self.source_path), ensembles=ensembles, **settings).run_job("scores")
        scores = pd.read_parquet(self.paths.scores).set_index("id").reindex(columns=["label", "decision"]).dropna()
        return scores["label"].where(scores["decision"] == "relabel", scores["decision"]).to_dict()

    def read_notices(self):
        return " ".join(read_decision_notices(self.paths))


@pytest.fixture
def image_study(tmp_path):
    return ImageStudy(tmp_path)


@pytest.mark.parametrize("has_fingerprints", [False, True])
def test_a_decision_follows_a_renamed_image_and_lapses_when_it_moves_to_a_third_class(image_study, has_fingerprints):
    study = image_study
    study.score_dataset()
    lines = ["ant/0.png,relabel,bee", "ant/3.png,relabel,bee", "ant/6.png,keep,", "ant/9.png,drop,"]
    study.score_dataset(path := study.write_decisions(*lines, has_fingerprints=has_fingerprints))
    study.move_path("ant/0.png", "cat/0.png")
    study.move_path("ant/3.png", "bee/3.png")
    study.move_path("ant/6.png", "cat/6.png")
    study.move_path("ant/9.png", "ant/renamed.png")
    study.move_path("ant/12.png", "ant/9.png")
    assert study.score_dataset(path) == {"bee/3.png": "keep", "ant/renamed.png": "drop"}
    assert "lapsed because the source label changed: 2 (id cat/0.png" in study.read_notices()
    exported = deepcurl.export(study.paths.directory, study.directory / "clean").data
    expected = {path.relative_to(study.image_directory) for path in study.image_directory.rglob("[0-9]*.png")}
    assert {path.relative_to(exported) for path in exported.rglob("*.png")} == expected


def test_renaming_a_class_lapses_its_decisions_and_suspends_the_relabels_to_it(image_study):
    study = image_study
    path = study.write_decisions("ant/0.png,keep,", "bee/1.png,relabel,ant", "cat/2.png,drop,")
    study.score_dataset(path)
    study.move_path("ant", "wasp")
    assert study.score_dataset(path) == {"cat/2.png": "drop"}
    assert "source label changed: 1 (id wasp/0.png)" in study.read_notices()
    assert "class is no longer in the data: 1 (id bee/1.png)" in study.read_notices()


def test_deleting_a_dropped_duplicate_file_does_not_drop_the_other(image_study):
    study = image_study
    shutil.copy(study.image_directory / "ant/0.png", study.image_directory / "ant/copy.png")
    assert study.score_dataset(path := study.write_decisions("ant/copy.png,drop,")) == {"ant/copy.png": "drop"}
    (study.image_directory / "ant/copy.png").unlink()
    assert study.score_dataset(path) == {}
    shutil.copy(study.image_directory / "ant/0.png", study.image_directory / "ant/+.png")  # sorts before `0.png`
    assert study.score_dataset(path) == {"ant/+.png": "drop"}


def test_renaming_one_of_two_exact_duplicates_does_not_pass_its_decision_to_the_other(image_study):
    study = image_study
    shutil.copy(study.image_directory / "ant/0.png", study.image_directory / "ant/copy.png")
    study.score_dataset(path := study.write_decisions("ant/0.png,keep,", "ant/copy.png,drop,"))
    study.move_path("ant/0.png", "ant/original.png")
    assert study.score_dataset() == study.score_dataset(path) == {"ant/original.png": "keep", "ant/copy.png": "drop"}
    assert not study.read_notices()
