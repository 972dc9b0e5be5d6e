"""A temporary directory with a source, a minimal study of it, and a destination for its export."""

import csv
import io

import numpy as np
from PIL import Image

import deepcurl
from deepcurl.config.schema import DatasetSettings, ResizePolicy
from deepcurl.config.serialization import to_json_value
from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.data.preparation import write_prepared_dataset
from deepcurl.data.sources.loading import open_source
from deepcurl.paths import StudyPaths
from deepcurl.study.preprocessing import PreprocessingRecord, write_preprocessing_record
from deepcurl.utils.parquet import write_table


class ExportWorkspace:
    """Prepares a real dataset, but stubs its scores, because an export reads only their labels and decisions."""

    def __init__(self, directory):
        self.directory = directory
        self.destination = directory / "clean"
        self.paths = StudyPaths(directory / "results")
        self._rng = np.random.default_rng(0)

    def generate_png(self):
        pixels = self._rng.integers(0, 256, (6, 9, 3), dtype=np.uint8)
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "PNG")
        return buffer.getvalue()

    def write_file(self, relative_path, content=None):
        """Write `content` (str or bytes; default: a new random PNG), and return the file's path."""
        if content is None:
            content = self.generate_png()
        path = self.directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def write_images(self, *names, root="photos"):
        """Write a random PNG at each of `names` below `root`, and return their bytes by name."""
        return {name: self.write_file(f"{root}/{name}").read_bytes() for name in names}

    def create_study(self, data, drop=(), relabel=None, **options):
        """Prepare the source `data`, write scores that `drop` and `relabel` the given ids, and return `self`."""
        settings, relabel = DatasetSettings(data=str(self.directory / data), **options), relabel or {}
        source = open_source(settings.data, "data", settings.labels_from, settings.label_column, settings.split)
        write_prepared_dataset(self.paths.data, source, settings, ResizePolicy(), 1, lambda _: None)
        write_preprocessing_record(self.paths, PreprocessingRecord(ResizePolicy()))
        dataset = load_prepared_dataset(self.paths.data)
        ids, labels = dataset.ids.tolist(), dataset.get_class_names(dataset.labels).tolist()
        assert {*drop, *relabel} <= set(ids)
        decisions = dict.fromkeys(relabel, "relabel") | dict.fromkeys(drop, "drop")
        columns = {
            "id": ids,
            "label": [relabel.get(example_id, label) for example_id, label in zip(ids, labels, strict=True)],
            "decision": [decisions.get(example_id) for example_id in ids],
        }
        metadata = {"settings": to_json_value(settings), "data_hash": dataset.summary["hash"]}
        write_table(self.paths.scores, columns, metadata)
        return self

    def run_export(self, destination=None, **options):
        return deepcurl.export(self.paths.directory, destination or self.destination, **options)

    def read_files(self, directory=None):
        """Return the bytes of each file below `directory` (default: the destination), by relative path."""
        directory = directory or self.destination
        return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}

    def read_exported_images(self):
        return {name: content for name, content in self.read_files().items() if name.endswith(".png")}

    def read_changes(self):
        """Return the rows of the export's `changes.csv`, without the header."""
        with (self.destination / "changes.csv").open(encoding="utf-8-sig", newline="") as file:
            return [tuple(row) for row in csv.reader(file)][1:]
