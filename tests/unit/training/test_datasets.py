"""Image augmentation."""

import numpy as np
import torch

from deepcurl.training.datasets import crop_and_flip_images, resize_random_crops


def test_a_crop_shifts_by_at_most_an_eighth_and_mirrors_only_with_flip():
    torch.manual_seed(0)
    image = np.arange(1, 65, dtype=np.uint8).reshape(8, 8)
    shifts = [np.pad(image, 1)[top : top + 8, left : left + 8] for top in range(3) for left in range(3)]
    for flip, expected in [(False, shifts), (True, shifts + [shift[:, ::-1] for shift in shifts])]:
        crops = crop_and_flip_images(torch.tensor(image).view(1, 8, 8, 1).repeat(400, 1, 1, 1), flip)
        assert {crop.numpy().tobytes() for crop in crops} == {shift.tobytes() for shift in expected}


def test_random_resized_crops_are_inside_the_image_and_span_the_areas_and_aspect_ratios():
    torch.manual_seed(0)
    ramp = (torch.arange(32.0) + 0.5).expand(32, 32) / 32  # each pixel holds its own coordinate
    images = torch.stack([ramp, ramp.T]).expand(500, 2, 32, 32)
    for flip in (False, True):
        crops = resize_random_crops(images, flip)
        widths, heights = (2 * (crops[:, channel, 24, 24] - crops[:, channel, 8, 8]).numpy() for channel in (0, 1))
        areas, ratios = abs(widths) * heights, abs(widths) / heights
        assert 0.079 < areas.min() < 0.1 and 0.9 < areas.max() < 1.001
        assert 0.749 < ratios.min() < 0.78 and 1.3 < ratios.max() < 1.334
        assert abs((widths < 0).mean() - flip / 2) < 0.07
        assert (crops[:, 1, 1:-1, 0].diff() > 0).all()  # only the outer half pixel is clamped
