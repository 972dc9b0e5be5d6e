"""Sources that are built from arrays, tensors, Pillow images and Datasets."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from deepcurl import DeepCurlError
from deepcurl.data.sources import in_memory

PIXELS = np.random.default_rng(0).integers(256, size=(20, 8, 8, 3), dtype=np.uint8)
LABELS = np.arange(20) % 2
UNIT_PIXELS = torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255
NORMALIZED = (UNIT_PIXELS - torch.tensor([0.4, 0.5, 0.6]).view(3, 1, 1)) / torch.tensor([0.2, 0.3, 0.25]).view(3, 1, 1)


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (PIXELS, LABELS),
        (PIXELS.astype(np.float64), LABELS.astype(np.float64)),
        (UNIT_PIXELS, torch.tensor(LABELS)),
        ([Image.fromarray(image) for image in PIXELS], pd.Series(LABELS, index=np.arange(20)[::-1])),
        (TensorDataset(NORMALIZED, torch.tensor(LABELS)), None),
        ([{"img": image, "label": label} for image, label in zip(PIXELS, LABELS, strict=True)], None),
    ],
    ids=["bytes", "floats", "tensor", "Pillow images", "normalized dataset", "mappings"],
)
def test_every_input_type_gives_the_same_pixels_and_labels(images, labels):
    source = in_memory.build_in_memory_source(images, labels)
    np.testing.assert_array_equal(list(source.image_loader(np.arange(20))), PIXELS)
    assert source.labels == LABELS.tolist()


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (PIXELS, LABELS[:5], "20 images and 5 labels"),
        (PIXELS, None, "labels are needed"),
        (PIXELS.reshape(20, -1), LABELS, r"shape \(192,\)"),
        (PIXELS, np.eye(2)[LABELS], "integer or a string"),
        (PIXELS * np.nan, LABELS, "not finite"),
        ([], [], "no images"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(images, labels, cause):
    with pytest.raises(DeepCurlError, match=cause):
        in_memory.build_in_memory_source(images, labels)
