"""Validate a config file's structure before Snakemake loads it."""

from contextlib import suppress
from pathlib import Path

import yaml

from deepcurl.errors import DeepCurlError

MAX_DEPTH = 32

MAX_NODE_COUNT = 1_000_000
MERGE_TAG = "tag:yaml.org,2002:merge"


def validate_file_nesting(path: Path | str) -> None:
    """Raise DeepCurlError if the file exceeds `MAX_DEPTH` or `MAX_NODE_COUNT` once its aliases are expanded.

    YAML loaders and Snakemake recurse, and would overflow the stack or the memory.
    """
    anchors: dict[str | None, tuple[int, int]] = {}  # the height and node count of each anchored collection
    stack: list[tuple[str | None, int]] = []  # the anchor of each open collection, and the node count at its start
    heights, node_count = [0], 0
    with suppress(OSError, yaml.YAMLError):  # the loader reports these
        for event in yaml.parse(Path(path).read_bytes().replace(b"\t", b" "), yaml.SafeLoader):
            height, size = anchors.get(event.anchor, (0, 1)) if isinstance(event, yaml.AliasEvent) else (0, 1)
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append((event.anchor, node_count))
                heights.append(0)
            elif isinstance(event, yaml.CollectionEndEvent):
                (anchor, start), height = stack.pop(), heights.pop() + 1
                anchors[anchor] = height, node_count - start
            heights[-1], node_count = max(heights[-1], height), node_count + size
            location = f"{path}, line {event.start_mark.line + 1}"
            if len(stack) + height > MAX_DEPTH:
                raise DeepCurlError(f"{location}: the config is nested more than {MAX_DEPTH} levels deep")
            if node_count > MAX_NODE_COUNT:
                raise DeepCurlError(f"{location}: the config expands to more than {MAX_NODE_COUNT:,} values")


def validate_value_nesting(value: object, location: str) -> None:
    """Raise DeepCurlError if the dicts and lists of `value` are cyclic or nested deeper than `MAX_DEPTH`."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}.values()
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    if level:
        raise DeepCurlError(f"{location} is nested more than {MAX_DEPTH} levels deep")


def validate_config_file(path: Path | str) -> None:
    """Also reject a repeated key, which in YAML silently overrides the earlier one."""
    validate_file_nesting(path)
    try:
        pending_nodes = [yaml.compose(Path(path).read_bytes(), yaml.SafeLoader)]
    except yaml.YAMLError:  # JSON with tabs, which Snakemake accepts
        return
    visited_ids = set()
    while pending_nodes:
        node = pending_nodes.pop()
        if id(node) in visited_ids:  # an alias
            continue
        visited_ids.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            pending_nodes += node.value
        elif isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, value in node.value:
                line = key.start_mark.line + 1
                if key.tag != MERGE_TAG and str(key.value) in lines:
                    raise DeepCurlError(
                        f"{path}, line {line}: the key {key.value!r} is also on line {lines[key.value]}"
                    )
                lines[str(key.value)] = line
                pending_nodes.append(value)
