"""The rules of `frozen.smk`: run a frozen backbone once, then train and probe a head for each member."""

# These import torch, which neither the probes nor a user's probabilities need.
__lazy_modules__ = [
    "deepcurl.pipeline.jobs.networks",
    "deepcurl.probes.features",
    "deepcurl.training.datasets",
    "deepcurl.training.device",
    "deepcurl.training.environment",
    "deepcurl.training.linear_heads",
    "deepcurl.training.monitor",
    "deepcurl.training.trainer",
]

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from deepcurl.config.schema import PROBABILITIES, Architecture, Ensemble, Extraction, Membership, Probing, Training
from deepcurl.data.splits import Split
from deepcurl.paths import MemberPaths
from deepcurl.pipeline.cache import compute_result_key, load_or_compute_result
from deepcurl.pipeline.jobs.networks import iterate_frozen_layers
from deepcurl.pipeline.steps import JobContext
from deepcurl.probes.constants import EMBEDDING_LAYER, SOFTMAX_LAYER
from deepcurl.probes.features import to_float16_array
from deepcurl.probes.knn import engines
from deepcurl.probes.knn.neighbors import Neighbors, SharedSearch, find_nearest_neighbors
from deepcurl.probes.member import LayerVotes
from deepcurl.study.feature_store import read_layer, read_layer_names, read_standardized_embeddings, write_features
from deepcurl.study.member_store import (
    create_layer_votes,
    write_head_weights,
    write_member_outputs,
    write_probe_outputs,
)
from deepcurl.study.reviewed_dataset import ReviewedDataset, load_reviewed_dataset, replace_classes
from deepcurl.study.training_records import add_training_records
from deepcurl.training.datasets import DeviceDataset
from deepcurl.training.device import MAX_WORKER_COUNT, configure_torch, map_with_torch_threads, preserve_torch_state
from deepcurl.training.environment import describe_environment
from deepcurl.training.head_weights import HeadWeights
from deepcurl.training.linear_heads import HeadGroup, get_head_group, get_head_weights
from deepcurl.training.member_outputs import MemberOutputs
from deepcurl.training.monitor import TrainingMonitor
from deepcurl.training.trainer import predict_logits
from deepcurl.utils.files import is_complete_file, write_json
from deepcurl.utils.hashing import compute_hash
from deepcurl.utils.parallel import map_ordered
from deepcurl.utils.parquet import has_key, read_arrays, read_metadata


def extract_backbone_features(
    context: JobContext, ensemble: str, architecture: Architecture, extraction: Extraction
) -> None:
    """Write the backbone's `features.parquet`, which all members share. No label enters its key."""
    ids, pixel_hashes = read_arrays(context.paths.data.examples, ["id", "pixels"]).values()
    key = compute_result_key("backbone", ids.tolist(), pixel_hashes.tolist(), architecture, extraction)

    def write_result(path: Path) -> None:
        with preserve_torch_state():
            device = configure_torch(context.threads)

            def record_runtime(runtime: str, precision: str, weights_hash: str) -> None:
                environment = describe_environment(device, architecture.precision)
                environment |= {"precision": precision, "runtime": runtime}
                entry = {"weights_hash": weights_hash, "environment": environment}
                add_training_records(context.paths, ("backbone", ensemble), {key: entry})

            batches = iterate_frozen_layers(
                context.paths,
                context.paths.data,
                architecture,
                extraction,
                device,
                context.progress,
                None,
                record_runtime,
            )
            write_features(path, ids, batches, key=key)

    load_or_compute_result(context.paths.get_ensemble(ensemble).features, key, write_result)


