"""Datasets from which the trainer loads batches: plain vectors, or images that are augmented per batch."""

import copy
import math
from collections.abc import Iterator
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deepcurl.data.dataset import PreparedDataset
from deepcurl.models.network import resize_images
from deepcurl.training.device import copy_to_device, get_memory_budget

MAX_RESIZED_BYTES = 2**30
PIXELS_PER_CHUNK = 2**19
IMAGES_PER_RESIZE = 256
MIN_CROP_AREA, MAX_CROP_ASPECT_RATIO = 0.08, 4 / 3


class DeviceDataset:
    """`values` (N, ...) and their `labels` (N,), served as tensors on `device`.

    `values` is copied to a GPU once if it fits the memory budget. Otherwise it stays on the host, where it may be
    memory-mapped, and each batch is copied.
    """

    def __init__(self, values: np.ndarray, labels: np.ndarray, device: torch.device) -> None:
        self.device = device
        self.labels = torch.tensor(labels, device=device)
        self.values = values
        is_resident = device.type == "cuda" and values.nbytes < get_memory_budget(device)
        self._resident_values = torch.tensor(values, device=device) if is_resident else None
        self.chunk_size = 4096

    def __len__(self) -> int:
        return len(self.labels)

    def load_rows(self, rows: np.ndarray) -> Tensor:
        """Return the stored values of `rows`, on the device."""
        if self._resident_values is not None:
            return self._resident_values[copy_to_device(rows, self.device)]
        return copy_to_device(self.values[rows], self.device)

    def load_inputs(self, rows: np.ndarray) -> Tensor:
        """Return the model inputs for `rows`, without augmentation."""
        return self.transform_batch(self.load_rows(rows), is_training=False)

    def transform_batch(self, values: Tensor, is_training: bool) -> Tensor:
        """Convert the result of `load_rows` to model inputs."""
        return values

    def iterate_chunks(self, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield `rows` (default: all) in inference batches of `chunk_size`."""
        rows = np.arange(len(self)) if rows is None else rows
        return (rows[start : start + self.chunk_size] for start in range(0, len(rows), self.chunk_size))


class DeviceImageDataset(DeviceDataset):
    """The images of `data`, for a model whose input is `size` × `size`. `augment` is the config setting of that name.

    With `downscale`, larger images are resized to `size` once, if the result fits in `MAX_RESIZED_BYTES`.
    """

    def __init__(
        self, data: PreparedDataset, size: int, augment: str, device: torch.device, downscale: bool = True
    ) -> None:
        super().__init__(_downscale_images(data.images, size) if downscale else data.images, data.labels, device)
        self.augment, self._summary = augment, data.summary
        self.chunk_size = int(np.clip(PIXELS_PER_CHUNK // size**2, 8, 128)) * (8 if device.type == "cuda" else 1)

    def copy_with_augmentation(self, augment: str) -> Self:
        """Return a dataset with another `augment` setting that shares these images."""
        dataset = copy.copy(self)
        dataset.augment = augment
        return dataset

    def transform_batch(self, values: Tensor, is_training: bool) -> Tensor:
        """Convert uint8 images (B, H, W, C) to float (B, C, H, W) in [0, 1], augmented if `is_training`."""
        augment = self.augment if is_training else "none"
        flip = augment == "crop_flip" or (augment in ("auto", "random_resized_crop") and self._summary["flip"])
        if augment == "random_resized_crop":
            return resize_random_crops(values.permute(0, 3, 1, 2) / 255, flip)
        if augment != "none":
            values = crop_and_flip_images(values, flip)
        return values.permute(0, 3, 1, 2) / 255


def _downscale_images(images: np.ndarray, size: int) -> np.ndarray:
    """Return `images` (N, H, W, C) at side `size`, or unchanged if they are no larger or the result is too big."""
    image_count, side, _, channel_count = images.shape
    if side <= size or image_count * size * size * channel_count > MAX_RESIZED_BYTES:
        return images
    resized = np.empty((image_count, size, size, channel_count), np.uint8)
    for start in range(0, image_count, IMAGES_PER_RESIZE):
        rows = slice(start, start + IMAGES_PER_RESIZE)
        resized[rows] = resize_images(torch.tensor(images[rows]).permute(0, 3, 1, 2), size).permute(0, 2, 3, 1).numpy()
    return resized


def crop_and_flip_images(images: Tensor, flip: bool) -> Tensor:
    """Return random crops of square `images` (B, H, W, C), zero-padded by H / 8, in one gather.

    With `flip`, each image is also mirrored horizontally with probability 0.5.
    """
    image_count, side = images.shape[:2]
    padding = side // 8
    device = images.device
    padded = functional.pad(images, (0, 0, padding, padding, padding, padding))
    offsets = torch.randint(2 * padding + 1, (2, image_count, 1), device=device)
    rows, columns = offsets + torch.arange(side, device=device)
    if flip:
        columns = torch.where(torch.rand(image_count, 1, device=device) < 0.5, columns.flip(1), columns)
    return padded[torch.arange(image_count, device=device)[:, None, None], rows[:, :, None], columns[:, None, :]]


def resize_random_crops(images: Tensor, flip: bool) -> Tensor:
    """Return a random rectangle of each of the float `images` (B, C, H, W), enlarged to H × W (Szegedy et al. 2015).

    torchvision draws one rectangle for a whole batch, and on the host. With `flip`, half of the images are mirrored.
    """
    draws = torch.rand(5, len(images), device=images.device)
    log_area = torch.log(MIN_CROP_AREA + (1 - MIN_CROP_AREA) * draws[0])
    log_ratio = (2 * draws[1] - 1) * math.log(MAX_CROP_ASPECT_RATIO)
    sides = torch.stack([log_area + log_ratio, log_area - log_ratio], 1).div(2).exp().clamp(max=1)
    centers = (2 * draws[2:4].T - 1) * (1 - sides)
    if flip:
        sides[:, 0] *= torch.where(draws[4] < 0.5, -1, 1)
    transforms = torch.cat([torch.diag_embed(sides), centers[..., None]], 2)
    with torch.autocast(images.device.type, enabled=False):  # bfloat16 cannot address single pixels
        grid = functional.affine_grid(transforms, list(images.shape), align_corners=False)
        return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
