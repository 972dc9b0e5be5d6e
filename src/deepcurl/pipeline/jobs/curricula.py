"""The rules of `curricula.smk`: rank the examples, train students in those orders, and compare them with baselines."""

# Only the students need torch.
__lazy_modules__ = [
    "deepcurl.curricula.student",
    "deepcurl.pipeline.jobs.networks",
    "deepcurl.training.checkpoint",
    "deepcurl.training.datasets",
    "deepcurl.training.device",
    "deepcurl.training.linear_heads",
    "deepcurl.training.monitor",
    "torch",
]

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from deepcurl.config.schema import EMBEDDINGS, FROZEN_POOL, Architecture, Curriculum, Extraction, select_fields
from deepcurl.config.serialization import to_cache_key_value
from deepcurl.curricula.design import Entry, Result, Run, Subset, get_effective_settings
from deepcurl.curricula.student import train_student
from deepcurl.pipeline.jobs.networks import build_network, compute_frozen_embeddings
from deepcurl.pipeline.steps import JobContext, ignore_progress
from deepcurl.probes.embeddings import standardize_embeddings
from deepcurl.scores.registry import DEPTH_ORDER, get_column_prefixes
from deepcurl.study.score_store import read_hardness
from deepcurl.study.student_store import StudentStore
from deepcurl.training.checkpoint import Checkpoint
from deepcurl.training.datasets import DeviceDataset, DeviceImageDataset
from deepcurl.training.device import configure_torch
from deepcurl.training.linear_heads import build_head
from deepcurl.training.monitor import TrainingMonitor
from deepcurl.utils.files import is_complete_file, lock_file, write_json
from deepcurl.utils.hashing import create_rng
from deepcurl.utils.parquet import read_arrays, read_provenance, write_rows, write_table
from deepcurl.utils.ranking import sort_easiest_first
from deepcurl.utils.tasks import Task, acquire_lock

ARM_SCHEMA = {
    **dict.fromkeys(("curriculum", "score", "schedule", "order", "pacing"), str),
    **dict.fromkeys(("a", "b", "keep"), float),
    "steps": int,
    "model": str,
    "arm": int,
}
TEST_RESULT_SCHEMA = {**dict.fromkeys(("gain", "low", "high", "p", "p_holm"), float), "verdict": str}
RUNS_SCHEMA = {
    **ARM_SCHEMA,
    "seed": int,
    "phase": str,
    **dict.fromkeys(("val_accuracy", "test_accuracy", "test_top5"), float),
    "diverged": bool,
    "settings": str,
}
CURVES_SCHEMA = {"arm": int, "seed": int, "step": int, "val_accuracy": float}
VERDICT_SCHEMA = {
    **ARM_SCHEMA,
    "seeds": int,
    **dict.fromkeys(("test_accuracy", "test_low", "test_high"), float),
    "against": str,
    "rival_arm": int,
    "rival_accuracy": float,
    **TEST_RESULT_SCHEMA,
    "settings": str,
}
SUBSETS_SCHEMA = {
    **{name: dtype for name, dtype in ARM_SCHEMA.items() if name not in ("schedule", "pacing", "a", "b")},
    **dict.fromkeys(("series", "examples", "seeds"), int),
    **{f"{arm}_{name}": float for arm in ("test", "random", "all") for name in ("accuracy", "low", "high")},
    "margin": float,
    **TEST_RESULT_SCHEMA,
    "smallest": bool,
}


def write_ranks(context: JobContext, subsets: tuple[Subset, ...] = ()) -> None:
    """Write each example's rank by each score, 0 for the easiest, and an order that begins with each of `subsets`."""
    paths = context.paths
    metadata, difficulties = read_provenance(paths.scores), read_hardness(paths.scores)
    for prefix in get_column_prefixes(list(metadata["settings"]["ensembles"])).values():
        if (training_depth := difficulties.get(f"{prefix}prediction_depth_train")) is not None:
            difficulties[prefix + DEPTH_ORDER] = training_depth + difficulties[f"{prefix}prediction_depth_val"]
    seed = metadata["settings"]["seed"]
    ranks = {
        name: np.argsort(sort_easiest_first(values, create_rng(seed, "ties", name)))
        for name, values in difficulties.items()
    }
    metadata["columns"] = {
        name: {"high": "hard", "meaning": f"The rank by {name}; 0 is the easiest."} for name in ranks
    }
    metadata["missing"] = {name: int(np.isnan(values).sum()) for name, values in difficulties.items()}
    if selected_subsets := [subset for subset in subsets if subset.rule not in difficulties]:
        from deepcurl.study.subsets import compute_subset_orders  # as in `write_verdict`

        metadata["subsets"] = {}
        for name, (rows, size) in compute_subset_orders(paths, selected_subsets, seed).items():
            ranks[name], metadata["missing"][name], metadata["subsets"][name] = np.argsort(rows), 0, size
            metadata["columns"][name] = {"high": "hard", "meaning": f"The ranks under {size} are this subset."}
    write_table(paths.ranks, {**read_arrays(paths.scores, ["id"]), **ranks}, metadata)


