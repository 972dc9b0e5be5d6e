"""Select the split of a `DatasetSource` that a study scores."""

from collections.abc import Sequence
from dataclasses import replace

from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.named_splits import (
    ALL_SPLITS,
    RowSplits,
    SplitRequest,
    find_training_splits,
    prefer_split_words,
)
from deepcurl.data.tables.columns import build_ambiguity_error
from deepcurl.errors import DeepCurlError


def select_split(
    source: DatasetSource, request: SplitRequest, source_name: str, command_arguments: Sequence[object] = ()
) -> DatasetSource:
    """Return `source` with `selected_splits` set according to `request`.

    Raise DeepCurlError if the split is unknown or ambiguous. The message names `source_name`, and suggests commands
    that extend `command_arguments` if there are any.
    """
    splits = source.splits
    if request.selects_all_rows:
        return source
    if splits and splits.error:
        raise DeepCurlError(f"{source_name}: {splits.error}, or set `split` to '{ALL_SPLITS}' to score every row")
    split_names = list(splits.rows) if splits else []
    selected_splits = request.match_explicit_name(split_names)
    if request.explicit_name and not selected_splits:
        file_splits = [source.split] if source.split else []
        if request.match_explicit_name(file_splits):
            return source
        known_splits = [*(split_names or file_splits), *source.other_file_splits]
        advice = f"choose from {', '.join([*known_splits, ALL_SPLITS])}" if known_splits else "it names no splits"
        raise DeepCurlError(f"{source_name} has no split {request.name!r}: {advice}")
    if not splits:
        return source
    if not selected_splits and len(split_names) > 1:
        if request.role == "data":
            selected_splits = find_training_splits(split_names)
            if not selected_splits:
                raise _build_no_training_split_error(splits, source_name, command_arguments)
        else:
            selected_splits = prefer_split_words(request.match_names(split_names))
    return replace(source, selected_splits=selected_splits or None)


def _build_no_training_split_error(
    splits: RowSplits, source_name: str, command_arguments: Sequence[object]
) -> DeepCurlError:
    problem = f"{source_name} has the splits {list(splits.rows)} by {splits.origin}, and none is named for training"
    if not command_arguments:
        return DeepCurlError(f"{problem}: pass one of them, or '{ALL_SPLITS}', as `split`")
    names = [*list(splits.rows)[:5], ALL_SPLITS]
    return build_ambiguity_error(problem, [[*command_arguments, "--split", name] for name in names])
