"""Synthetic photos, injected issues and Playwright helpers for the tests of the report."""

import csv
import io

import numpy as np
import pandas as pd
from helpers.synthetic_data import generate_images
from PIL import Image

from deepcurl.report.page import render_page
from deepcurl.report.study import Study
from deepcurl.study.embedding_space import load_study_embeddings
from deepcurl.utils.parquet import read_metadata, write_table

ANIMALS = ["cat", "dog", "owl"]
SPECIAL_CLASS_NAMES = ["</script><script>window.ran=1</script>", "=SUM(1,2) $\\frac{$", '猫 "{{ 7 * 7 }}" it\'s']
EXTRA_SCORE_NAME = "=<b>mine</b> $x^$"
ERROR_PROBABILITIES = {5: 0.99, 25: 0.9, 45: 0.8, 6: 0.71, 7: 0.3, 8: 0.2, 40: 0.1}
QUEUE = [5, 25, 45, 6, 40, 1, 30, 31, 32, 11, 7, 8]
"""Four flags, a conflicting pair, a leak, an outlier, a low-quality image, a near-duplicate, and two candidates."""
CURRENT_ID = "#queue-card figure:first-child figcaption code"


def get_photo_id(row):
    return f"{ANIMALS[row // 20]}/{row:02} #?%é.png"


def write_photos(directory):
    """Write 20 photos of 160 × 120 pixels for each class."""
    for row, pixels in enumerate(generate_images(np.arange(60) // 20, channels=3)):
        (directory / get_photo_id(row)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((160, 120)).save(directory / get_photo_id(row))


def update_table(path, metadata=None, **columns):
    """Overwrite `columns` and entries of `metadata` in the Parquet file `path`."""
    write_table(path, pd.read_parquet(path).assign(**columns), read_metadata(path) | (metadata or {}))


def build_column(values, dtype=object):
    """Return a column of 60 rows that is null except at the keys of `values`."""
    return pd.Series(values, dtype=dtype).reindex(range(60))


def inject_issues(paths):
    """Overwrite the photos' results with at least one issue of each type, independently of the models."""
    rows = np.arange(60)
    update_table(
        paths.scores,
        {"wrong_labels": {"estimate": 4.0, "low": 2, "high": 7}, "too_small": []},
        label_error_probability=build_column(ERROR_PROBABILITIES, float).fillna(0),
        label_issue=np.isin(rows, QUEUE[:4]),
        suggested_label=build_column({5: "dog", 25: "owl", 45: "cat", 6: "owl"}),
        duplicate_group=build_column({1: 0, 40: 0, 10: 1, 11: 1}, "Int64"),
        conflict_issue=np.isin(rows, [1, 40]),
        outlier_issue=rows == 31,
        quality_issue=build_column({32: "dark"}),
    )
    probabilities = np.eye(3, dtype=np.float32)[rows // 20] * 0.7 + 0.1
    probabilities[QUEUE[:4]] = probabilities[[20, 40, 0, 40]]
    write_table(paths.probabilities, {"probabilities": probabilities}, read_metadata(paths.probabilities))
    leak = {"part": ["test"], "test_id": ["<b>7.png"], "id": [get_photo_id(30)], "kind": ["near"], "similarity": [0.9]}
    write_table(paths.leaks, leak, {"parts": {"test": 9}})
    np.save(paths.leak_images, np.full_like(np.load(paths.data.images)[:1], (200, 30, 30)))


def write_page(paths):
    """Write `report.html` without the figures, which take most of the time."""
    study = Study(paths, paths.verdict.exists(), lambda: load_study_embeddings(paths))
    paths.report.write_text(render_page(study, {"scores": [], "curricula": []}))
    return paths


def download_text(page, button_selector):
    with page.expect_download() as download:
        page.click(button_selector)
    return download.value.path().read_bytes().decode("utf-8-sig")


def parse_records(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def get_part_selector(name, card="#queue-card"):
    return f"{card} [data-part={name}]"


def save_decisions(page):
    """Click Save, and return the file's new label or action by id."""
    return {row["id"]: row["label"] or row["action"] for row in parse_records(download_text(page, "#save"))}


def map_rows_to_ids(decisions):
    return {get_photo_id(row): decision for row, decision in decisions.items()}


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def reload_page(page):
    page.reload()
    page.wait_for_selector("body.ready")
