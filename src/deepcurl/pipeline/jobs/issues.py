"""The rules of `issues.smk`: the k-NN graph, duplicates, image quality, leaks and rescoring."""

# These import torch, which a job that runs no network does not need.
__lazy_modules__ = ["deepcurl.pipeline.jobs.networks", "deepcurl.probes.features"]

import hashlib
from pathlib import Path

import numpy as np
import pyarrow as pa

from deepcurl.config.schema import EMBEDDINGS, Architecture, Extraction, KnnEngine
from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.data.grouping import find_first_occurrences, merge_groupings
from deepcurl.issues import duplicates
from deepcurl.issues.duplicate_ranks import compute_file_merits
from deepcurl.issues.image_duplicates import find_image_duplicates
from deepcurl.issues.image_views import ImageViews
from deepcurl.issues.leaks import Leak, Partitions, find_leaks, get_sort_key
from deepcurl.issues.outliers import compute_outlier_distances
from deepcurl.issues.quality import compute_quality_metrics
from deepcurl.issues.rescoring import select_rescoring_rows
from deepcurl.paths import PreparedPaths, StudyPaths
from deepcurl.pipeline.cache import compute_result_key, load_or_compute_result
from deepcurl.pipeline.jobs.networks import compute_frozen_embeddings, load_member, load_prepared
from deepcurl.pipeline.steps import JobContext, ignore_progress
from deepcurl.probes.constants import EMBEDDING_LAYER
from deepcurl.probes.embeddings import concatenate_embeddings, standardize_embeddings
from deepcurl.probes.features import extract_features
from deepcurl.probes.knn.neighbors import (
    Neighbors,
    SharedSearch,
    merge_knn_graphs,
)
from deepcurl.study.embedding_space import load_study_embeddings
from deepcurl.study.feature_store import read_raw_embeddings, read_standardized_embeddings, write_features
from deepcurl.study.image_survey import build_set_matcher, find_identical_rows, serialize_image_views
from deepcurl.study.new_classes import pad_logits
from deepcurl.study.reviewed_dataset import load_reviewed_dataset
from deepcurl.utils.files import read_json, write_file_atomically
from deepcurl.utils.metrics import compute_log_softmax
from deepcurl.utils.parquet import read_arrays, read_metadata, to_arrow_array, write_table

MAX_LEAK_IMAGE_COUNT = 2000


def build_knn_graph(
    context: JobContext,
    ensemble: str,
    architecture: Architecture,
    k: int,
    holdout: float,
    exact_up_to: int,
    knn_engine: KnnEngine = "auto",
) -> None:
    """Write every example's nearest neighbors in the ensemble's embeddings. No label is involved."""
    if not architecture.frozen:
        _write_first_member_embeddings(context, ensemble, architecture)
    vectors = read_standardized_embeddings(context.paths, ensemble, architecture)
    engine_entry = [] if knn_engine == "auto" else [knn_engine]
    key = compute_result_key("search", hashlib.sha256(vectors).hexdigest(), k, holdout, exact_up_to, *engine_entry)

    def write_result(path: Path) -> None:
        search = SharedSearch(vectors, k, holdout, exact_up_to, knn_engine=knn_engine)
        write_table(path, search.candidates._asdict(), {"key": key})

    load_or_compute_result(context.paths.get_ensemble(ensemble).neighbours, key, write_result)


def _write_first_member_embeddings(context: JobContext, ensemble: str, architecture: Architecture) -> None:
    paths, data = context.paths.get_ensemble(ensemble), load_prepared(context, context.paths.data)
    network, images = load_member(context, paths.get_member(0), architecture)
    batches = extract_features(network, images, Extraction(pool=1), architecture.precision, ignore_progress)
    write_features(paths.embedding, data.ids, ({EMBEDDING_LAYER: layers[EMBEDDING_LAYER]} for layers in batches), True)


