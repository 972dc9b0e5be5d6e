"""Export WebDataset tar shards, one per source shard. Tar members keep their order, names and metadata."""

import copy
import io
import json
import posixpath
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from deepcurl.data.export.companions import find_companions, write_companions
from deepcurl.data.export.label_columns import encode_labels
from deepcurl.data.export.output_tree import OutputTree
from deepcurl.data.export.plan import ExportPlan, ExportResult
from deepcurl.data.export.sidecars import edit_sidecars
from deepcurl.data.export.text_files import get_line_ending
from deepcurl.data.sources.readers.webdataset import Sample, find_label_field, list_samples
from deepcurl.data.sources.source_files import SourceFiles


class TarMemberReader:
    """Reads tar members, with one shard open at a time. `shard_samples` has each source row's shard and sample."""

    def __init__(self, shard_samples: Sequence[tuple[Path, Sample]]) -> None:
        self._shard_samples, self._path = shard_samples, Path()
        self._archive: tarfile.TarFile | None = None

    def read_member(self, extension: str, row: int) -> bytes:
        path, sample = self._shard_samples[row]
        if self._archive is None or path != self._path:
            self.close()
            self._archive, self._path = tarfile.open(path), path  # noqa: SIM115
        stream = self._archive.extractfile(sample.members[extension])
        assert stream
        return stream.read()

    def close(self) -> None:
        if self._archive:
            self._archive.close()


def write_tar_shards(plan: ExportPlan, source_files: SourceFiles, output_directory: Path) -> ExportResult:
    """Write every scored shard, even if it becomes empty, because a pattern such as `{000..009}.tar` needs them all."""
    shard_samples = [(path, sample) for path in source_files.paths for sample in list_samples(path)]
    contents: dict[Path, dict[int, bytes | None]] = defaultdict(dict)  # by a member's offset; None removes it
    for row, extension, content in _edit_members(plan, source_files, shard_samples):
        path, sample = shard_samples[row]
        contents[path][sample.members[extension].offset] = content
    sample_counts = dict.fromkeys(source_files.paths, 0)
    for row, (path, sample) in enumerate(shard_samples):
        if row in plan.labels:
            sample_counts[path] += 1
        else:
            contents[path] |= dict.fromkeys(member.offset for member in sample.members.values())
    tree = OutputTree(source_files.root, output_directory, {})
    scored_paths = {shard_samples[row][0] for row in plan.source.get_selected_rows().tolist()}
    for name, path in zip(source_files.file_names, source_files.paths, strict=True):
        if sample_counts[path] or path in scored_paths:
            _write_shard(path, tree.create_file(name), contents[path])
            tree.shard_sizes[posixpath.basename(name)] = sample_counts[path]
    companions = find_companions(plan, tree)
    image_names = {row: sample.image.name for row, (_, sample) in enumerate(shard_samples) if sample.image}
    write_companions(plan, tree, companions, image_names)
    is_single_file = len(source_files.file_names) == 1 and not companions.other_split_files
    return tree.build_result(source_files.file_names[0] if is_single_file else "")


def _edit_members(
    plan: ExportPlan, source_files: SourceFiles, shard_samples: Sequence[tuple[Path, Sample]]
) -> Iterator[tuple[int, str, bytes]]:
    """Yield the row, extension and new content of each member that a relabel changes."""
    if not plan.new_labels:
        return
    samples = [sample for _, sample in shard_samples]
    label_field = find_label_field(source_files, samples)
    with closing(TarMemberReader(shard_samples)) as reader:
        for extension in dict.fromkeys(extension for sample in samples for extension in sample.members):
            member_rows = [row for row, sample in enumerate(samples) if extension in sample.members]
            read_content = partial(reader.read_member, extension)
            if extension == label_field:
                cells = [samples[row].fields[extension] for row in member_rows]
                for index, cell in encode_labels(extension, cells, plan.build_relabeling(member_rows)).items():
                    text = read_content(member_rows[index]).decode()
                    cell = json.dumps(cell) if text.startswith('"') and extension == "json" else cell
                    yield member_rows[index], extension, (cell + get_line_ending(text)).encode()
            else:
                contents = edit_sidecars(f".{extension}", member_rows, read_content, plan, {}, label_field)
                for row, content in contents.items():
                    yield row, extension, content


def _write_shard(source_path: Path, output_path: Path, contents: Mapping[int, bytes | None]) -> None:
    """Copy a shard. `contents` maps a member's offset to its new bytes, or to None to remove it."""
    mode: Any = "w" if source_path.suffix.lower() == ".tar" else "w:gz"
    with tarfile.open(source_path) as source, tarfile.open(output_path, mode) as output:
        for member in source:
            if member.offset not in contents:
                output.addfile(member, source.extractfile(member) if member.isfile() else None)
            elif (content := contents[member.offset]) is not None:
                edited = copy.copy(member)
                edited.size = len(content)
                output.addfile(edited, io.BytesIO(content))
