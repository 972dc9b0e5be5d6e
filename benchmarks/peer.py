"""C-score, forgetting and prediction depth, end to end, by aucurriculum and by DeepCurl.

Both start from the same images on disk and train five CIFAR ResNet-18s, each on a stratified 8:2 split, with the thesis
recipe, on all cores or the GPU. Both probe the input, the stem, each block and the softmax with 30 neighbours.

DeepCurl is one `deepcurl run all_scores` on an .npz, in its default precision, and computes its other scores too.

aucurriculum reads one .npy per image and works in float32. `aucurriculum train` trains the members once, and one
`aucurriculum curriculum` computes three scores from each member's checkpoints:

- It has no C-score. `CELoss` on the held-out fifth is the cross-validated loss, the nearest. Its `CVLoss` gives the
  same, but trains five models that its other scores cannot use.
- It has no forgetting. `FirstIteration` on the training split is the nearest, and is DeepCurl's `learned_epoch`.
- `PredictionDepth` on the training split only, since it cannot probe held-out images against training ones. It pools
  to a size and not to a side, so it gets one that leaves it fewer features in all than DeepCurl's 4 × 4.

It keeps the augmentation on while it scores a training split. It saves a checkpoint only after a validation, so it
validates on two images. Progress bars, saved outputs, figure files and correlations are off. It averages members by row
number, which suits only equal splits, so they are averaged here, outside the timing. Scoring fewer members would cost
it less, but no set-up avoids the training: the ratio to that alone is a lower bound.
"""

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks import pytorch_baseline
from benchmarks.common import BenchmarkContext, format_median, run_workflow, time_call

IMAGE_COUNT = 3200
WIDTH = 16
EPOCH_COUNT = 8
MEMBER_COUNT = 5

PROJECT_TEMPLATE = Path(__file__).with_name("peer_project")
PEER_ENVIRONMENT = Path.home() / ".cache" / "deepcurl-bench" / "peer"
# For each aucurriculum score: the DeepCurl score that it substitutes for, then the most similar one.
COUNTERPARTS = {
    "CELoss": ["c_score", "loss"],
    "FirstIteration": ["forgetting", "learned_epoch"],
    "PredictionDepth": ["prediction_depth_train"],
}


def install_peer() -> None:
    """Create aucurriculum's virtual environment, unless it already has the current requirements."""
    required, installed = PROJECT_TEMPLATE / "requirements.txt", PEER_ENVIRONMENT / "requirements.txt"
    if not installed.exists() or installed.read_text() != required.read_text():
        subprocess.run([sys.executable, "-m", "venv", PEER_ENVIRONMENT], check=True)
        subprocess.run([PEER_ENVIRONMENT / "bin" / "pip", "install", "--quiet", "-r", required], check=True)
        shutil.copy(required, installed)


