"""A small study of photos whose classes are easy to learn, for the tests of predictions."""

import numpy as np
from helpers.studies import PAIR, SmallStudy
from helpers.textured_images import generate_textured_images
from PIL import Image

CLASSES = np.array(["cat", "dog", "owl"])


def write_photo(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def build_photo_study(directory, model):
    """Score the first 90 textured images in class directories. The next one is outside them, and so unlabeled."""
    images, labels = generate_textured_images()
    if not (root := directory / "photos").exists():
        for row in range(90):
            write_photo(root / CLASSES[labels[row]] / f"{row}.png", images[row])
        write_photo(root / "loose.png", images[90])
    return SmallStudy(directory, data=str(root), ensembles={"net": {**model, **PAIR}}).run_job("predict")