def detect_image_issues(context: JobContext, architectures: dict[str, Architecture], group_duplicates: bool) -> None:
    """Write what no decision changes: the joint k-NN graph, duplicate groups, quality metrics and outlier distances."""
    paths, data = context.paths, load_prepared_dataset(context.paths.data)
    rows, exact_duplicates = np.arange(len(data)), data.exact_duplicate_index
    if graphs := [Neighbors(**read_arrays(paths.get_ensemble(name).neighbours)) for name in architectures]:
        graph = merge_knn_graphs(graphs, lambda: load_study_embeddings(paths, architectures))
    else:
        graph = Neighbors(np.full((len(data), 1), -np.inf, np.float32), np.full((len(data), 1), -1, np.int32))
    context.progress(0.1)

    columns, metadata = {}, {}
    if data.summary["size"]:
        views = ImageViews.from_images(data.images, context.threads)
        groups, class_changes = find_image_duplicates(
            views, data.labels, exact_duplicates, graph if graphs else None, context.threads
        )
        resolutions = np.ones(len(data))
        if paths.data.resolutions.exists():
            resolutions = read_arrays(paths.data.resolutions)["resolution"]
        columns = serialize_image_views(views) | {
            "file_merit": compute_file_merits(views, resolutions, groups.first_rows),
            "quality_metrics": compute_quality_metrics(data.images, context.threads),
        }
        metadata["class_changes"] = sorted(class_changes)
    else:
        vectors = load_study_embeddings(paths, architectures)
        vectors = np.empty((len(data), 0)) if vectors is None else vectors
        matcher = duplicates.build_embedding_matcher(vectors, vectors, graph)
        groups = duplicates.find_duplicate_groups(exact_duplicates, graph, matcher)
    context.progress(0.8)

    if architectures:
        embeddings = [read_raw_embeddings(paths, name, model) for name, model in architectures.items()]
        reference_rows = np.flatnonzero(groups.first_rows == rows)
        distances = compute_outlier_distances(embeddings, data.labels, reference_rows, rows)
        np.minimum.at(distances, groups.first_rows, distances.copy())  # a rotated copy of a typical image is typical
        columns["outlier_distance"] = distances[groups.first_rows]
    groupings = [find_first_occurrences(data.groups.tolist()), *([groups.first_rows] if group_duplicates else [])]
    columns |= {
        "first_copy": groups.first_rows,
        "duplicate_similarity": groups.similarities,
        "group": merge_groupings(len(data), groupings),
    }
    write_table(paths.neighbours, {"id": data.ids, "rows": graph.rows, "similarities": graph.similarities})
    write_table(paths.survey, columns, metadata)


def detect_leaks(
    context: JobContext, architectures: dict[str, Architecture], extractions: dict[str, Extraction]
) -> None:
    """Write the examples of `against`, `test` and the other splits that share content or a group with the data."""
    paths, data = context.paths, load_prepared_dataset(context.paths.data)
    set_paths = {
        name: paths.get_comparison_set(index) for index, name in enumerate(read_json(paths.attached)["others"])
    }
    sets = {name: load_prepared_dataset(other_paths) for name, other_paths in set_paths.items()}
    leaks = [
        (name, leak)
        for name, other_paths in set_paths.items()
        for leak in find_set_leaks(context, other_paths, architectures, extractions)
    ]
    leaks.sort(key=lambda pair: get_sort_key(pair[1]))
    images = [sets[name].images[leak.other_row] for name, leak in leaks[:MAX_LEAK_IMAGE_COUNT]]
    with write_file_atomically(paths.leak_images) as temporary_path, temporary_path.open("wb") as file:
        np.save(file, np.array(images, np.uint8).reshape(len(images), *data.images.shape[1:]))
    columns = {
        "part": pa.array([name for name, _ in leaks], pa.string()),
        "test_id": pa.array([str(sets[name].ids[leak.other_row]) for name, leak in leaks], pa.string()),
        "id": to_arrow_array(data.ids).take(pa.array([leak.row for _, leak in leaks], pa.int64())),
        "kind": pa.array([leak.kind for _, leak in leaks], pa.string()),
        "similarity": pa.array([leak.similarity for _, leak in leaks], pa.float32()),
    }
    write_table(paths.leaks, columns, {"parts": {name: len(other) for name, other in sets.items()}})