def write_project(project: Path, images: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> None:
    shutil.copytree(PROJECT_TEMPLATE, project)
    shutil.copy(pytorch_baseline.__file__, project)
    files = project / "data" / "images"
    files.mkdir(parents=True)
    table = pd.DataFrame({"file": [f"{row}.npy" for row in range(len(labels))], "label": labels})
    for name, image in zip(table["file"], images, strict=True):
        np.save(files / name, np.ascontiguousarray(image.transpose(2, 0, 1)))
    for member in range(MEMBER_COUNT):
        split = project / "data" / str(member)
        split.mkdir()
        (split / "default").symlink_to(files.resolve())
        training_seconds = table[folds != member]
        for name, part in {
            "train": training_seconds,
            "dev": training_seconds[:2],
            "test": table[folds == member],
        }.items():
            part.to_csv(split / f"{name}.csv", index=False)


def time_peer_command(command: str, project: Path, **overrides: object) -> float:
    """Run `aucurriculum command` in `project` with Hydra `overrides`, and return the seconds."""
    overrides["device"] = "cuda:0" if torch.cuda.is_available() else "cpu"
    settings = [f"{key}={value}" for key, value in overrides.items()]
    arguments = [PEER_ENVIRONMENT / "bin" / "aucurriculum", command, *settings, "plotting.filetypes=[]"]
    environment = os.environ | {"PATH": f"{PEER_ENVIRONMENT / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    seconds, result = time_call(
        lambda: subprocess.run(arguments, cwd=project, env=environment, capture_output=True, text=True)
    )
    if result.returncode:
        raise RuntimeError(f"aucurriculum {command} failed:\n{result.stderr}")
    return seconds


def list_run_directories(project: Path) -> list[Path]:
    """Return the members' directories in order. Their names differ only in the seed."""
    return sorted(path.parent for path in project.glob("results/default/training/*/metrics.csv"))


def run_peer(project: Path) -> tuple[float, float]:
    """Return the seconds of training and of scoring."""
    steps = EPOCH_COUNT * math.ceil((IMAGE_COUNT - IMAGE_COUNT // MEMBER_COUNT) / pytorch_baseline.BATCH_SIZE)
    training_seconds = time_peer_command(
        "train",
        project,
        seed=f"range({MEMBER_COUNT})",
        iterations=EPOCH_COUNT,
        steps=steps,
        width=WIDTH,
        batch_size=pytorch_baseline.BATCH_SIZE,
    )
    runs = [run.name for run in list_run_directories(project)]
    return training_seconds, time_peer_command(
        "curriculum", project, runs=runs, embedding_size=32 * WIDTH, batch_size=pytorch_baseline.BATCH_SIZE
    )


def read_peer_score(project: Path, name: str) -> np.ndarray:
    """Return each image's mean over the members that scored it. Higher is harder."""
    table = pd.concat(map(pd.read_csv, project.glob(f"results/default/curriculum/{name}/*/scores.csv")))
    return table["scores"].groupby(table["file"].str.removesuffix(".npy").astype(int)).mean().to_numpy()


@torch.no_grad()
def compute_peer_accuracy(project: Path, images: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> float:
    """Return the held-out accuracy of the final weights. aucurriculum reports that of its best validation epoch."""
    inputs = torch.from_numpy((images / 255 - pytorch_baseline.MEAN) / pytorch_baseline.STD).float().permute(0, 3, 1, 2)
    model = torch.nn.ModuleDict({"layers": pytorch_baseline.build_resnet18(WIDTH, int(labels.max()) + 1)}).eval()
    predictions = np.empty_like(labels)
    for member, run in enumerate(list_run_directories(project)):
        model.load_state_dict(torch.load(run / f"epoch_{EPOCH_COUNT}" / "model.pt", "cpu", weights_only=True))
        predictions[folds == member] = model["layers"](inputs[folds == member]).argmax(1).numpy()
    return float((predictions == labels).mean())


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    install_peer()
    subprocess.run(
        [PEER_ENVIRONMENT / "bin" / "python", "-c", "import autrainer.training"], check=True
    )  # warms the cache
    images, labels = (array[:IMAGE_COUNT] for array in context.load_cifar())
    folds = labels.argsort(kind="stable").argsort() % MEMBER_COUNT
    data = (context.work_directory / "images.npz").resolve()
    np.savez(data, images=images, labels=labels)
    ensemble = {
        "model": "resnet18",
        "width": WIDTH,
        "members": MEMBER_COUNT,
        "epochs": EPOCH_COUNT,
        "holdout": 1 / MEMBER_COUNT,
    }
    settings = {"data": data, "ensembles": {"resnet18": ensemble | {"recipe": "thesis", "augment": "crop_flip"}}}

    yield f"{IMAGE_COUNT:,} images, {MEMBER_COUNT} ResNet-18s of width {WIDTH}, {EPOCH_COUNT} epochs"
    times = []
    for repeat in range(context.repeat_count):
        project = context.work_directory / f"aucurriculum{repeat}"
        write_project(project, images, labels, folds)
        seconds, study_directory = run_workflow(
            settings, context.work_directory / f"deepcurl{repeat}", target="all_scores"
        )
        times.append((seconds, *run_peer(project)))
    deepcurl_seconds, training_seconds, scoring_seconds = np.array(times).T
    peer_seconds = training_seconds + scoring_seconds
    training_median = format_median(training_seconds.tolist())
    yield f"aucurriculum: {format_median(peer_seconds.tolist())} s, of which training {training_median} s"
    yield f"DeepCurl: {format_median(deepcurl_seconds.tolist())} s"
    training_ratio = format_median((training_seconds / deepcurl_seconds).tolist())
    yield f"ratio: {format_median((peer_seconds / deepcurl_seconds).tolist())}×; to training only: {training_ratio}×"

    scores = pd.read_parquet(study_directory / "scores.parquet")
    accuracy = compute_peer_accuracy(project, images, labels, folds)
    yield f"held-out accuracy: aucurriculum {accuracy:.3f}, DeepCurl {scores['c_score'].mean():.3f}"

    def format_correlation(name: str, values: np.ndarray) -> str:
        correlation = context.compute_human_correlation(values if name == "c_score" else -values, slice(IMAGE_COUNT))
        return f"{name} {correlation:.3f}"

    for name, columns in COUNTERPARTS.items():
        correlations = ", ".join(format_correlation(column, scores[column].to_numpy()) for column in columns)
        peer_correlation = format_correlation(name, read_peer_score(project, name))
        yield f"Spearman with annotators: aucurriculum {peer_correlation}; DeepCurl {correlations}"
