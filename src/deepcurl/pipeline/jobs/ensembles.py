"""The rules of `ensembles.smk`: train a member, extract its features, and probe its layers."""

import shutil
from collections.abc import Iterator

import numpy as np
import torch

from deepcurl.config.schema import Architecture, Extraction, Probing, Training
from deepcurl.data.splits import Split
from deepcurl.paths import MemberPaths
from deepcurl.pipeline.cache import compute_member_key
from deepcurl.pipeline.jobs.networks import build_network, load_images, load_member, load_prepared
from deepcurl.pipeline.steps import JobContext
from deepcurl.probes.constants import EMBEDDING_LAYER, GRADIENT_NORM, SOFTMAX_LAYER
from deepcurl.probes.features import extract_features, iterate_layers
from deepcurl.probes.knn import engines
from deepcurl.probes.knn.neighbors import find_nearest_neighbors
from deepcurl.study.feature_store import read_layer, read_layer_names, write_features
from deepcurl.study.member_store import create_layer_votes, write_member_outputs, write_probe_outputs
from deepcurl.study.training_records import add_training_records
from deepcurl.training.checkpoint import Checkpoint
from deepcurl.training.device import configure_torch, preserve_torch_state
from deepcurl.training.member import train_member
from deepcurl.training.monitor import TrainingMonitor
from deepcurl.utils.files import link_or_copy_file, write_file_atomically
from deepcurl.utils.parquet import read_arrays
from deepcurl.utils.tasks import Task


def train_ensemble_member(
    context: JobContext, ensemble: str, training: Training, split: Split, deterministic: bool, twin: str | None
) -> Task[None]:
    """Train the member of `split`, and write its weights, held-out logits and training dynamics.

    `twin` names an ensemble that has already trained an identical member, whose checkpoint is copied.
    """
    device = configure_torch(context.threads, deterministic)
    paths = context.paths.get_ensemble(ensemble).get_member(split.member)
    data = load_prepared(context, context.paths.data)
    key = compute_member_key(data, training, split, deterministic)
    if twin:
        with write_file_atomically(paths.checkpoint) as temporary_path:
            shutil.copyfile(context.paths.get_ensemble(twin).get_member(split.member).weights, temporary_path)
    network = build_network(context.paths, training, data, split.model_seed, device)
    images = load_images(context, context.paths.data, network.size, device).copy_with_augmentation(training.augment)
    monitor = TrainingMonitor(f"{ensemble} member {split.member}", context.log, context.report_model)
    outputs = yield from train_member(
        network,
        images,
        split.get_held_out_mask(data.labels, data.groups),
        training,
        split.model_seed,
        Checkpoint(paths.checkpoint, key),
        context.progress,
        context.cuda_graphs,
        monitor,
    )
    add_training_records(context.paths, ("train", ensemble, str(split.member)), {key: monitor.segments})
    # The weights are a link to the finished checkpoint, so deleting them never retrains a member.
    link_or_copy_file(paths.checkpoint, paths.weights)
    write_member_outputs(paths, data, outputs, key)


@preserve_torch_state()
def extract_member_features(
    context: JobContext, ensemble: str, member: int, architecture: Architecture, extraction: Extraction
) -> None:
    """Write `features.parquet`: every example's output at each of the member's probed layers."""
    paths = context.paths.get_ensemble(ensemble).get_member(member)
    network, images = load_member(context, paths, architecture)
    batches = extract_features(network, images, extraction, architecture.precision, context.progress)
    write_features(paths.features, load_prepared(context, context.paths.data).ids, batches)


@preserve_torch_state()
def probe_member(
    context: JobContext,
    ensemble: str,
    member: int,
    architecture: Architecture,
    extraction: Extraction,
    probing: Probing,
    keep: bool,
) -> None:
    """Write the member's k-NN votes at each layer, and its cosines with the class vectors.

    With `keep`, the layers are read from `features.parquet`. Otherwise they are computed, and never written.
    """
    paths = context.paths.get_ensemble(ensemble).get_member(member)
    data = load_prepared(context, context.paths.data)
    if keep:
        configure_torch(context.threads)
        layers = _read_layers(paths)
    else:
        network, images = load_member(context, paths, architecture)
        layers = iterate_layers(network, images, extraction, architecture.precision, context.progress)
    engine = engines.select_engine(probing.knn_engine, allow_worker=True)
    votes = create_layer_votes(paths, data)
    training_rows = np.flatnonzero(votes.training)
    unprobed_outputs: dict[str, np.ndarray] = {}
    for name, values in layers:
        if name in (EMBEDDING_LAYER, GRADIENT_NORM):
            unprobed_outputs[name] = values.cpu().numpy()
        else:
            neighbors = find_nearest_neighbors(values, training_rows, probing.k, probing.exact_up_to, knn_engine=engine)
            votes.add_layer(name, neighbors)
            if name != SOFTMAX_LAYER:
                last_hidden_neighbors = neighbors
        del values  # before the next forward pass allocates its layers
    votes.add_last_hidden_layer(last_hidden_neighbors)
    embeddings, gradient_norms = unprobed_outputs[EMBEDDING_LAYER], unprobed_outputs.get(GRADIENT_NORM)
    write_probe_outputs(context.paths, paths, data, votes, embeddings, probing, gradient_norms)
    context.notify(engines.describe_engine(engine))


def _read_layers(paths: MemberPaths) -> Iterator[tuple[str, torch.Tensor]]:
    for name in [*read_layer_names(paths.features), EMBEDDING_LAYER]:
        yield name, torch.from_numpy(read_layer(paths.features, name))
    for name, values in read_arrays(paths.features, [GRADIENT_NORM]).items():
        yield name, torch.tensor(values)
