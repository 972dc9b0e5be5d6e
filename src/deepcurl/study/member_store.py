"""The Parquet files of an ensemble member: written by training and probing, and read by scoring."""

from collections.abc import Sequence

import numpy as np

from deepcurl.config.schema import Ensemble, Probing
from deepcurl.data.dataset import PreparedDataset
from deepcurl.data.splits import Split
from deepcurl.paths import EnsemblePaths, MemberPaths, StudyPaths
from deepcurl.probes.constants import GRADIENT_NORM
from deepcurl.probes.member import LayerVotes, compute_class_cosines, compute_held_out_cosines
from deepcurl.scores.formulas import compute_vote_fractions
from deepcurl.scores.inputs import MemberArtifacts
from deepcurl.study.reviewed_dataset import read_votes
from deepcurl.training.head_weights import HeadWeights
from deepcurl.training.member_outputs import MemberOutputs
from deepcurl.utils import metrics
from deepcurl.utils.parquet import has_key, read_arrays, read_metadata, write_table


def write_member_outputs(paths: MemberPaths, data: PreparedDataset, outputs: MemberOutputs, key: str) -> None:
    """Write the training dynamics and the held-out logits in `outputs`, with the cache key `key`.

    The logits are written last, since a head counts as finished once its logits have the current key.
    """
    training_rows, held_out_rows = outputs.training_rows, outputs.held_out_rows
    write_table(paths.dynamics, {"row": training_rows, "id": data.ids[training_rows], **outputs.dynamics})
    metadata = {
        "key": key,
        "diverged": outputs.diverged,
        "accuracy": float((outputs.logits.argmax(1) == data.labels[held_out_rows]).mean()),
        "classes": data.summary["classes"],
        "class_vectors": outputs.class_vectors,
    }
    write_table(paths.logits, {"row": held_out_rows, "id": data.ids[held_out_rows], "logits": outputs.logits}, metadata)


def write_head_weights(paths: MemberPaths, weights: HeadWeights, key: str) -> None:
    """Write a frozen member's `weights`, one row per class, with the cache key `key`."""
    columns = {name: values for name, values in weights._asdict().items() if values is not None}
    write_table(paths.head, columns, {"key": key})


def read_head_weights(paths: MemberPaths) -> HeadWeights | None:
    """Return the weights of the head that wrote `paths.logits`, or None if they are missing, truncated or outdated."""
    is_current = has_key(paths.head, read_metadata(paths.logits).get("key", ""))
    return HeadWeights(**read_arrays(paths.head)) if is_current else None


def create_layer_votes(paths: MemberPaths, data: PreparedDataset) -> LayerVotes:
    """Return an empty `LayerVotes` for the held-out and training rows that `write_member_outputs` stored."""
    is_held_out, is_training = np.zeros((2, len(data)), bool)
    is_held_out[read_arrays(paths.logits, ["row"])["row"]] = True
    is_training[read_arrays(paths.dynamics, ["row"])["row"]] = True
    return LayerVotes(data.labels, is_held_out, is_training)


def write_probe_outputs(
    study_paths: StudyPaths,
    paths: MemberPaths,
    data: PreparedDataset,
    votes: LayerVotes,
    embeddings: np.ndarray,
    probing: Probing,
    gradient_norms: np.ndarray | None = None,
) -> None:
    """Write the k-NN `votes` of each layer, and the cosines between held-out embeddings and class vectors.

    `embeddings` (N, D) and `gradient_norms` (N,) have a row for every example of `data`. `probing` selects the class
    vectors.
    """
    write_table(paths.neighbours, {"id": data.ids, **votes.build_columns()}, {"layers": votes.layers})
    rows = np.flatnonzero(votes.held_out)
    columns = {"row": rows, "id": data.ids[rows]}
    if probing.class_vectors == "momentum":
        class_vectors = np.array(read_metadata(paths.logits)["class_vectors"])
        columns["cosines"] = compute_class_cosines(embeddings, rows, class_vectors)
    else:
        aum = read_arrays(paths.dynamics, ["aum"])["aum"] if probing.class_vectors == "easiest" else None
        columns["cosines"] = compute_held_out_cosines(embeddings, data.labels, votes, data.class_count, aum)
    if probing.human_class_vectors:
        vote_fractions = compute_vote_fractions(read_votes(study_paths, data.summary["classes"])["votes"])
        agreement = metrics.gather_label_values(vote_fractions, data.labels)[votes.training]
        columns["human_cosines"] = compute_held_out_cosines(embeddings, data.labels, votes, data.class_count, agreement)
    if gradient_norms is not None:
        columns[GRADIENT_NORM] = gradient_norms[rows]
    write_table(paths.cosines, columns)


def open_member_artifacts(
    paths: EnsemblePaths, settings: Ensemble, seed: int, indices: Sequence[int] | None = None
) -> list[MemberArtifacts]:
    """Return the artifacts of the members `indices`, by default all. Columns are read on demand."""
    indices = range(settings.members) if indices is None else indices
    return [_open_member(paths.get_member(index), index, settings, seed) for index in indices]


def _open_member(paths: MemberPaths, index: int, settings: Ensemble, seed: int) -> MemberArtifacts:
    metadata = read_metadata(paths.logits)
    is_probed = "layers" in settings.artifact_names and index % len(settings.holdout) == 0
    return MemberArtifacts(
        Split.from_member(seed, index, settings.holdout),
        metadata["accuracy"],
        metadata["diverged"],
        lambda artifact_name, column_names: read_arrays(getattr(paths, artifact_name), column_names),
        read_metadata(paths.neighbours)["layers"] if is_probed else (),
    )