def find_set_leaks(
    context: JobContext,
    other_paths: PreparedPaths,
    architectures: dict[str, Architecture],
    extractions: dict[str, Extraction],
) -> list[Leak]:
    """Return the leaks between the study's data and the prepared set at `other_paths`, strongest first."""
    paths = context.paths
    data, other = load_prepared_dataset(paths.data), load_prepared_dataset(other_paths)
    has_images, row_count = bool(data.summary["size"]), len(data)
    embeddings = [
        _embed_both_sets(context, other_paths, name, architecture, extractions[name])
        for name, architecture in architectures.items()
        if architecture.frozen and architecture.is_precomputed != has_images
    ]
    vectors = concatenate_embeddings(embeddings) if embeddings else None
    del embeddings
    graph, matcher = build_set_matcher(paths, data, other.images, vectors, context.threads)

    identical_rows = find_identical_rows(paths, data, other_paths)
    same_group_rows = read_arrays(other_paths.shared_groups)["row"]
    partitions = Partitions(
        data.exact_duplicate_index,
        read_arrays(paths.survey, ["first_copy"])["first_copy"],
        _read_user_groups(paths, data.ids) if (same_group_rows >= 0).any() else np.arange(row_count),
    )
    return find_leaks(identical_rows, same_group_rows, graph, matcher, partitions)


def _read_user_groups(paths: StudyPaths, ids: np.ndarray) -> np.ndarray:
    """Return the first row of each row's user-defined group. `PreparedDataset.groups` would also merge groups that
    share a duplicate."""
    if not paths.data.index.exists():  # format 1 stored no index
        return load_prepared_dataset(paths.data).groups
    index = read_arrays(paths.data.index, ["id", "group"])
    group_by_id = dict(zip(index["id"].tolist(), index["group"].tolist(), strict=True))
    return find_first_occurrences(map(group_by_id.get, ids.tolist()))


def _embed_both_sets(
    context: JobContext, other_paths: PreparedPaths, ensemble: str, architecture: Architecture, extraction: Extraction
) -> np.ndarray:
    """Return the embeddings of the data followed by the other set's, all standardized by the data's statistics."""
    if architecture.is_precomputed:
        other_embeddings = np.load(other_paths.get_array_path(EMBEDDINGS))
    else:
        other_embeddings = compute_frozen_embeddings(context, other_paths, architecture, extraction)
    embeddings = [read_raw_embeddings(context.paths, ensemble, architecture), other_embeddings]
    return np.concatenate(standardize_embeddings(embeddings, 10, architecture.is_precomputed))


def embed_rescoring_rows(context: JobContext, architecture: Architecture, members: dict[str, int]) -> None:
    """Write a larger backbone's embeddings of the candidate label errors, and of reference rows from each class.

    `members` maps each ensemble to its number of members.
    """
    paths, reviewed = context.paths, load_reviewed_dataset(context.paths)
    data = reviewed.data
    log_probability_sums = np.zeros((len(data), data.class_count), np.float32)
    member_counts = np.zeros((len(data), 1), np.float32)
    for name, member_count in members.items():
        for member in map(paths.get_ensemble(name).get_member, range(member_count)):
            if not read_metadata(member.logits)["diverged"]:
                held_out = read_arrays(member.logits, ["row", "logits"])
                logits = pad_logits(held_out["logits"], data.class_count)
                log_probability_sums[held_out["row"]] += compute_log_softmax(logits)
                member_counts[held_out["row"]] += 1
    member_counts[(member_counts[:, 0] == 0) | reviewed.is_dropped] = np.nan
    candidate_rows, reference_rows = select_rescoring_rows(
        log_probability_sums / member_counts, data.labels, data.groups, reviewed.is_reviewed
    )
    rows = np.union1d(candidate_rows, reference_rows)
    embeddings = compute_frozen_embeddings(context, paths.data, architecture, Extraction(pool=1), rows)
    write_table(paths.second_opinion, {"row": rows, "suspect": np.isin(rows, candidate_rows), "embedding": embeddings})
