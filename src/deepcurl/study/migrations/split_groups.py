"""Store the duplicate groups of members that an earlier release trained, before a run overwrites their only record."""

import math

from deepcurl.data.grouping import find_first_occurrences
from deepcurl.paths import StudyPaths
from deepcurl.study.preprocessing import has_trained_members, read_preprocessing_record
from deepcurl.study.split_groups import write_split_groups
from deepcurl.utils.files import is_complete_file
from deepcurl.utils.parquet import read_arrays, read_metadata


def preserve_split_groups(paths: StudyPaths) -> None:
    """Take the groups from `scores.parquet` or, in an unfinished study, from the prepared data."""
    record = read_preprocessing_record(paths)
    if not (record and record.framing.copies and record.hash) or paths.get_split_groups(record.hash).exists():
        return
    if not has_trained_members(paths):
        return
    if is_complete_file(paths.scores) and read_metadata(paths.scores)["data_hash"] == record.hash:
        groups = read_arrays(paths.scores, ["duplicate_group"])["duplicate_group"].tolist()
    elif is_complete_file(paths.data.examples):
        groups = read_arrays(paths.data.examples, ["group"])["group"].tolist()
    else:
        return
    first_rows = find_first_occurrences(None if math.isnan(group) else group for group in groups)
    write_split_groups(paths, record.hash, first_rows)
