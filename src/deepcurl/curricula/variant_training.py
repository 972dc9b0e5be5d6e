"""Train the same student on several variants of a training set, and predict the test set.

`variants` (V, N) holds class indices, with `EXCLUDED` for the rows that a variant does not train on. Both functions
yield a list for each of `seeds`: the test logits (M, C) of each variant, which are NaN if its run diverged. The
variants of one seed share their initial weights. `progress` receives the fraction of the steps that is done.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import nn

from deepcurl.config.schema import Recipe, Student, Training, select_fields
from deepcurl.curricula.label_variants import EXCLUDED
from deepcurl.curricula.student import build_training_plan
from deepcurl.training.datasets import DeviceDataset
from deepcurl.training.device import map_with_torch_threads
from deepcurl.training.linear_heads import HeadGroup
from deepcurl.training.member import count_steps_per_epoch
from deepcurl.training.trainer import Trainer, predict_logits


def train_variant_heads(
    embeddings: np.ndarray,
    test_embeddings: np.ndarray,
    variants: np.ndarray,
    class_count: int,
    student: Student,
    seeds: Sequence[int],
    device: torch.device,
    progress: Callable[[float], None],
) -> Iterator[list[np.ndarray]]:
    """Train heads on the standardized `embeddings` (N, D). `student.steps` is rounded up to whole epochs.

    The heads of a seed form one `HeadGroup`, whose dataset has a row for each distinct pair of example and label,
    followed by the test rows. A head holds out the test rows and the pairs that are not in its variant.
    """
    variant_indices, example_rows = np.nonzero(variants != EXCLUDED)
    pair_keys = example_rows * class_count + variants[variant_indices, example_rows]
    pair_keys, pair_indices = np.unique(pair_keys, return_inverse=True)
    rows, labels = np.divmod(pair_keys, class_count)
    test_count = len(test_embeddings)
    is_held_out = np.ones((len(rows) + test_count, len(variants)), bool)
    is_held_out[pair_indices, variant_indices] = False
    values = np.concatenate([embeddings[rows], test_embeddings])
    dataset = DeviceDataset(values, np.pad(labels, (0, test_count)), device)

    recipe = vars(select_fields(Recipe, student))
    steps_per_epoch = np.mean([count_steps_per_epoch(mask, Training(**recipe)) for mask in is_held_out.T])
    training = Training(**recipe, epochs=math.ceil(student.steps / math.ceil(steps_per_epoch)))
    fraction_by_seed = dict.fromkeys(seeds, 0.0)

    def update_progress(seed: int, fraction: float) -> None:
        fraction_by_seed[seed] = fraction
        progress(sum(fraction_by_seed.values()) / len(seeds))

    def train_group(group: HeadGroup) -> list[np.ndarray]:
        results = group.train_heads(partial(update_progress, group.seed))
        return [_mask_diverged_logits(outputs.logits[-test_count:], outputs.diverged) for _, outputs in results]

    groups = (HeadGroup(dataset, is_held_out, class_count, training, seed) for seed in seeds)
    return map_with_torch_threads(train_group, groups, device)


def train_variant_networks(
    build_model: Callable[[int], nn.Module],
    dataset: DeviceDataset,
    test_set: DeviceDataset,
    variants: np.ndarray,
    student: Student,
    seeds: Sequence[int],
    progress: Callable[[float], None],
) -> Iterator[list[np.ndarray]]:
    """Train `build_model(seed)` for `student.steps` steps on each variant. The labels of `dataset` are overwritten."""
    run_count = len(seeds) * len(variants)

    def train_network(seed: int, labels: np.ndarray, run_index: int) -> np.ndarray:
        model = build_model(seed)
        dataset.labels = torch.tensor(labels, device=dataset.device)
        plan = build_training_plan(student, np.flatnonzero(labels != EXCLUDED), labels, seed, dataset.device)
        trainer = Trainer(model, dataset, student, plan)
        trainer.train_model(progress=lambda fraction: progress((run_index + fraction) / run_count))
        logits = torch.cat([chunk.cpu() for chunk in predict_logits(model, test_set, student.precision)])
        return _mask_diverged_logits(logits.numpy(), trainer.has_diverged)

    for seed_index, seed in enumerate(seeds):
        yield [train_network(seed, labels, index) for index, labels in enumerate(variants, seed_index * len(variants))]


def _mask_diverged_logits(logits: np.ndarray, has_diverged: bool) -> np.ndarray:
    return np.full_like(logits, np.nan) if has_diverged or not np.isfinite(logits).all() else logits
