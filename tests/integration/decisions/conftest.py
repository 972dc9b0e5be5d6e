"""A small study of arrays whose source and decisions files a test can edit."""

import os

import numpy as np
import pandas as pd
import pytest
from helpers.studies import SmallStudy

from deepcurl.data.decisions.notices import read_decision_notices
from deepcurl.paths import StudyPaths

CLASSES = np.array(["ant", "bee", "cat"])


class ArrayStudy:
    """An `.npz` source of 60 rows that a test edits between runs. `uid` identifies an example independently of its row.

    Files get explicit modification times, so that no test depends on the resolution of the file system's clock.
    """

    def __init__(self, directory, model):
        self.directory, self.model, self.paths = directory, model, StudyPaths(directory / "study")
        rng, class_indices = np.random.default_rng(0), np.arange(60) % 3
        values = 3 * np.eye(3)[class_indices] + rng.normal(size=(60, 3))
        if model == "probabilities":
            values = np.exp(values) / np.exp(values).sum(1, keepdims=True)
        self.arrays = {model: values, "labels": CLASSES[class_indices], "uid": np.arange(60)}
        self.source_path, self.last_time = directory / "data.npz", 0
        self.save_source()

    def advance_clock(self, path):
        latest = max(self.last_time, self.paths.scores.stat().st_mtime_ns if self.paths.scores.exists() else 0)
        self.last_time = max(latest + 1_000_000, path.stat().st_mtime_ns)
        os.utime(path, ns=(self.last_time, self.last_time))
        return path

    def save_source(self):
        np.savez(self.source_path, **self.arrays)
        self.advance_clock(self.source_path)

    def select_rows(self, rows):
        self.arrays = {name: values[rows] for name, values in self.arrays.items()}
        self.save_source()

    def delete_row(self, row):
        self.select_rows(np.delete(np.arange(len(self.arrays["uid"])), row))

    def set_label(self, row, label):
        self.arrays["labels"][row] = label
        self.save_source()

    def copy_content(self, source_row, target_row):
        self.arrays[self.model][target_row] = self.arrays[self.model][source_row]
        self.save_source()

    def write_decisions(self, *lines, name="decisions.csv", header="id,action,label"):
        (path := self.directory / name).write_text("\n".join([header, *lines]) + "\n")
        return self.advance_clock(path)

    def run_job(self, step, decisions=None, **settings):
        settings |= {"decisions": str(decisions)} if decisions else {}
        ensemble = {"model": self.model}
        if self.model == "embeddings":
            ensemble |= {"members": 2, "holdout": 0.5, "epochs": 2, "k": 5}
        study = SmallStudy(self.directory, data=str(self.source_path), ensembles={"model": ensemble}, **settings)
        return study.run_job(step)

    def score_dataset(self, decisions=None, **settings):
        """Return the outcome of each decided example by `uid`: `keep`, `drop` or the new label."""
        self.run_job("scores", decisions, **settings)
        scores = self.read_scores().reindex(columns=["label", "decision"]).dropna()
        return scores["label"].where(scores["decision"] == "relabel", scores["decision"]).to_dict()

    def read_scores(self):
        return pd.read_parquet(self.paths.scores).set_index(self.arrays["uid"])

    def read_notices(self):
        return " ".join(read_decision_notices(self.paths))


@pytest.fixture
def study(tmp_path):
    """A scored study of probabilities, which needs no training."""
    study = ArrayStudy(tmp_path, "probabilities")
    study.score_dataset()
    return study


@pytest.fixture
def embedding_study(tmp_path):
    return ArrayStudy(tmp_path, "embeddings")
