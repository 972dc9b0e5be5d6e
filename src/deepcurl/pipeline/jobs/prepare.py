"""The rules of `prepare.smk`: everything that is read, validated or downloaded before any model runs."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from deepcurl.config.schema import EMBEDDINGS, AuxiliaryData, DatasetSettings, ReadOptions, ResizePolicy
from deepcurl.curricula.design import Subset
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.named_splits import LEGACY_ROWS
from deepcurl.errors import DeepCurlError, build_unknown_name_error
from deepcurl.pipeline.steps import JobContext, ignore_progress
from deepcurl.scores import registry
from deepcurl.study.preprocessing import (
    PreprocessingRecord,
    has_trained_members,
    read_preprocessing_record,
    resolve_split,
    write_preprocessing_record,
)
from deepcurl.study.versions import STEP_VERSIONS
from deepcurl.utils.files import is_complete_file, read_json, write_json
from deepcurl.utils.parquet import read_arrays, read_metadata
lazy from deepcurl.curricula.subset_selection import compute_subset_size
lazy from deepcurl.data.dataset import DatasetSummary
lazy from deepcurl.data.dataset_writer import write_precomputed_array
lazy from deepcurl.data.preparation import write_prepared_dataset
lazy from deepcurl.data.source_index import SourceIndex
lazy from deepcurl.data.sources.loading import open_source
lazy from deepcurl.models.hub import save_pretrained_weights
lazy from deepcurl.study.auxiliary_data import write_auxiliary_data
lazy from deepcurl.study.comparison_sets import build_decoder, write_unselected_splits
lazy from deepcurl.study.decisions import update_decisions
lazy from deepcurl.study.migrations.decisions import start_dataset_history
lazy from deepcurl.study.migrations.v1 import rebuild_source_index
lazy from deepcurl.study.new_examples import write_unlabeled_rows
lazy from deepcurl.study.split_groups import find_split_groups

MIN_TEST_EXAMPLE_COUNT = 10


def prepare_dataset(
    context: JobContext,
    source: DatasetSettings,
    framing: ResizePolicy,
    listing: DatasetSource | None = None,
    embed: Callable[..., Any] | None = None,
) -> str:
    """Decode the dataset into `prepared/data`. Return a hash of its content, so that touching a file outdates nothing.

    The API may pass an in-memory source as `listing`, and `embed`, which maps images, their pixel hashes and a progress
    callback to embeddings. The study's previous resize policy replaces `framing` if it reproduces the data that its
    members were trained on.
    """
    paths = context.paths
    start_dataset_history(paths)
    split = resolve_split(paths, source.split)
    dataset_source = listing or open_source(source.data, "data", source.labels_from, source.label_column, split)

    def decode_dataset(policy: ResizePolicy, progress: Callable[[float], None]) -> DatasetSummary:
        find_duplicates = partial(find_split_groups, paths, context.threads) if policy.copies else None
        version = STEP_VERSIONS["prepare"]
        return write_prepared_dataset(
            paths.data, dataset_source, source, policy, context.threads, progress, version, find_duplicates
        )

    previous, policy, summary = read_preprocessing_record(paths), framing, None
    if previous and previous.framing != policy and has_trained_members(paths):
        candidate = decode_dataset(previous.framing, ignore_progress)
        trained_hash = previous.hash
        if not trained_hash and is_complete_file(paths.scores):
            trained_hash = read_metadata(paths.scores)["data_hash"]
        if trained_hash in (None, candidate["hash"]):
            policy, summary = previous.framing, candidate
    summary = summary or decode_dataset(policy, ignore_progress if embed else context.progress)
    is_v1_study = bool(previous and previous.began_in_format_1)
    record = PreprocessingRecord(policy, summary["size"], summary["hash"], is_v1_study, split != LEGACY_ROWS)
    write_preprocessing_record(paths, record)

    create_decoder = partial(build_decoder, summary, policy.crop, context.threads)
    if other_splits := write_unselected_splits(paths, dataset_source, summary, create_decoder):
        summary["other_splits"] = other_splits
        write_json(paths.data.summary, summary)
    if embed:
        pixel_hashes = read_arrays(paths.data.examples, ["pixels"])["pixels"].tolist()
        embeddings = embed(np.load(paths.data.images, "r"), pixel_hashes, context.progress)
        write_precomputed_array(paths.data, summary, EMBEDDINGS, embeddings)
        write_json(paths.data.summary, summary)
    content_hash = hashlib.sha256()
    for path in (paths.data.examples, paths.data.skipped, paths.data.index, paths.data.summary):
        content_hash.update(path.read_bytes())
    write_unlabeled_rows(paths, dataset_source, source, context.threads, embed)
    for path in filter(Path.exists, [paths.data.annotations, paths.unlabeled.examples, paths.unlabeled.summary]):
        content_hash.update(path.read_bytes())
    return content_hash.hexdigest()[:16]


def prepare_auxiliary_data(
    context: JobContext, source: ReadOptions, attachments: AuxiliaryData, needs_test: bool
) -> None:
    """Read and validate the test set, the comparison sets, the votes, the annotations and the extra scores."""
    paths = context.paths
    record, source = read_preprocessing_record(paths), replace(source, split=resolve_split(paths, source.split))
    if paths.data.index.exists():
        index = SourceIndex.read_parquet(paths.data.index)
    else:
        index = rebuild_source_index(paths.data, source.data)
    crop = bool(record and record.framing.crop)
    summary = write_auxiliary_data(
        paths, source, index, attachments, needs_test=needs_test, crop=crop, threads=context.threads
    )
    if not needs_test:  # the students' results stay, so that restoring the curricula trains nothing
        for path in (paths.verdict, paths.curricula, paths.curves):
            path.unlink(missing_ok=True)
    for name in attachments.extra_easy:
        if name not in summary["extra"]:
            raise build_unknown_name_error("score in extra_easy", name, summary["extra"])
    if needs_test and (count := read_json(paths.test.summary)["examples"]) < MIN_TEST_EXAMPLE_COUNT:
        raise DeepCurlError(f"the test set has {count} images of its own, and curricula need {MIN_TEST_EXAMPLE_COUNT}")
    human_scores = list(registry.HUMAN_SCORES) if summary["votes"] else []
    if human_scores and np.isnan(read_arrays(paths.votes, ["reaction_time"])["reaction_time"]).all():
        human_scores.remove("human_reaction_time")
    write_json(paths.attached, {**summary, "human": human_scores})


def apply_decisions(context: JobContext, decisions: str | None, allow_new_classes: bool, source: ReadOptions) -> str:
    """Merge the file `decisions` into the study's store, and write each row's label and action.

    Return a hash of the stored decisions, so that a file which was only saved again outdates no other job.
    """
    return update_decisions(context.paths, decisions, allow_new_classes, source)


def validate_curricula(
    context: JobContext,
    wanted: list[str],
    ensembles: list[str],
    subsets: tuple[Subset, ...] = (),
    custom_columns: tuple[str, ...] = (),
) -> None:
    """Check that the votes or extra scores provide the score names `wanted`, and that `subsets` can hold each class."""
    summary = read_json(context.paths.attached)
    available = [*summary["human"], *registry.name_extra_columns(summary["extra"], ensembles, custom_columns).values()]
    for name in wanted:
        if name not in available:
            raise registry.build_unknown_score_error(name, available)
    if fractions := [subset.keep for subset in subsets if subset.rule not in available]:
        compute_subset_size(read_arrays(context.paths.data.examples, ["label"])["label"], min(fractions))
    write_json(context.paths.checked, wanted)


def fetch_weights(context: JobContext, model: str) -> None:
    """Store the timm `model`'s pretrained weights in the study, so that compute nodes need no network."""
    save_pretrained_weights(model, context.paths.get_pretrained_weights(model))
