"""Score, decide in a browser, save, score again, export, and load the export."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.report import ANIMALS, download_text, write_page
from helpers.studies import SmallStudy
from helpers.synthetic_data import generate_images
from PIL import Image
from torchvision.datasets import ImageFolder

import deepcurl
from deepcurl.config.presets import ENSEMBLES
from deepcurl.models.hub import download_weights
from deepcurl.paths import StudyPaths

FLIP_COUNT, DUPLICATE_COUNT, REVIEW_COUNT = 8, 3, 30


def write_generated_photos(directory, request):
    for row, pixels in enumerate(generate_images(np.arange(120) % 3, channels=3)):
        Image.fromarray(pixels).resize((128, 96)).save(directory / ANIMALS[row % 3] / f"{row}.png")
    return {"model": torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten()), "image_size": 32}


def copy_trashnet_photos(directory, request):
    """Copy 40 photos of each of three classes, and return the options for the default preset."""
    source = request.getfixturevalue("real_data") / "trashnet"
    try:
        for ensemble in ENSEMBLES["quick"].values():
            download_weights(ensemble["model"].removeprefix("timm/"))
    except deepcurl.DeepCurlError as error:
        pytest.skip(str(error))
    for name in ("cardboard", "glass", "metal"):
        for path in sorted((source / name).iterdir())[::9][:40]:
            shutil.copyfile(path, directory / name / path.name)
    return {}


def corrupt_dataset(directory):
    """Mislabel and duplicate some photos, and add a blank one. Return each file's true class, or None to drop it."""
    true_labels = {path: path.parent.name for path in sorted(directory.glob("*/*"))}
    classes = sorted(set(true_labels.values()))
    shuffled_paths = np.random.default_rng(0).permutation(list(true_labels))
    for path in shuffled_paths[:FLIP_COUNT]:
        name = true_labels.pop(path)
        true_labels[path.rename(directory / classes[classes.index(name) - 1] / path.name)] = name
    for path in shuffled_paths[FLIP_COUNT : FLIP_COUNT + DUPLICATE_COUNT]:
        Image.open(path).save(duplicate := path.with_name(f"{path.stem}_copy.jpg"), quality=60)
        true_labels[duplicate] = None
    Image.new("RGB", (128, 96), "gray").save(blank := directory / classes[0] / "blank.png")
    return {path.relative_to(directory).as_posix(): name for path, name in (true_labels | {blank: None}).items()}


def review_queue(page, true_labels):
    """Decide the start of the queue by keyboard, according to `true_labels`. Return the reviewed ids."""
    reviewed = []
    for _ in range(REVIEW_COUNT):
        reviewed.append(name := page.text_content("#queue-card figure:first-child figcaption code"))
        for key in {None: "d", Path(name).parent.name: "k"}.get(true_labels[name]) or [
            "r",
            *true_labels[name],
            "Enter",
        ]:
            page.keyboard.press(key)
    return reviewed


@pytest.mark.parametrize(
    ("write_dataset", "classes"),
    [
        (write_generated_photos, ANIMALS),
        pytest.param(copy_trashnet_photos, ["cardboard", "glass", "metal"], marks=pytest.mark.slow),
    ],
    ids=["generated", "trashnet"],
)
def test_injected_errors_are_reviewed_and_the_export_loads_as_the_clean_dataset(
    write_dataset, classes, open_report, tmp_path, request
):
    photos, paths, file = tmp_path / "photos", StudyPaths(tmp_path / "results"), tmp_path / "decisions.csv"
    for name in classes:
        (photos / name).mkdir(parents=True)
    options = write_dataset(photos, request) | {"out": paths.directory, "progress": False}
    true_labels = corrupt_dataset(photos)
    source = {name: (photos / name).read_bytes() for name in true_labels}

    deepcurl.score(photos, **options)
    page = open_report(paths, files=tmp_path)
    page.click(".review-link")
    assert (
        page.eval_on_selector("#queue-card .figures img", "image => image.decode().then(() => image.naturalWidth)")
        >= 128
    )
    reviewed = review_queue(page, true_labels)
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(file)
    assert "decisions.csv" in page.inner_text("#save-notice")

    scores = deepcurl.score(photos, decisions=file, **options).set_index("id")
    assert set(scores.index[scores.decision.notna()]) == set(reviewed) and not scores.label_issue[reviewed].any()
    page.reload()
    page.wait_for_selector("body.ready")
    assert page.text_content("#decision-counts") == f"{REVIEW_COUNT} decisions, none new since the last run."
    assert f"{FLIP_COUNT} relabeled, {DUPLICATE_COUNT + 1} dropped" in page.text_content("#applied-decisions")

    deepcurl.export(paths.directory, tmp_path / "clean")
    clean = ImageFolder(tmp_path / "clean")
    actual = Counter((Path(path).read_bytes(), clean.classes[label]) for path, label in clean.samples)
    assert actual == Counter((source[name], label) for name, label in true_labels.items() if label)
    assert clean[0][0].size == Image.open(clean.samples[0][0]).size
    assert source == {path.relative_to(photos).as_posix(): path.read_bytes() for path in photos.glob("*/*")}


def test_latest_saved_decision_applies_after_a_row_deletion_and_an_undo(open_report, tmp_path):
    labels = np.arange(60) % 3
    probabilities = np.random.default_rng(0).dirichlet([1, 1, 1], 60) / 2 + np.eye(3)[labels] / 2

    def score_rows(first_row, decisions=None):
        """Score the rows from `first_row` on, and return the decisions by the row in the full dataset."""
        np.savez(tmp_path / "data.npz", probabilities=probabilities[first_row:], labels=labels[first_row:])
        study = SmallStudy(tmp_path, ensembles={"mine": {"model": "probabilities"}}, decisions=decisions)
        write_page(study.run_scoring().run_job("heat_map").paths)
        actions = study.read_table("scores").reindex(columns=["decision"]).decision.dropna()
        return {first_row + row: action for row, action in actions.items()}

    def save_file(name):
        (tmp_path / name).write_text(download_text(page, "#save"), newline="")
        return str(tmp_path / name)

    def drop_current_example():
        row = int(page.text_content("#queue-card .figures .id-placeholder"))
        page.click("#queue-card [data-part=drop]")
        return row

    score_rows(0)
    page = open_report(StudyPaths(tmp_path / "study"))
    row = drop_current_example()
    older_file = save_file("decisions.csv")
    assert row > 0 and score_rows(1, older_file) == {row: "drop"}

    page.click("#undo")  # in the page that predates the deletion and the run
    assert page.text_content("#decision-counts") == "1 saved decision undone."
    newer_file = save_file("decisions (1).csv")
    page.reload()
    page.wait_for_selector("body.ready")
    assert page.text_content("#decision-counts") == "1 saved decision undone."
    assert score_rows(1, newer_file) == {}

    Path(older_file).touch()
    assert score_rows(1, older_file) == {}
    page.reload()
    page.wait_for_selector("body.ready")
    page.set_input_files("#decision-file", older_file)
    page.wait_for_selector("#load-status:has-text('Ignored 1: the example has a later decision')")
    assert page.is_disabled("#save")
