"""Record how a study's images were resized. Trained members depend on the exact pixels, so the policy must persist."""

from dataclasses import dataclass

from deepcurl.config.schema import ResizePolicy
from deepcurl.config.serialization import from_json_value
from deepcurl.data.sources.named_splits import LEGACY_ROWS
from deepcurl.paths import StudyPaths
from deepcurl.study.migrations.preprocessing import add_missing_fields, infer_v1_fields
from deepcurl.utils.files import read_json, write_json


@dataclass(frozen=True)
class PreprocessingRecord:
    """The content of `paths.preprocessing`. The field names are its JSON keys."""

    framing: ResizePolicy
    size: int | None = None  # the side of the prepared images; None in a study that has stored no record yet
    hash: str | None = None  # of the prepared data; None likewise
    began_in_format_1: bool = False
    selects_split: bool = True  # otherwise the study predates split selection, and holds the rows of every split


def read_preprocessing_record(paths: StudyPaths) -> PreprocessingRecord | None:
    """Return the study's record, or None if no data has been prepared yet."""
    fields = read_json(paths.preprocessing) if paths.preprocessing.exists() else infer_v1_fields(paths)
    if fields is None:
        return None
    record: PreprocessingRecord = from_json_value(PreprocessingRecord, add_missing_fields(fields))
    return record


def write_preprocessing_record(paths: StudyPaths, record: PreprocessingRecord) -> None:
    write_json(paths.preprocessing, {**vars(record), "framing": vars(record.framing)})


def resolve_split(paths: StudyPaths, split: str | None) -> str | None:
    """Return `split`, or `LEGACY_ROWS` if it is None and the study predates split selection, so that its rows stay."""
    record = read_preprocessing_record(paths)
    return LEGACY_ROWS if split is None and record and not record.selects_split else split


def has_trained_members(paths: StudyPaths) -> bool:
    """Return whether any member of any ensemble has a checkpoint, finished or not."""
    pattern = paths.get_ensemble("*").get_member("*").checkpoint.relative_to(paths.directory)
    return any(paths.directory.glob(str(pattern)))


def is_decoding_outdated(paths: StudyPaths, required: ResizePolicy) -> bool:
    """Return whether the policy `required` may give another image size or other groups than the prepared data has,
    or an earlier release prepared it without the images' resolutions.

    The result is always false once a member is trained, since its data must not change.
    """
    record = read_preprocessing_record(paths)
    if not record or not record.size or has_trained_members(paths):
        return False
    if record.framing == required:
        return not paths.data.resolutions.exists()
    return record.framing.copies != required.copies or record.size >= min(record.framing.largest, required.largest)