def train_students(
    context: JobContext, phase: str, batch: str, entries: list[Entry], seed: int, deterministic: bool
) -> Task[None]:
    """Train a batch of student runs. A run's result file is named by its key, and is never computed twice."""
    device = configure_torch(context.threads, deterministic)
    store = context.get_shared("student store", lambda: StudentStore(context.paths, seed, deterministic))
    finished_keys: list[str] = []

    def update_progress(fraction: float) -> None:
        context.progress((len(finished_keys) + fraction) / len(entries))

    for entry in entries:
        run = store.select_run(entry)
        path = store.get_result_path(run)
        with (yield from acquire_lock(context.paths.state / "students" / path.stem)):  # two arms can select one cell
            if not is_complete_file(path):
                checkpoint = Checkpoint(path.with_suffix(".pt"), path.stem)
                monitor = TrainingMonitor(_describe_run(run, path.stem), context.log, context.report_model)
                result = yield from _start_student(context, store, run, device, checkpoint, update_progress, monitor)
                write_json(path, {"run": to_cache_key_value(run), "result": result, "segments": monitor.segments})
            path.with_suffix(".pt").unlink(missing_ok=True)
        finished_keys.append(path.stem)
        context.report_finished_runs(len(finished_keys))
    write_json(context.paths.get_student_batch(phase, batch), finished_keys)


def _describe_run(run: Run, key: str) -> str:
    """Return a label such as `student 3f2a9c (paced, easy_first, seed 0)`. The run's result file is named by `key`."""
    parts = [run.student.schedule, get_effective_settings(run.student)["order"], f"seed {run.seed}"]
    return f"student {key[:6]} ({', '.join(filter(None, parts))})"


def _start_student(
    context: JobContext,
    store: StudentStore,
    run: Run,
    device: torch.device,
    checkpoint: Checkpoint,
    progress: Callable[[float], None],
    monitor: TrainingMonitor,
) -> Task[Result]:
    student, rows = store.get_training_rows(run)
    seed = int(create_rng(store.seed, "student", run.seed).integers(2**31))  # the same for every arm, which pairs them
    if student.frozen:
        architecture = select_fields(Architecture, student)
        data, test = context.get_shared(architecture, lambda: _load_embeddings(context, store, architecture, device))
        model = build_head(student.head, data.values.shape[1], store.data.class_count, seed, device)
    else:
        model = network = build_network(store.paths, student, store.data, seed, device)
        images, test = context.get_shared(
            ("student images", network.size),
            lambda: [DeviceImageDataset(dataset, network.size, "none", device) for dataset in (store.data, store.test)],
        )
        data = images.copy_with_augmentation(student.augment)
    return train_student(
        model, data, test, store.held_out, student, rows, seed, checkpoint, progress, context.cuda_graphs, monitor
    )


def _load_embeddings(
    context: JobContext, store: StudentStore, architecture: Architecture, device: torch.device
) -> list[DeviceDataset]:
    """Return the standardized embeddings of the data and of the test set."""
    all_paths = context.paths.data, context.paths.test
    if architecture.is_precomputed:
        embeddings = [np.load(paths.get_array_path(EMBEDDINGS)) for paths in all_paths]
    else:
        context, extraction = replace(context, progress=ignore_progress), Extraction(pool=FROZEN_POOL)
        with lock_file(context.paths.state / "students" / "embedding"):  # the jobs that wait then find them cached
            embeddings = [compute_frozen_embeddings(context, paths, architecture, extraction) for paths in all_paths]
    embeddings = standardize_embeddings(embeddings, store.data.class_count, architecture.is_precomputed)
    datasets = store.data, store.test
    return [DeviceDataset(values, dataset.labels, device) for values, dataset in zip(embeddings, datasets, strict=True)]


def write_verdict(context: JobContext, curricula: dict[str, Curriculum], seed: int, deterministic: bool) -> None:
    """Write the student runs, their learning curves, and the significance tests against the baselines."""
    # Imported here because it needs SciPy, which a node that only trains students may lack.
    from deepcurl.curricula.comparison import build_comparison_tables

    paths = context.paths
    store = StudentStore(paths, seed, deterministic)
    counts = {f"{name}_examples": len(rows) for name, rows in store.held_out._asdict().items()}
    counts["leaked_examples"] = int(store.is_leaked.sum())
    tables = build_comparison_tables(
        curricula, store.read_result, counts["test_examples"], store.count_training_examples
    )
    metadata = read_provenance(paths.ranks) | counts
    metadata |= {"test_hash": store.test.summary["hash"], "curricula": to_cache_key_value(curricula)}
    write_rows(paths.curves, tables.curves, CURVES_SCHEMA, metadata)
    write_rows(paths.verdict, tables.verdicts, VERDICT_SCHEMA, metadata)
    write_rows(paths.shares, tables.shares, SUBSETS_SCHEMA, metadata)
    write_rows(paths.curricula, tables.runs, RUNS_SCHEMA, metadata)
