"""Write review tasks and their labeling config for Label Studio. `data/decisions/label_studio.py` reads the answers."""

import base64
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from deepcurl.data.decisions.examples import ExampleReference
from deepcurl.data.decisions.label_studio import CONTROL_NAME, DROP_CHOICE, EXAMPLE_KEYS
from deepcurl.data.tables.labels import normalize_label_text
from deepcurl.paths import SIGNATURE

TASKS_FILE_NAME, CONFIG_FILE_NAME, IMAGE_DIRECTORY_NAME = "tasks.json", "labeling_config.xml", "images"
MODEL_VERSION = "deepcurl"
MAX_INLINE_CLASS_COUNT = 30  # more classes get a dropdown
MAX_LOSSLESS_SIZE = 96
JPEG_QUALITY = 85


@dataclass(frozen=True)
class ReviewTask:
    """An entry of the review queue."""

    example: ExampleReference
    label: str  # after any earlier decision
    issues: list[str]  # the names of its issue types
    summary: str  # the text above the image
    suggestion: str  # a class name, or `DROP_CHOICE`
    score: float | None  # the probability that the suggestion is correct, if there is one
    image: str | None  # a URL; None in a study without images
    related_image: str | None = None  # the URL of its duplicate, or of the test image that it leaks into


def encode_image(image: Image.Image) -> tuple[bytes, str]:
    """Return `image` encoded for a browser, and its format: `png` up to `MAX_LOSSLESS_SIZE` pixels, else `jpeg`."""
    buffer, image_format = io.BytesIO(), "png" if max(image.size) <= MAX_LOSSLESS_SIZE else "jpeg"
    metadata = PngInfo()
    metadata.add_text("Comment", SIGNATURE)  # Label Studio rejects an image of under 100 bytes, such as a blank one
    image.save(buffer, image_format, quality=JPEG_QUALITY, pnginfo=metadata)
    return buffer.getvalue(), image_format


def store_image(image: Image.Image, name: str, output_directory: Path, url_prefix: str | None) -> str:
    """Return a data URL of `image`, or with `url_prefix` write it to a file `name` and return that file's URL.

    `url_prefix` is the URL at which Label Studio reaches `output_directory`.
    """
    content, image_format = encode_image(image)
    if url_prefix is None:
        return _build_data_url(content, image_format)
    relative_path = f"{IMAGE_DIRECTORY_NAME}/{name}.{image_format}"
    (output_directory / IMAGE_DIRECTORY_NAME).mkdir(exist_ok=True)
    (output_directory / relative_path).write_bytes(content)
    return f"{url_prefix}{'' if url_prefix.endswith(('/', '=')) else '/'}{relative_path}"


def _build_data_url(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def build_labeling_config(classes: Sequence[str], has_images: bool, has_related_images: bool) -> str:
    """Return the XML of an interface with one choice among `classes` and `DROP_CHOICE`."""
    root = Element("View")
    SubElement(root, "Text", name="summary", value="$summary")
    if has_images:
        row = SubElement(root, "View", style="display: flex; gap: 16px; margin: 12px 0")
        for name in ["image", "related_image"] if has_related_images else ["image"]:
            column = SubElement(row, "View", style="flex: 1; max-width: 448px")
            SubElement(column, "Image", name=name, value=f"${name}", zoom="true", zoomControl="false")
    layout = "inline" if len(classes) <= MAX_INLINE_CLASS_COUNT else "select"
    attributes = {"name": CONTROL_NAME, "toName": _get_target_name(has_images), "choice": "single", "layout": layout}
    choices = SubElement(root, "Choices", attributes, required="true")
    for name in [*map(normalize_label_text, classes), DROP_CHOICE]:
        # Label Studio replaces `$word` in a value by the task's data. It stores an alias instead of the value.
        alias = {"alias": name} if "$" in name else {}
        SubElement(choices, "Choice", alias, value=name.replace("$", "$\N{ZERO WIDTH SPACE}"))
    indent(root)
    return tostring(root, "unicode") + "\n"


def _get_target_name(has_images: bool) -> str:
    return "image" if has_images else "summary"


def write_tasks(path: Path, tasks: Iterable[ReviewTask], has_related_images: bool) -> None:
    """Write `tasks` as a JSON array with one task per line. With `has_related_images`, each gets a second image."""
    blank_image = _build_data_url(*encode_image(Image.new("LA", (MAX_LOSSLESS_SIZE, 1))))  # transparent
    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        for index, task in enumerate(tasks):
            images = {"image": task.image} if task.image else {}
            images |= {"related_image": task.related_image or blank_image} if has_related_images else {}
            file.write(f"{',' if index else ''}\n{json.dumps(_serialize_task(task, images), allow_nan=False)}")
        file.write("\n]\n")


def _serialize_task(task: ReviewTask, images: dict[str, str]) -> dict[str, Any]:
    result = {
        "from_name": CONTROL_NAME,
        "to_name": _get_target_name(bool(images)),
        "type": "choices",
        "value": {"choices": [normalize_label_text(task.suggestion)]},
    }
    score = {} if task.score is None else {"score": round(task.score, 4)}
    data = images | {"current_label": task.label, "suggestion": task.suggestion, "issues": ", ".join(task.issues)}
    data |= {"summary": task.summary} | dict(zip(EXAMPLE_KEYS, map(str, task.example), strict=True))
    return {"data": data, "predictions": [{"model_version": MODEL_VERSION, **score, "result": [result]}]}
