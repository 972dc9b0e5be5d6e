import csv
import shutil

import numpy as np
import pytest
from helpers.report import EXTRA_SCORE_NAME, SPECIAL_CLASS_NAMES, inject_issues, write_page, write_photos
from helpers.studies import FROZEN, MLP, PAIR, SmallStudy
from helpers.synthetic_data import generate_images
from PIL import Image
from playwright.sync_api import sync_playwright

from deepcurl.paths import StudyPaths
from deepcurl.utils.files import read_json, write_json
from deepcurl.utils.parquet import read_arrays, read_metadata, write_table

FILE_NAME_PREFIXES = ["=", "+", "-", "@", "<img src=x onerror=window.ran=1>", 'a, "b" ', "кот {x} "]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return str(path)


def build_report(study):
    return study.run_scoring().run_job("report")


@pytest.fixture(scope="session")
def full_study(tmp_path_factory):
    """Special characters, votes, extra scores, label noise, a grid, an unreadable file, and rows 0 and 1 identical."""
    directory = tmp_path_factory.mktemp("rich")
    labels = np.arange(150) % 3
    images = generate_images(labels, channels=3)
    images[1] = images[0]
    rows = [
        (f"{FILE_NAME_PREFIXES[row % len(FILE_NAME_PREFIXES)]}{row}.png", SPECIAL_CLASS_NAMES[label])
        for row, label in enumerate(labels)
    ]
    for (name, _), image in zip(rows, images, strict=True):
        Image.fromarray(image).save(directory / name)
    (directory / "<i>broken.png").write_text("not an image")
    data, rng = rows[:120], np.random.default_rng(0)
    votes = [(name, label if rng.random() < 0.8 else SPECIAL_CLASS_NAMES[0]) for name, label in data for _ in range(6)]
    extra = [(name, "" if row % 10 == 0 else 60.5 - row, 1) for row, (name, _) in enumerate(data)]
    study = SmallStudy(
        directory,
        data=write_csv(directory / "data.csv", [("path", "label"), *data, ("<i>broken.png", SPECIAL_CLASS_NAMES[0])]),
        test=write_csv(directory / "test.csv", [("path", "label"), *rows[118:]]),
        human=write_csv(directory / "votes.csv", [("id", "vote"), *votes]),
        extra_scores=write_csv(directory / "extra.csv", [("id", EXTRA_SCORE_NAME, "constant"), *extra]),
        label_noise=0.1,
        ensembles={"net": {**MLP, **PAIR, "members": 4}},
        curricula={"grid": {"a": [0.2, 0.8], "b": 0.5, "steps": 6, "batch_size": 16, "augment": "none"}},
    )
    return build_report(study)


@pytest.fixture(scope="session")
def minimal_study(tmp_path_factory):
    """Twenty gray images in the classes −2 and 7, and one cycle of members."""
    directory = tmp_path_factory.mktemp("tiny")
    labels = np.arange(20) % 2
    np.savez(directory / "data.npz", images=generate_images(labels), labels=9 * labels - 2)
    return build_report(SmallStudy(directory, data=str(directory / "data.npz"), ensembles={"net": {**MLP, **PAIR}}))


@pytest.fixture(scope="session")
def issue_study(tmp_path_factory):
    """Non-square photos in class directories, with issues of every type."""
    directory = tmp_path_factory.mktemp("planted")
    write_photos(directory / "photos")
    study = SmallStudy(directory, data=str(directory / "photos"), image_size=32, ensembles={"net": {**FROZEN, **PAIR}})
    inject_issues(study.run_scoring().run_job("heat_map").paths)
    write_page(study.paths)
    return study


@pytest.fixture
def copy_study(tmp_path):
    return lambda study: StudyPaths(shutil.copytree(study.paths.directory, tmp_path / "copy"))


@pytest.fixture
def build_large_study(minimal_study, copy_study):
    """Build a study of any size with incompressible content: random pixels, scores and file names."""
    return lambda **size: enlarge_study(copy_study(minimal_study), **size)


def enlarge_study(paths, example_count, class_count, score_count):
    rng = np.random.default_rng(0)
    rows = np.arange(example_count)
    labels = rng.permutation(rows % class_count)
    names = [f"n{1440764 + 97 * label:08} species {label}" for label in range(class_count)]
    ids = [f"train/{names[label]}/IMG_{rng.bytes(16).hex()}.jpeg" for label in labels]
    np.save(paths.data.images, rng.integers(256, size=(example_count, 20, 20, 3), dtype=np.uint8))
    table = {"id": ids, "label": labels, "clean_label": labels, "group": rows, "twin": rows}
    write_table(paths.data.examples, table | {"pixels": [rng.bytes(16).hex() for _ in rows]})
    write_json(paths.data.summary, {**read_json(paths.data.summary), "classes": names})

    metadata = read_metadata(paths.scores)
    columns = {name: rng.choice(values, example_count) for name, values in read_arrays(paths.scores).items()}
    existing_scores = [name for name, description in metadata["columns"].items() if description["high"]]
    added_scores = [f"other_{number}" for number in range(score_count - len(existing_scores))]
    metadata["columns"] |= {name: {"high": "hard", "meaning": "Noise.", "source": "extra"} for name in added_scores}
    columns |= {name: rng.random(example_count) for name in existing_scores + added_scores}
    columns |= {"id": ids, "label": np.array(names)[labels], "label_error_probability": rng.random(example_count)}
    write_table(paths.scores, {**columns, "label_issue": rng.random(example_count) < 0.1}, metadata)
    paths.get_ensemble("net").embedding.unlink(missing_ok=True)
    matrix = rng.random((example_count, class_count), np.float32)
    write_table(paths.probabilities, {"probabilities": matrix}, {"classes": names})
    write_table(paths.get_ensemble("net").get_member(0).cosines, {"row": rows[::2], "cosines": matrix[::2]})
    return paths


@pytest.fixture(scope="module")  # playwright's event loop must not outlast the tests that use it
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_report(browser):
    """Open a report. The test fails if the page logs a message, or requests a URL outside the directory `files`.

    Pages with the same context `options` share their browser storage.
    """
    contexts, problems = {}, []

    def open_report(paths, files=None, init_script="", **options):
        if str(options) not in contexts:
            contexts[str(options)] = browser.new_context(offline=True, **options)
        page = contexts[str(options)].new_page()
        allowed_prefixes = ((files or paths.directory.parent.parent).as_uri(), "data:", "blob:")

        def record_message(message):
            if not (files and "NOT_FOUND" in message.text):  # a test may delete source files
                problems.append(message.text)

        def record_request(request):
            if not request.url.startswith(allowed_prefixes):
                problems.append(request.url)

        page.on("console", record_message)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", record_request)
        page.add_init_script(init_script)
        page.goto(paths.report.as_uri())
        page.wait_for_selector("body.ready")
        return page

    yield open_report
    for context in contexts.values():
        context.close()
    assert problems == []


@pytest.fixture
def review_page(issue_study, open_report):
    page = open_report(issue_study.paths)
    page.click(".review-link")
    return page