def train_heads(context: JobContext, ensemble: str, training: Training, membership: Membership, seed: int) -> None:
    """Train each member's head on the shared embeddings and the reviewed labels, unless its key is unchanged."""
    paths, reviewed = context.paths.get_ensemble(ensemble), load_reviewed_dataset(context.paths)
    data = reviewed.data
    if training.is_precomputed:
        inputs_key = data.summary["arrays"][training.model]
    else:
        inputs_key = read_metadata(paths.features)["key"]
    names_hash = compute_hash(data.ids.tolist(), data.summary["classes"])  # the members' files contain them
    labels_hash = hashlib.sha256(np.stack([data.labels, data.groups, reviewed.is_dropped])).hexdigest()
    splits = [Split.from_member(seed, index, membership.holdout) for index in range(membership.members)]
    keys = {
        split: compute_result_key("heads", inputs_key, data.fingerprint, names_hash, labels_hash, training, split)
        for split in splits
    }
    if training.model == PROBABILITIES:
        outputs = MemberOutputs.from_probabilities(np.load(context.paths.data.get_array_path(PROBABILITIES)))
        source_data = replace_classes(data, data.summary["classes"][: reviewed.source_class_count])
        write_member_outputs(paths.get_member(0), source_data, _remove_dropped_rows(outputs, reviewed), keys[splits[0]])
    else:
        with preserve_torch_state():
            _train_pending_heads(context, ensemble, reviewed, training, keys, len(membership.holdout))
    write_json(paths.heads, list(keys.values()))


def _remove_dropped_rows(outputs: MemberOutputs, reviewed: ReviewedDataset) -> MemberOutputs:
    is_retained = ~reviewed.is_dropped[outputs.held_out_rows]
    return replace(outputs, held_out_rows=outputs.held_out_rows[is_retained], logits=outputs.logits[is_retained])


def _train_pending_heads(
    context: JobContext,
    ensemble: str,
    reviewed: ReviewedDataset,
    training: Training,
    keys: dict[Split, str],
    holdout_count: int,
) -> None:
    paths, data = context.paths.get_ensemble(ensemble), reviewed.data

    def is_current(split: Split) -> bool:
        member = paths.get_member(split.member)
        has_softmax = training.is_precomputed or is_complete_file(member.features)
        has_keys = has_key(member.logits, keys[split]) and has_key(member.head, keys[split])
        return has_keys and is_complete_file(member.dynamics) and has_softmax

    pending_splits = [split for split in keys if not is_current(split)]
    embeddings = _load_head_inputs(context, ensemble, reviewed, training)
    groups = _train_head_groups(context, ensemble, reviewed, training, embeddings, pending_splits, holdout_count)
    for results, monitor in groups:
        add_training_records(context.paths, ("heads", ensemble), {keys[split]: monitor.segments for split in results})
        for split, (head, outputs) in results.items():
            member = paths.get_member(split.member)
            member.logits.unlink(missing_ok=True)  # it carries the key, and is written last
            if not training.is_precomputed:  # the softmax is the last layer of prediction depth
                batches = predict_logits(head, embeddings, "float32")
                softmax = ({SOFTMAX_LAYER: to_float16_array(logits.softmax(1))} for logits in batches)
                write_features(member.features, data.ids, softmax)
            write_head_weights(member, get_head_weights(head), keys[split])
            write_member_outputs(member, data, outputs, keys[split])


def refit_heads(
    context: JobContext, ensemble: str, reviewed: ReviewedDataset, settings: Ensemble, splits: list[Split]
) -> list[tuple[HeadWeights, MemberOutputs]]:
    """Train the heads of `splits` as `train_heads` does, and return them. No file is written."""
    with preserve_torch_state():
        embeddings = _load_head_inputs(context, ensemble, reviewed, settings)
        groups = _train_head_groups(context, ensemble, reviewed, settings, embeddings, splits, len(settings.holdout))
        return [(get_head_weights(head), outputs) for results, _ in groups for head, outputs in results.values()]


def _load_head_inputs(
    context: JobContext, ensemble: str, reviewed: ReviewedDataset, training: Training
) -> "DeviceDataset":
    device = configure_torch(1 if training.chance_forgetting else min(context.threads, MAX_WORKER_COUNT))
    embeddings = read_standardized_embeddings(context.paths, ensemble, training, reviewed.data.class_count)
    return DeviceDataset(embeddings, reviewed.data.labels, device)


