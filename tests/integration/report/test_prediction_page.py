"""The prediction page in Chromium, and reading back the file that it saves."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers.prediction import build_photo_study, write_photo
from helpers.report import ANIMALS, download_text, parse_records, press_keys, reload_page
from helpers.studies import MLP
from helpers.textured_images import generate_textured_images

import deepcurl
from deepcurl.data.sources.loading import open_source
from deepcurl.paths import PredictionPaths

SPECIAL_NAMES = ["-1.png", "=2+3.png", '<img src=x onerror=window.ran=1> "кот".png']


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    """Thirty unlabeled photos, and a copy of one of the study's cats in the directory of dogs."""
    directory, (images, _) = tmp_path_factory.mktemp("batch"), generate_textured_images()
    study = build_photo_study(directory, MLP)
    names = [*SPECIAL_NAMES, *(f"{row}.png" for row in range(27)), "dog/copy.png"]
    for name, pixels in zip(names, [*images[90:], images[3]], strict=True):
        write_photo(directory / "new" / name, pixels)
    table = deepcurl.predict_labels(study.paths.directory, directory / "new", out=directory / "out")
    paths = SimpleNamespace(report=PredictionPaths(directory / "out").page, directory=directory / "out")
    return SimpleNamespace(paths=paths, data=directory / "new", table=table.sort_values("labeling_rank"))


def save_labels(page):
    return {
        row["id"].removeprefix("./"): row["label"]
        for row in parse_records(download_text(page, "#save"))
        if row["label"]
    }


def test_choices_survive_a_reload_and_deepcurl_reads_the_saved_file(batch, open_report, tmp_path):
    page, ids, predicted = open_report(batch.paths), batch.table["id"].tolist(), batch.table["predicted_label"].tolist()
    assert page.locator("#predictions li").count() == 1  # it opens at the flagged label
    assert "Duplicate of cat/3.png" in page.inner_text("#predictions")
    page.click("#predictions [name=accept]")
    page.click("#issue-types [name=all]")
    assert page.locator("#predictions .file-name").all_inner_texts() == ids[:24]
    press_keys(page, "a", "3", "r", "d", "o", "Enter", "a", "u")
    reload_page(page)
    expected = {"dog/copy.png": "cat", ids[0]: predicted[0], ids[1]: "owl", ids[2]: "dog"}
    assert save_labels(page) == expected

    page.click("#issue-types [name=undecided]")
    page.fill("#min-confidence", "0")
    page.click("#accept-confident")
    has_issue = batch.table["outlier_issue"] | batch.table["quality_issue"].notna()
    expected = batch.table[~has_issue].set_index("id")["predicted_label"].to_dict() | expected
    (path := tmp_path / "labels.csv").write_text(download_text(page, "#save"))
    source = open_source(str(batch.data), "data", str(path))
    assert {name: label for name, label in zip(source.ids, source.labels, strict=True) if label} == expected
    assert set(SPECIAL_NAMES) < set(expected) and set(expected.values()) == set(ANIMALS)
    assert page.evaluate("window.ran") is None and str(batch.data.parent) not in batch.paths.report.read_text()


def test_bulk_accept_skips_uncertain_and_labeled_images_and_is_undone_at_once(batch, open_report):
    page = open_report(batch.paths, viewport={"width": 380, "height": 700})
    page.click("#issue-types [name=all]")
    threshold = np.floor(1000 * batch.table["confidence"].median()) / 10
    page.fill("#min-confidence", str(threshold))
    page.click("#accept-confident")
    table = batch.table.query("label.isna() and not outlier_issue and quality_issue.isna()")
    expected = table[100 * table["confidence"] >= threshold].set_index("id")["predicted_label"].to_dict()
    assert save_labels(page) == expected | {"dog/copy.png": "dog"}
    page.click("#undo")
    assert page.inner_text("#decided-count") == "0 of 31 images decided"
    assert page.evaluate("document.documentElement.scrollWidth") == 380
