import tarfile

import numpy as np
import pandas as pd
import pytest
from helpers.report import SPECIAL_CLASS_NAMES
from helpers.studies import FROZEN, MLP, PAIR, SmallStudy
from helpers.synthetic_data import generate_images
from integration.compatibility.write_studies import ARCHIVE_DIRECTORY
from PIL import Image


def score_image_files(directory, images, names, labels, **settings):
    directory.mkdir(exist_ok=True)
    for name, pixels in zip(names, images, strict=True):
        Image.fromarray(pixels).save(directory / name)
    pd.DataFrame({"path": names, "label": np.array(SPECIAL_CLASS_NAMES)[labels]}).to_csv(directory / "data.csv")
    return SmallStudy(directory, data=str(directory / "data.csv"), **settings).run_job("scores")


@pytest.fixture(scope="session")
def source_images():
    """64 images and their labels. Rows 0 and 3 are identical, row 10 is blank, and row 20 has a wrong label."""
    labels = np.arange(64) % 3
    images = generate_images(labels, channels=3)
    images[3], images[10], labels[20] = images[0], 128, 0
    return images, labels


@pytest.fixture(scope="session")
def first_study(tmp_path_factory, source_images):
    """The first 60 source images, with a trained and a frozen ensemble whose features are kept."""
    images, labels = source_images
    ensembles = {"net": {**MLP, **PAIR, "members": 4, "epochs": 10}, "frozen": {**FROZEN, **PAIR}}
    names = [f"<img src=x onerror=window.ran=1> {row}.png" for row in range(60)]
    return score_image_files(tmp_path_factory.mktemp("first"), images[:60], names, labels[:60], ensembles=ensembles)


@pytest.fixture(scope="session")
def second_study(tmp_path_factory, source_images):
    """The source images in reverse, renamed and at another size, without rows 10 and 11. Row 20 is corrected.

    Of the four added rows, 63 is identical to 30.
    """
    images, labels = (values.copy() for values in source_images)
    images[63], labels[20] = images[30], 2
    rows = [*(row for row in range(62, -1, -1) if row not in (10, 11)), 63]
    names, ensembles = [f"renamed_{row}.png" for row in rows], {"net": {**MLP, **PAIR, "members": 4, "epochs": 10}}
    directory = tmp_path_factory.mktemp("second")
    return score_image_files(directory, images[rows], names, labels[rows], ensembles=ensembles, image_size=12, seed=1)


@pytest.fixture
def extract_released_study(tmp_path):
    def extract_archive(name):
        with tarfile.open(ARCHIVE_DIRECTORY / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path / name)
        return tmp_path / name / "results" / "tiny"

    return extract_archive
