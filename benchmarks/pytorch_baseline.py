"""The PyTorch baseline: a CIFAR ResNet-18 in float32, with a DataLoader and torchvision's blocks and transforms.

aucurriculum's environment also imports this module, so it must not import DeepCurl.
"""

import itertools
import time
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.models.resnet import BasicBlock

BATCH_SIZE = 128
WARM_UP_STEPS = 2
MEAN, STD = (0.49, 0.48, 0.45), (0.25, 0.24, 0.26)


def build_resnet18(width: int, class_count: int) -> nn.Sequential:
    """Return the stem, eight blocks, and the head."""
    layers: list[nn.Module] = [
        nn.Sequential(nn.Conv2d(3, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True))
    ]
    in_channels = width
    for out_channels in (width, 2 * width, 4 * width, 8 * width):
        stride = out_channels // in_channels
        shortcut = nn.Sequential(nn.Conv2d(in_channels, out_channels, 1, 2, bias=False), nn.BatchNorm2d(out_channels))
        layers += [
            BasicBlock(in_channels, out_channels, stride, shortcut if stride > 1 else None),
            BasicBlock(out_channels, out_channels),
        ]
        in_channels = out_channels
    return nn.Sequential(
        *layers, nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(in_channels, class_count))
    )


class ImageDataset(Dataset):
    def __init__(self, images: np.ndarray, labels: np.ndarray, transform_list: list) -> None:
        self.images, self.labels, self.transform = images, labels, transforms.Compose(transform_list)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[row])), int(self.labels[row])


def measure_training_loop(
    model: nn.Module, loader: Iterable[tuple[Tensor, Tensor]], step_count: int, device: str, use_bfloat16: bool
) -> float:
    """Return the images per second over `step_count` steps of SGD, after a warm-up."""
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    for step, (images, labels) in enumerate(itertools.islice(loader, WARM_UP_STEPS + step_count)):
        if step == WARM_UP_STEPS:
            next(model.parameters()).sum().item()  # waits for the device
            start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=use_bfloat16):
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    loss.item()
    return step_count * BATCH_SIZE / (time.perf_counter() - start)


def measure_images_per_second(
    images: np.ndarray, labels: np.ndarray, width: int, step_count: int, device: str | torch.device
) -> float:
    """Return the training throughput on uint8 `images` (N, S, S, 3). DataLoader workers are used only with a GPU."""
    device_type = torch.device(device).type
    augmentation = [transforms.RandomCrop(images.shape[1], padding=4), transforms.RandomHorizontalFlip()]
    dataset = ImageDataset(images, labels, [*augmentation, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    worker_count = 4 if device_type == "cuda" else 0
    loader = DataLoader(
        dataset, BATCH_SIZE, shuffle=True, drop_last=True, num_workers=worker_count, persistent_workers=worker_count > 0
    )

    def iterate_batches() -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            yield from loader

    return measure_training_loop(
        build_resnet18(width, int(labels.max()) + 1).to(device_type),
        iterate_batches(),
        step_count,
        device_type,
        use_bfloat16=False,
    )
