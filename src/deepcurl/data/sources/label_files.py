"""Heuristics, by name and content, for which files in a directory of images may hold labels or splits."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from deepcurl.data.sources.directory_layout import DirectoryLayout
from deepcurl.data.sources.directory_tree import IMAGE_SUFFIXES, DirectoryTree
from deepcurl.data.sources.named_splits import infer_split_type
from deepcurl.data.tables import table_file

DOCUMENT_SUFFIXES = {".json", ".xml", ".yaml", ".yml"}
BINARY_SUFFIXES = {".mat", ".npy", ".npz", ".pkl", ".pickle", ".parquet", ".feather", ".arrow", ".h5", ".hdf5"}
DATA_SUFFIXES = {*table_file.TABLE_SUFFIXES, *DOCUMENT_SUFFIXES, *BINARY_SUFFIXES}

LABEL_NAME = re.compile(r"label|anno(t|s)|ground.?truth|targets|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
VOCABULARY_NAME = re.compile(r"map|names|encoder|binarizer|2id|id2|unlabel", re.IGNORECASE)
DERIVED_NAME = re.compile(r"decisions|changes|votes|predict|scores|embeddings|features|results", re.IGNORECASE)
IGNORED_NAME = re.compile(r"^~\$|submission|readme|licen[cs]e|copying|checksum|md5|sha\d|attribution", re.IGNORECASE)
LABEL_KEY = re.compile(r"""(^|["'<,;\t ])(labels?|class(es)?|categor(y|ies)|choices?)["'>,;:\t= \r\n]""", re.IGNORECASE)

IMAGE_DIRECTORY = re.compile(r"(jpeg|raw|rgb)?[ _-]?(images?|imgs?)([ _-]?(part)?[ _-]?\d+)?", re.IGNORECASE)
BATCH_DIRECTORY = re.compile(r"(batch|part|chunk|shard|upload|folder)[ _-]?\d+", re.IGNORECASE)
MASK_DIRECTORY = re.compile(r"annotations?|masks?|trimaps?|labels?|gt|segmentations?(class|object)?", re.IGNORECASE)
METADATA_DIRECTORY = re.compile(r"annotations?|labels?|meta(data)?|splits?|lists?", re.IGNORECASE)

MAX_SCANNED_BYTES = 1 << 23
MAX_COMPARED_IMAGES = 1000
MAX_CANDIDATE_COUNT = 200


def has_class_directories(layout: DirectoryLayout) -> bool:
    """Return whether the directories can be classes. `images`, `masks` and `batch_1` only organize the storage."""
    is_storage = all(BATCH_DIRECTORY.fullmatch(name) or IMAGE_DIRECTORY.fullmatch(name) for name in layout.classes)
    return len(layout.classes) > 1 and not is_storage and not has_mask_directory(layout)


def has_mask_directory(layout: DirectoryLayout) -> bool:
    """Return whether the top-level directories pair images with their masks."""
    names = [re.sub(r"^train(ing)?[ _-]?", "", name, flags=re.IGNORECASE) for name in layout.classes]
    return all(any(map(pattern.fullmatch, names)) for pattern in (IMAGE_DIRECTORY, MASK_DIRECTORY))


def is_mask_path(path: str) -> bool:
    """Return whether `path` is below a directory such as `masks` or `annotations`."""
    return any(map(MASK_DIRECTORY.fullmatch, path.split("/")[:-1]))


def has_label_name(name: str) -> bool:
    """Return whether the file `name` suggests labels of examples, unlike `label_map.json`, which lists classes."""
    stem = PurePosixPath(name).stem
    return bool(LABEL_NAME.search(stem)) and not VOCABULARY_NAME.search(stem) and not has_derived_name(name)


def has_derived_name(name: str) -> bool:
    """Return whether the file is named as an output of a review or a model, which repeats or disputes labels."""
    return bool(DERIVED_NAME.search(PurePosixPath(name).stem))


def list_data_files(tree: DirectoryTree, layout: DirectoryLayout) -> list[PurePosixPath]:
    """Return the tables and documents outside the image directories, those above the class root first.

    A directory such as `annotations` is searched even if it has images. Per-image sidecar files are omitted.
    """
    paths = [PurePosixPath(name) for name in tree.other_files if name[name.rfind(".") :].lower() in DATA_SUFFIXES]
    paths = [path for path in paths if not IGNORED_NAME.search(path.name)]
    if not paths:
        return []
    class_root = PurePosixPath(layout.class_root)
    image_directories = {PurePosixPath(name) for name in (*layout.unread_paths, *layout.ambiguous_splits)}
    image_directories |= {class_root / name for name in layout.classes}
    excluded_directories = {
        directory for directory in image_directories if not METADATA_DIRECTORY.fullmatch(directory.name)
    }
    image_names = {name.rpartition("/")[2] for name in tree.images}
    image_names |= {IMAGE_SUFFIXES.sub("", name) for name in image_names}
    paths = [
        path
        for path in paths
        if excluded_directories.isdisjoint(path.parents)
        and (path.stem not in image_names or infer_split_type(path.stem) or has_label_name(path.name))
    ]
    return sorted(paths, key=lambda path: not class_root.is_relative_to(path.parent))[:MAX_CANDIDATE_COUNT]


def is_plausible_label_file(path: Path, images: Sequence[str], *, check_content: bool) -> bool:
    """Return whether `path`, from which no labels could be read, probably holds those of `images`.

    A file that is named for labels must be binary, mention an image or have a line for each. With `check_content`, any
    file counts that mentions most of the images and has a key such as `label`.
    """
    is_named_for_labels = has_label_name(path.name)
    if has_derived_name(path.name) or not (is_named_for_labels or check_content) or not path.is_file():
        return False
    if path.suffix.lower() in BINARY_SUFFIXES | table_file.WORKBOOK_SUFFIXES:
        return is_named_for_labels
    with path.open("rb") as file:
        text = file.read(MAX_SCANNED_BYTES).replace(b"\0", b"").decode(errors="replace")
    tokens = set(re.split(r"""[\s"'<>,;|/\\=:\[\]{}]+""", text))
    names = {name.replace(" ", "/").rpartition("/")[2] for name in images}
    stems = {name: IMAGE_SUFFIXES.sub("", name) for name in names}
    mention_count = sum(name in tokens or (stem in tokens and not stem.isdigit()) for name, stem in stems.items())
    if is_named_for_labels and (mention_count or len(text.split("\n")) - len(images) in (0, 1, 2) or not text.strip()):
        return True
    return check_content and 2 * mention_count > min(len(names), MAX_COMPARED_IMAGES) and bool(LABEL_KEY.search(text))
