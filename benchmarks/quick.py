"""The `quick` preset on 10,000 images, against the same backbones in float32 with scikit-learn and cleanlab."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import timm
import torch
from cleanlab.filter import find_label_issues
from scipy.special import softmax
from scipy.stats import zscore
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader
from torchvision import transforms

from benchmarks.common import BenchmarkContext, format_job_records, time_call, time_cli
from benchmarks.pytorch_baseline import ImageDataset
from deepcurl.config.presets import ENSEMBLES
from deepcurl.utils.metrics import compute_margin


@torch.inference_mode()
def compute_embeddings(name: str, size: int, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    model = timm.create_model(
        name, pretrained=True, num_classes=0, **({"img_size": size} if "vit" in name else {})
    ).eval()
    normalize = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    transform_list = [transforms.Resize(size, transforms.InterpolationMode.BICUBIC), transforms.ToTensor(), normalize]
    return torch.cat(
        [model(batch) for batch, _ in DataLoader(ImageDataset(images, labels, transform_list), 32)]
    ).numpy()


def run_baseline(context: BenchmarkContext) -> np.ndarray:
    """Return the summed held-out margins. The L2 penalty equals DeepCurl's, so that only the speed differs."""
    images, labels = context.load_cifar()
    logits = []
    for ensemble in ENSEMBLES["quick"].values():
        features = compute_embeddings(ensemble["model"].removeprefix("timm/"), ensemble["size"], images, labels)
        head = make_pipeline(StandardScaler(), LogisticRegression(C=1.25 / features.shape[1], max_iter=200))
        logits.append(cross_val_predict(head, features, labels, cv=5, method="decision_function"))
    find_label_issues(labels, softmax(logits, axis=2).mean(0), n_jobs=1)
    return sum(zscore(compute_margin(model_logits, labels)) for model_logits in logits)


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    for ensemble in ENSEMBLES["quick"].values():  # exclude the download from both timings
        timm.create_model(ensemble["model"].removeprefix("timm/"), pretrained=True)
    deepcurl_seconds = time_cli("score", context.cifar_path, "--out", "out", directory=context.work_directory)
    correlation = context.compute_human_correlation(
        -pd.read_parquet(context.work_directory / "out" / "scores.parquet").difficulty
    )
    yield f"DeepCurl, with depth and the report: {deepcurl_seconds:.0f} s, correlation {correlation:.3f}"
    yield "  " + format_job_records(context.work_directory / "out")
    baseline_seconds, margins = time_call(lambda: run_baseline(context))
    correlation = context.compute_human_correlation(margins)
    speedup = baseline_seconds / deepcurl_seconds
    yield f"baseline: {baseline_seconds:.0f} s, correlation {correlation:.3f}; ratio {speedup:.2f}"