def _train_head_groups(
    context: JobContext,
    ensemble: str,
    reviewed: ReviewedDataset,
    training: Training,
    embeddings: "DeviceDataset",
    requested_splits: list[Split],
    holdout_count: int,
) -> Iterator[tuple[dict[Split, tuple[Any, MemberOutputs]], "TrainingMonitor"]]:
    """For each group of heads, yield the module and the outputs of its `requested_splits`, and its monitor."""
    data, is_retained = reviewed.data, ~reviewed.is_dropped
    groups = list(
        dict.fromkeys(get_head_group(split, holdout_count, data.class_count, training) for split in requested_splits)
    )
    fraction_by_seed: dict[int, float] = {}

    def update_progress(seed: int, fraction: float) -> None:
        fraction_by_seed[seed] = fraction
        context.progress(0.95 * sum(list(fraction_by_seed.values())) / len(groups))  # other threads add entries

    def build_head_group(splits: tuple[Split, ...]) -> HeadGroup:
        is_held_out = np.ones((len(data), len(splits)), bool)  # every head holds out the dropped rows
        masks = [split.get_held_out_mask(data.labels[is_retained], data.groups[is_retained]) for split in splits]
        is_held_out[is_retained] = np.stack(masks, 1)
        return HeadGroup(embeddings, is_held_out, data.class_count, training, splits[0].model_seed)

    def train_head_group(group: tuple[tuple[Split, ...], HeadGroup]) -> tuple[dict[Split, Any], TrainingMonitor]:
        splits, heads = group
        members = [split.member for split in splits if split in requested_splits]
        label = f"members {members[0]} to {members[-1]}" if members[1:] else f"member {members[0]}"
        monitor = TrainingMonitor(f"{ensemble} {label}", context.log, context.report_model)
        results = heads.train_heads(partial(update_progress, heads.seed), monitor)
        return {
            split: (head, _remove_dropped_rows(outputs, reviewed))
            for split, (head, outputs) in zip(splits, results, strict=True)
            if split in requested_splits
        }, monitor

    head_groups = ((splits, build_head_group(splits)) for splits in groups)
    return map_with_torch_threads(train_head_group, head_groups, embeddings.device)


def probe_heads(
    context: JobContext, ensemble: str, membership: Membership, probing: Probing, architecture: Architecture
) -> None:
    """Write the k-NN votes and cosines of the members with the first holdout. A shared layer is searched only once.

    Precomputed embeddings have no earlier layers, and so no prediction depth.
    """
    paths, data = context.paths.get_ensemble(ensemble), load_reviewed_dataset(context.paths).data
    has_depth = not architecture.is_precomputed
    indices = range(0, membership.members, len(membership.holdout))
    votes_by_member = {member: create_layer_votes(member, data) for member in map(paths.get_member, indices)}
    embeddings = read_standardized_embeddings(context.paths, ensemble, architecture, data.class_count)
    engine = engines.select_engine(probing.knn_engine)
    layers = [*(read_layer_names(paths.features) if has_depth else []), EMBEDDING_LAYER]
    for layer_index, layer in enumerate(layers):
        context.progress(layer_index / (len(layers) + 2))
        if layer == EMBEDDING_LAYER:  # the rule `search` has found its neighbors
            vectors, candidates = embeddings, Neighbors(**read_arrays(paths.neighbours))
        else:
            vectors, candidates = read_layer(paths.features, layer), None
        search = SharedSearch(vectors, probing.k, membership.holdout[0], probing.exact_up_to, candidates, engine)
        list(map_ordered(partial(_add_votes, search, layer, has_depth), votes_by_member.values(), context.threads))

    def finish_member(member: MemberPaths) -> None:
        votes = votes_by_member[member]
        if has_depth:
            softmax, training_rows = read_layer(member.features, SOFTMAX_LAYER), np.flatnonzero(votes.training)
            neighbors = find_nearest_neighbors(
                softmax, training_rows, probing.k, probing.exact_up_to, knn_engine=engine
            )
            votes.add_layer(SOFTMAX_LAYER, neighbors)
        write_probe_outputs(context.paths, member, data, votes, embeddings, probing)

    list(map_ordered(finish_member, votes_by_member, context.threads))
    write_json(paths.probes, list(indices))
    context.notify(engines.describe_engine(engine))


def _add_votes(search: SharedSearch, layer: str, has_depth: bool, votes: LayerVotes) -> None:
    neighbors = search.select_neighbors(votes.training)
    if has_depth:
        votes.add_layer(layer, neighbors)
    if layer == EMBEDDING_LAYER:
        votes.add_last_hidden_layer(neighbors)
