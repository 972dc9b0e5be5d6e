"""GPU checks of a single training run: precision, determinism, compilation, memory, and agreement with the CPU."""

import os
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from synthetic_data import CPU, generate_dataset
from training_runs import assert_identical_outputs, build_network_and_dataset, run_member, run_student, run_tasks

from deepcurl.config.schema import Extraction, Training
from deepcurl.curricula.schedules import SCHEDULES
from deepcurl.probes.embeddings import l2_normalize
from deepcurl.probes.features import extract_features
from deepcurl.training.checkpoint import Checkpoint
from deepcurl.training.compilation import MIN_STEPS_TO_COMPILE
from deepcurl.training.datasets import DeviceDataset
from deepcurl.training.device import configure_torch
from deepcurl.training.linear_heads import HeadGroup
from deepcurl.training.member import train_member
from deepcurl.training.trainer import CHECK_INTERVAL_STEPS

WARM_UP_STEP_COUNT = 10
MAX_JOB_BYTES = 7 * 2**30  # half of a 16 GB GPU, minus the CUDA context
SHIPPED_MODELS = [
    {"model": "resnet18"},
    {"model": "resnet50"},
    {"model": "timm/resnet50.a1_in1k", "size": 160},
    {"model": "timm/tf_efficientnetv2_b0.in1k", "size": 224},
]
SCHEDULE_SETTINGS = [{"schedule": name} for name in SCHEDULES]


class SimulatedInterrupt(Exception):
    pass


class InterruptingCheckpoint(Checkpoint):
    def save_state(self, state):
        super().save_state(state)
        raise SimulatedInterrupt


def check_float32_does_not_use_tf32(scale):
    """TF32 would have a relative error of about 3e-4."""
    inputs, weight = torch.randn(64, 64, 16, 16), torch.randn(64, 64, 3, 3)
    expected = torch.conv2d(inputs.double(), weight.double())
    actual = torch.conv2d(inputs.to(scale.device), weight.to(scale.device)).cpu()
    relative_error = (actual - expected).norm() / expected.norm()
    assert relative_error < 2e-5, relative_error


def check_training_works_without_a_c_compiler(scale):
    if not scale.is_gpu:
        return "only on a GPU"
    os.environ["CC"] = "absent"
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        losses = run_student(scale, scale.device, model="mlp", schedule="iid", steps=MIN_STEPS_TO_COMPILE)
    assert any("no C compiler" in str(warning.message) for warning in caught_warnings)
    assert losses[-50:].mean() < losses[0] / 2


def check_shipped_models_fit_half_of_16_gb(scale):
    if not scale.is_gpu:
        return "only on a GPU"
    peak_descriptions = []
    configure_torch(2, deterministic=False)
    torch.cuda.set_per_process_memory_fraction(MAX_JOB_BYTES / torch.cuda.mem_get_info()[1])
    for settings in SHIPPED_MODELS:
        data, recipe = generate_dataset(1280, 32), Training(pretrained=False, epochs=1, lr=0.001, **settings)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        network, dataset = build_network_and_dataset(recipe, data, scale.device)
        run_tasks([partial(train_member, network, dataset, data.ids < 128, recipe, 0, cuda_graphs=True)], scale.device)
        list(extract_features(network, dataset, Extraction(), "auto", lambda fraction: None))
        peak_descriptions.append(f"{recipe.model} {torch.cuda.max_memory_allocated() / 2**30:.1f} GB")
    return ", ".join(peak_descriptions)


def check_deterministic_runs_repeat_and_resume_exactly(scale):
    os.environ["DEEPCURL_CHECKPOINT_SECONDS"] = "0"
    configure_torch(torch.get_num_threads(), deterministic=True)
    for settings in ({"chance_forgetting": True}, {"compile": False}, {"compile": True}, {"cuda_graphs": True}):
        with tempfile.TemporaryDirectory() as directory:
            expected = run_member(scale, **settings)
            assert_identical_outputs(run_member(scale, **settings), expected)
            path = Path(directory, "checkpoint.pt")
            with suppress(SimulatedInterrupt):
                run_member(scale, InterruptingCheckpoint(path, "key"), **settings)
            assert not Checkpoint(path, "key").load_state()["finished"]
            assert_identical_outputs(run_member(scale, Checkpoint(path, "key"), **settings), expected)


def check_nondeterministic_runs_agree_closely(scale):
    """The tolerance is the one that docs/clusters.md states."""
    configure_torch(torch.get_num_threads(), deterministic=False)
    runs = pd.DataFrame({index: run_member(scale, compile=True).dynamics["aum"] for index in range(2)})
    correlation = runs.corr("spearman").iloc[0, 1]
    assert correlation >= 0.95, f"the two runs' AUM has a Spearman correlation of {correlation:.3f}"
    return f"Spearman {correlation:.3f}"


def check_mixed_precision_loss_matches_the_cpu(scale):
    actual, expected = run_student(scale, scale.device, precision="auto", compile=True), run_student(scale, CPU)
    np.testing.assert_allclose(actual.mean(), expected.mean(), rtol=0.05)


def check_losses_of_every_schedule_match_the_cpu(scale):
    for settings in [*SCHEDULE_SETTINGS, {"optimizer": "adamw", "lr": 1e-4, "head": "cosine"}]:
        actual, expected = run_student(scale, scale.device, **settings), run_student(scale, CPU, **settings)
        np.testing.assert_allclose(actual, expected, rtol=0.02, err_msg=str(settings))


def check_compiled_losses_match_the_cpu(scale):
    for settings in ({"schedule": "iid"}, {"schedule": "sam"}):
        actual = run_student(scale, scale.device, compile=True, **settings)
        np.testing.assert_allclose(actual, run_student(scale, CPU, **settings), rtol=0.02, err_msg=str(settings))


def check_no_step_synchronizes(scale):
    step_count = 3 * CHECK_INTERVAL_STEPS

    def set_sync_debug_mode(step):
        if scale.is_gpu:
            torch.cuda.set_sync_debug_mode("error" if WARM_UP_STEP_COUNT <= step < step_count - 2 else "default")

    defaults = {"steps": step_count, "precision": "auto", "augment": "crop_flip"}
    for settings in [*SCHEDULE_SETTINGS, {"optimizer": "adamw"}, {"compile": True}, {"cuda_graphs": True}]:
        run_student(scale, scale.device, set_sync_debug_mode, **defaults, **settings)


def check_head_logits_match_the_cpu(scale):
    data = scale.data
    embeddings = l2_normalize(data.images.reshape(len(data), -1) - 128.0)
    training = Training(model="embeddings", frozen=True, epochs=3, lr=1.0)
    is_held_out = data.ids[:, None] // 10 % 5 == np.arange(5)

    def compute_logits(device):
        heads = HeadGroup(DeviceDataset(embeddings, data.labels, device), is_held_out, 10, training, 0)
        _, outputs = heads.train_heads(lambda fraction: None)[0]
        return outputs.logits

    np.testing.assert_allclose(compute_logits(scale.device), compute_logits(CPU), atol=1e-3)


CHECKS = [
    check_float32_does_not_use_tf32,
    check_training_works_without_a_c_compiler,
    check_shipped_models_fit_half_of_16_gb,
    check_deterministic_runs_repeat_and_resume_exactly,
    check_nondeterministic_runs_agree_closely,
    check_mixed_precision_loss_matches_the_cpu,
    check_losses_of_every_schedule_match_the_cpu,
    check_compiled_losses_match_the_cpu,
    check_no_step_synchronizes,
    check_head_logits_match_the_cpu,
]
