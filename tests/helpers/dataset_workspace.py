"""Write small datasets into a temporary directory, and run the `prepare` job on them in this process."""

import io
import json
import re
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from deepcurl.cli import build_parser
from deepcurl.config.schema import AuxiliaryData, DatasetSettings, ResizePolicy
from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.data.source_index import SourceIndex
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.jobs.prepare import prepare_dataset
from deepcurl.pipeline.steps import JobContext
from deepcurl.study.auxiliary_data import write_auxiliary_data

THREAD_COUNT = 2


def generate_noise(count, shape=(4, 4, 3), seed=0):
    """Return uniformly random uint8 images of shape (`count`, *`shape`)."""
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), dtype=np.uint8)


def encode_image(image, image_format="PNG", **options):
    """Return an array or a Pillow image as the bytes of an image file."""
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, image_format, **options)
    return buffer.getvalue()


def read_rows(path):
    """Return the rows of a Parquet file as tuples."""
    return [tuple(row.values()) for row in pq.read_table(path).to_pylist()]


class DatasetWorkspace:
    """A directory for sources, with a study in `study/`. The `write_*` methods return the path that they wrote."""

    def __init__(self, directory):
        self.directory = directory
        self.paths = StudyPaths(directory / "study")

    def write_file(self, name, content):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def write_images(self, names, images=None, root="photos"):
        """Write `images` (default: noise) as PNG files `names` in the directory `root`."""
        for name, image in zip(names, generate_noise(len(names)) if images is None else images, strict=True):
            self.write_file(f"{root}/{name}", encode_image(image))
        return self.directory / root

    def write_npz(self, labels, images=None, name="data.npz", **extra_arrays):
        images = generate_noise(len(labels)) if images is None else images
        np.savez(self.directory / name, images=images, labels=labels, **extra_arrays)
        return self.directory / name

    def write_parquet(
        self, labels, images=None, name="data.parquet", class_names=None, columns=("img", "label"), **extra_columns
    ):
        """Write a shard in the Hugging Face layout. `columns` names the image column and the label column."""
        images = generate_noise(len(labels)) if images is None else images
        image_column, label_column = columns
        cells = [{"bytes": encode_image(image), "path": None} for image in images]
        metadata = {"huggingface": json.dumps({"info": {"features": {label_column: {"names": class_names}}}})}
        table = pa.table(
            {image_column: cells, label_column: labels, **extra_columns}, metadata=metadata if class_names else None
        )
        pq.write_table(table, self.write_file(name, b""), row_group_size=100)
        return self.directory / name

    def prepare_dataset(self, source, resize_policy=None, on_progress=lambda _: None, **settings):
        """Run the `prepare` job on `source`, and return the prepared dataset."""
        self.settings = DatasetSettings(data=str(source), **settings)
        context = JobContext(self.paths, THREAD_COUNT, on_progress)
        prepare_dataset(context, self.settings, resize_policy or ResizePolicy())
        return load_prepared_dataset(self.paths.data)

    def prepare_auxiliary_data(self, needs_test=False, **files):
        """Attach `files` (`test`, `human`, `extra_scores`) to the prepared dataset, and return the job's result."""
        auxiliary_data = AuxiliaryData(**{key: str(path) for key, path in files.items()})
        index = SourceIndex.read_parquet(self.paths.data.index)
        return write_auxiliary_data(
            self.paths, self.settings, index, auxiliary_data, needs_test=needs_test, crop=False, threads=THREAD_COUNT
        )

    def read_labels(self, source, **settings):
        """Prepare `source`, and return its class names by example id."""
        return get_labels_by_id(self.prepare_dataset(source, **settings))

    def run_suggested_commands(self, message):
        """Return `read_labels` for each `deepcurl score` command that the error `message` suggests."""
        commands = [
            build_parser().parse_args(shlex.split(command)) for command in re.findall(r"`deepcurl (.*?)`", message)
        ]
        return [
            self.read_labels(
                command.data, labels_from=command.labels_from, label_column=command.label_column, split=command.split
            )
            for command in commands
        ]


def get_labels_by_id(dataset):
    """Return the class names of a prepared dataset by example id."""
    return dict(zip(dataset.ids.tolist(), dataset.get_class_names(dataset.labels).tolist(), strict=True))
