"""Dataset-level files that hold counts or class names: dataset cards, shard indices and class lists."""

import json
import posixpath
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

lazy import yaml

from deepcurl.data.export.json_files import format_json
from deepcurl.data.export.label_columns import is_label_name
from deepcurl.data.export.output_tree import OutputTree
from deepcurl.data.export.plan import ExportPlan
from deepcurl.data.export.text_files import get_line_ending, read_text_file

FRONT_MATTER = re.compile(r"\s*---\r?\n(.*?\n)---", re.DOTALL)
VERIFIED_KEYS = ("splits", "download_size", "dataset_size", "size_in_bytes", "download_checksums")
"""Hugging Face's loader compares these with the files, and fails if they differ."""
MAX_METADATA_BYTES = 1 << 24


def update_dataset_metadata(path: Path, plan: ExportPlan, tree: OutputTree) -> bytes | None:
    """Return the content of `path` for the export, or None if it is not a metadata file or does not change."""
    name = path.name.lower()
    is_class_list = bool(plan.added_classes) and (path.suffix == ".names" or is_label_name(path.stem))
    is_shard_index = bool(tree.shard_sizes) and path.suffix == ".json"
    is_dataset_info = name in ("dataset_info.json", "dataset_infos.json")
    is_metadata_file = name == "readme.md" or is_dataset_info or is_class_list or is_shard_index
    if is_metadata_file and path.stat().st_size < MAX_METADATA_BYTES:
        with suppress(ValueError, yaml.YAMLError):  # an unparsable file is copied unchanged
            text, encoding = read_text_file(path)
            if name == "readme.md":
                edited = _update_dataset_card(text, plan, tree)
            elif path.suffix == ".json":
                document = _update_shard_sizes(_append_classes(json.loads(text), plan), tree.shard_sizes)
                document = _remove_verified_keys(document) if is_dataset_info else document
                edited = text if document == json.loads(text) else format_json(document, text)
            else:
                edited = _update_class_list(text, plan)
            return None if edited == text else edited.encode(encoding)
    return None


def _update_dataset_card(text: str, plan: ExportPlan, tree: OutputTree) -> str:
    """Return the Hugging Face dataset card `text` with its YAML front matter updated."""
    match = FRONT_MATTER.match(text)
    if not match or not isinstance(original := yaml.safe_load(match[1]), dict):
        return text
    card = _append_classes(original, plan)
    has_omitted_splits = bool(plan.source.other_file_splits and not plan.all_splits)
    if "dataset_info" in card and (has_omitted_splits or len(plan.labels) < len(plan.source.ids)):
        card["dataset_info"] = _remove_verified_keys(card["dataset_info"])
    if has_omitted_splits:
        for config in card.get("configs") or ():
            if isinstance(config, dict) and isinstance(config.get("data_files"), list):
                config["data_files"] = [entry for entry in config["data_files"] if _has_exported_files(entry, tree)]
    if card == original:
        return text
    return text[: match.start(1)] + yaml.safe_dump(card, sort_keys=False, allow_unicode=True) + text[match.end(1) :]


def _has_exported_files(entry: Any, tree: OutputTree) -> bool:
    patterns = entry.get("path", []) if isinstance(entry, dict) else entry
    patterns = patterns if isinstance(patterns, list) else [patterns]
    return any(Path(path).full_match(str(pattern)) for pattern in patterns for path in tree.output_paths.values())


def _remove_verified_keys(info: Any) -> Any:
    """Return `info` without `VERIFIED_KEYS`. It describes one configuration, or is a list or a mapping of them."""
    if isinstance(info, list):
        return list(map(_remove_verified_keys, info))
    if not isinstance(info, dict):
        return info
    return {
        key: value if key == "features" else _remove_verified_keys(value)
        for key, value in info.items()
        if key not in VERIFIED_KEYS
    }


def _append_classes(value: Any, plan: ExportPlan) -> Any:
    """Return a copy of `value` in which each list or numbered mapping of all class names has the new classes too."""
    classes, added_classes = set(map(str, plan.source.list_classes())), list(map(str, plan.added_classes))

    def is_class_list(names: Any) -> bool:
        return len(names) == len(classes) and all(isinstance(name, str) for name in names) and set(names) == classes

    if isinstance(value, list):
        return [*value, *added_classes] if is_class_list(value) else [_append_classes(item, plan) for item in value]
    if not isinstance(value, dict):
        return value
    if is_class_list(value.values()) and all(str(key).isdigit() for key in value):
        last_key = max(value, key=int)
        return value | {type(last_key)(index): name for index, name in enumerate(added_classes, int(last_key) + 1)}
    if is_class_list(value) and all(isinstance(index, int) for index in value.values()):
        return value | {name: index for index, name in enumerate(added_classes, max(value.values()) + 1)}
    return {key: _append_classes(item, plan) for key, item in value.items()}


def _update_class_list(text: str, plan: ExportPlan) -> str:
    names = [line.strip() for line in text.splitlines() if line.strip()]
    if (extended := _append_classes(names, plan)) == names:
        return text
    return ("\r\n" if "\r\n" in text else "\n").join(extended) + get_line_ending(text)


def _update_shard_sizes(value: Any, sizes: dict[str, int]) -> Any:
    """Update the sample counts of `sizes.json` (OpenCLIP), `_info.json` (timm) and a `shardlist` (wids)."""
    if isinstance(value, list):
        return [_update_shard_sizes(item, sizes) for item in value]
    if not isinstance(value, dict):
        return value
    if "shard_lengths" in value and "filenames" in value:
        pairs = zip(value["filenames"], value["shard_lengths"], strict=True)
        lengths = [sizes.get(posixpath.basename(name), length) for name, length in pairs]
        return value | {"shard_lengths": lengths, "num_samples": sum(lengths)}
    if "nsamples" in value and (name := posixpath.basename(str(value.get("url")))) in sizes:
        retained_fields = {key: item for key, item in value.items() if key not in ("filesize", "md5sum")}
        return retained_fields | {"nsamples": sizes[name]}
    return {
        key: sizes.get(posixpath.basename(key), item) if isinstance(item, int) else _update_shard_sizes(item, sizes)
        for key, item in value.items()
    }
