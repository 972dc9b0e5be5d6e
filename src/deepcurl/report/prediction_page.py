"""Rendering of `predictions.html`, on which the user accepts or corrects the predicted labels.

An image index below the number of new examples is one of them. The study's examples that they duplicate follow.
"""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np

from deepcurl.data.source_index import SourceIndex
from deepcurl.data.tables.relative_ids import make_ids_relative
from deepcurl.paths import SIGNATURE, PreparedPaths
from deepcurl.report.images import ASPECT_RATIO_SCALE, MAX_THUMBNAIL_BYTES
from deepcurl.report.packing import pack_integers, pack_strings
from deepcurl.report.predictions import ISSUE_NAMES, Predictions
from deepcurl.report.queue import drop_repeats, interleave_arrays
from deepcurl.report.redaction import get_relative_url
from deepcurl.report.rendering import bundle_modules, create_environment
from deepcurl.report.thumbnails import JPEG_QUALITY, MAX_THUMBNAIL_SIZE, Thumbnails, build_thumbnails, to_pil_image
from deepcurl.utils.hashing import compute_hash
from deepcurl.utils.parquet import read_arrays, read_metadata

MAX_LARGE_IMAGE_BYTES = 3_000_000
CONFIDENCE_SCALE = 1000  # must match prediction_tiles.js


def render_prediction_page(
    predictions: Predictions, set_paths: PreparedPaths, index: SourceIndex, dataset_name: str, directory: Path
) -> str:
    """Return the HTML of the page in `directory`. `set_paths` has the decoded examples, and `index` their source."""
    issue_rows = {key: np.flatnonzero(mask) for key, mask in predictions.get_issue_masks().items()}
    if "label" in issue_rows:
        rows = issue_rows["label"]
        issue_rows["label"] = rows[np.argsort(-predictions.label_error_probability[rows], kind="stable")]
    priority_rows = drop_repeats(interleave_arrays([np.argsort(predictions.labeling_ranks), *issue_rows.values()]))
    image_directory = read_metadata(set_paths.display)["directory"]
    root_url = image_directory and get_relative_url(Path(image_directory), directory.resolve())
    thumbnails = _build_thumbnails(predictions, priority_rows)
    aspect_ratios = read_arrays(set_paths.display)["aspect_ratio"]
    aspect_ratios = np.concatenate([aspect_ratios, aspect_ratios[predictions.duplicate_rows >= 0]])
    payload = _build_payload(predictions, set_paths, index) | {
        "studyKey": compute_hash(str(directory.resolve()), "predictions"),
        "issueTypes": [
            {"key": key, "plural": ISSUE_NAMES[key][1], "rows": pack_integers(rows)} for key, rows in issue_rows.items()
        ],
        "images": {
            "spriteColumns": thumbnails.column_count,
            "largeImages": {} if root_url else _encode_large_images(predictions.examples.images, priority_rows),
            "rootUrls": [root_url] if root_url else [],
            "integers": {
                "spriteSlots": pack_integers(thumbnails.slots),
                "aspectRatios": pack_integers(np.round(ASPECT_RATIO_SCALE * aspect_ratios)),
            },
        },
    }
    context = {
        "signature": SIGNATURE,
        "dataset_name": dataset_name,
        "item_name": predictions.item_name,
        "summary_lines": [*predictions.summarize_results(), *predictions.describe_unchecked_labels()],
        "thumbnails": thumbnails,
        "has_image_files": image_directory is not None,
        "payload": payload,
        "script": bundle_modules("prediction_main"),
    }
    return create_environment().get_template("predictions.html").render(context)


def _build_payload(predictions: Predictions, set_paths: PreparedPaths, index: SourceIndex) -> dict[str, Any]:
    """Return the predictions, and in the `source` columns every row that `labels.csv` lists."""
    classes, duplicate_rows = predictions.data.summary["classes"], predictions.duplicate_rows
    examples = read_arrays(set_paths.examples, ["row", "pixels"])
    study_ids = make_ids_relative(predictions.data.ids.tolist()) if (duplicate_rows >= 0).any() else []
    strings = {
        "ids": make_ids_relative(predictions.examples.ids.tolist()),
        "contentHashes": [content_hash[:8] for content_hash in examples["pixels"]],
        "qualityIssues": [name or "" for name in predictions.quality_issues],
        "duplicateIds": [study_ids[row] if row >= 0 else "" for row in duplicate_rows.tolist()],
        "sourceIds": make_ids_relative(index.ids),
        "sourceLabels": ["" if label is None else label for label in index.labels],
        "sourceGroups": [group or "" for group in index.groups],
        "sourceSplits": index.splits or [],
    }
    integers = {
        "sourceRows": examples["row"],
        "labels": predictions.labels,
        "predictedLabels": predictions.predicted_classes,
        "confidence": np.floor(CONFIDENCE_SCALE * predictions.confidence),
        "queue": np.argsort(predictions.labeling_ranks),
        "duplicateImages": np.where(duplicate_rows >= 0, len(duplicate_rows) + np.cumsum(duplicate_rows >= 0) - 1, -1),
    }
    return {
        "itemName": predictions.item_name,
        "numericIds": not isinstance(index.ids[0], str),
        "classes": list(map(str, classes)),
        "numericClasses": not isinstance(classes[0], str),
        "classOrder": sorted(range(len(classes)), key=classes.__getitem__),
        "strings": {name: pack_strings(values) for name, values in strings.items()},
        "integers": {name: pack_integers(values) for name, values in integers.items()},
    }


def _build_thumbnails(predictions: Predictions, priority_rows: np.ndarray) -> Thumbnails:
    """Return the thumbnails of as many of `priority_rows` as fit, each with the study's image that it duplicates."""
    images, example_count = predictions.examples.images, len(predictions.examples)
    rows = np.flatnonzero(predictions.duplicate_rows >= 0)
    if not images.shape[1]:
        return Thumbnails([], "png", 0, np.zeros(example_count, int))

    def get_pixels(image_index: int) -> np.ndarray:
        if image_index < example_count:
            return np.asarray(images[image_index])
        return np.asarray(predictions.data.images[predictions.duplicate_rows[rows[image_index - example_count]]])

    duplicate_indices = np.full(example_count, -1)
    duplicate_indices[rows] = example_count + np.arange(len(rows))
    indices = np.column_stack([priority_rows, duplicate_indices[priority_rows]]).ravel()
    return build_thumbnails(get_pixels, example_count + len(rows), indices[indices >= 0], MAX_THUMBNAIL_BYTES)


def _encode_large_images(images: np.ndarray, rows: np.ndarray) -> dict[int, str]:
    """Return base64 JPEGs of the first `rows` of `images` that fit the budget, if they exceed a thumbnail's size."""
    encoded_images, total_bytes = {}, 0
    for row in rows.tolist() if images.shape[1] > MAX_THUMBNAIL_SIZE else ():
        buffer = io.BytesIO()
        to_pil_image(np.asarray(images[row])).save(buffer, "jpeg", quality=JPEG_QUALITY)
        total_bytes += buffer.tell()
        if total_bytes > MAX_LARGE_IMAGE_BYTES:
            break
        encoded_images[row] = base64.b64encode(buffer.getvalue()).decode()
    return encoded_images
