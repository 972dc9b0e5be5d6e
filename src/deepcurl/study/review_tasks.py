"""Export a study's review queue as Label Studio tasks."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

import numpy as np

from deepcurl.data.decisions.examples import load_example_index
from deepcurl.data.decisions.label_studio import DROP_CHOICE
from deepcurl.data.export import label_studio
from deepcurl.data.export.label_studio import ReviewTask
from deepcurl.data.export.writer import (
    stage_output_directory,
    validate_destination_outside_source,
    validate_destination_unused,
)
from deepcurl.data.sources.dataset_source import RawImage
from deepcurl.data.sources.description import format_count
from deepcurl.data.tables.labels import compute_label_key
from deepcurl.errors import DeepCurlError
from deepcurl.paths import StudyPaths
from deepcurl.report.queue import ERROR_PROBABILITY, ISSUE_NAMES, review_order
from deepcurl.report.source_images import SourceImages
from deepcurl.report.study import Study
from deepcurl.report.thumbnails import to_pil_image
from deepcurl.study.source_locator import open_scored_source
from deepcurl.utils import hardware
from deepcurl.utils.parallel import map_ordered

DROPPED_ISSUES = ("leak", "duplicate")
"""A task's suggestion is to drop the example if its first issue has one of these types."""
URL_PATTERN = re.compile(r"/.*\?|[a-z][a-z0-9+.-]*://")
MAX_UPLOAD_BYTES = 250 * 2**20  # Label Studio's default limit


@dataclass(frozen=True)
class TaskExport:
    """The result of `deepcurl.export` in the format `label-studio`. Its string is the command's summary."""

    directory: Path
    data: Path  # the tasks to import
    config: Path  # the labeling config
    examples: int  # the number of tasks
    remarks: list[str]  # further lines of the summary

    def __str__(self) -> str:
        lines = [
            f"Wrote {format_count(self.examples, 'task')} to {self.data}.",
            f"In Label Studio, create a project with the labeling config {self.config}, and import the tasks.",
            "Then export the annotations as JSON, and score again with `--decisions` and that file.",
            *self.remarks,
        ]
        return "\n".join(lines)


def export_review_tasks(
    paths: StudyPaths, destination: Path, task_count: int | None = None, image_url: str | None = None
) -> TaskExport:
    """Write the first `task_count` entries of the queue, by default its issues, to the new directory `destination`.

    Images are embedded in the tasks, unless `image_url` is the URL at which Label Studio will reach `destination`.
    """
    _validate_options(task_count, image_url)
    _validate_destination(paths, destination)
    study = Study(paths, curricula=False)
    if compute_label_key(DROP_CHOICE) in map(compute_label_key, study.classes):
        raise DeepCurlError(f"a class is called {DROP_CHOICE!r}, which is the choice that drops an example: rename it")
    issues_by_row = _list_issues_by_row(study)
    rows = review_order(study.table, study.leaks["row"].to_numpy())[: task_count or len(issues_by_row)]
    if not len(rows):
        advice = "" if task_count else ": `--task-count N` exports the N most doubtful labels"
        raise DeepCurlError(f"{paths.directory} has no open issues to review{advice}")

    related_by_row = _find_related_images(study, rows, issues_by_row)
    has_related_images = study.has_images and any(index is not None for index, _ in related_by_row.values())
    with stage_output_directory(destination) as directory:
        indices = {*rows.tolist(), *(index for index, _ in related_by_row.values() if index is not None)}
        urls = _store_images(study, np.array(sorted(indices)), directory, image_url) if study.has_images else {}
        tasks = _iterate_tasks(study, rows, issues_by_row, related_by_row, urls)
        label_studio.write_tasks(directory / label_studio.TASKS_FILE_NAME, tasks, has_related_images)
        classes = [study.classes[index] for index in study.class_order]
        config = label_studio.build_labeling_config(classes, study.has_images, has_related_images)
        (directory / label_studio.CONFIG_FILE_NAME).write_text(config, encoding="utf-8")

    tasks_path, remarks = destination / label_studio.TASKS_FILE_NAME, []
    if (byte_count := tasks_path.stat().st_size) > MAX_UPLOAD_BYTES:
        remarks.append(
            f"The tasks take {byte_count / 2**20:,.0f} MB, and Label Studio accepts {MAX_UPLOAD_BYTES // 2**20} MB by "
            "default: export again with `--image-url` or `--task-count`."
        )
    return TaskExport(destination, tasks_path, destination / label_studio.CONFIG_FILE_NAME, len(rows), remarks)


def _validate_options(task_count: object, image_url: object) -> None:
    is_count = isinstance(task_count, Integral) and not isinstance(task_count, bool) and int(task_count) > 0
    if task_count is not None and not is_count:
        raise DeepCurlError(f"the task count must be a positive integer, not {task_count!r}")
    if image_url is not None and not (isinstance(image_url, str) and URL_PATTERN.match(image_url)):
        raise DeepCurlError(
            f"the image URL must be like '/data/local-files/?d=DIR' or 'https://HOST/DIR', not {image_url!r}"
        )


def _validate_destination(paths: StudyPaths, destination: Path) -> None:
    validate_destination_unused(destination)
    try:
        location, plan = open_scored_source(paths)
    except DeepCurlError:  # without the source, the tasks show the prepared images
        return
    if plan.source_files:
        validate_destination_outside_source(destination, location, plan.source_files)


def _list_issues_by_row(study: Study) -> dict[int, list[str]]:
    """Return the issue types, in review order, of each row that has an issue."""
    issues_by_row = defaultdict(list)
    for issue, rows in study.issue_rows.items():
        for row in rows.tolist():
            issues_by_row[row].append(issue)
    return dict(issues_by_row)


def _find_related_images(
    study: Study, rows: np.ndarray, issues_by_row: dict[int, list[str]]
) -> dict[int, tuple[int | None, str]]:
    """Return, for each of `rows` with a duplicate or a leak, that image's index and its description.

    An index below `len(study)` is a row. The test images that the study stored follow; for the others it is None.
    """
    groups = study.table["duplicate_group"][~study.is_dropped].dropna()
    members_by_group = groups.groupby(groups).groups
    leak_index_by_row = {row: index for index, row in reversed(list(enumerate(study.leaks["row"].tolist())))}
    has_leak_images = study.has_images and study.paths.leak_images.exists()
    leak_image_count = len(np.load(study.paths.leak_images, "r")) if has_leak_images else 0
    related_by_row: dict[int, tuple[int | None, str]] = {}
    for row in rows.tolist():
        issues = issues_by_row.get(row, [])
        if "leak" in issues and "conflict" not in issues:
            leak = study.leaks.iloc[index := leak_index_by_row[row]]
            description = f"{leak['test_id']} of the set {study.get_comparison_set_name(leak['part'])!r}"
            relation = "Shares a group with" if leak["kind"] == "group" else "Matches"
            related_by_row[row] = len(study) + index if index < leak_image_count else None, f"{relation} {description}"
        elif "conflict" in issues or "duplicate" in issues:
            members = np.asarray(members_by_group[groups[row]])
            members = members[members != row]
            other_row = int(members[(study.labels[members] != study.labels[row]).argmax()])
            label = study.classes[study.labels[other_row]]
            related_by_row[row] = other_row, f"Duplicate of {study.relative_ids[other_row]}, labeled {label!r}"
    return related_by_row


def _store_images(study: Study, indices: np.ndarray, directory: Path, url_prefix: str | None) -> dict[int, str]:
    """Return the URL of each image index. An image comes from the source if it is unchanged, else from `prepared/`."""
    source_images, images, row_count = SourceImages(study), study.dataset.images, len(study)

    def store_image(item: tuple[int, RawImage | None]) -> tuple[int, str]:
        index, raw_image = item
        image = None if raw_image is None else source_images.decode_large_image(index, raw_image)
        if image is None:
            pixels = images[index] if index < row_count else np.load(study.paths.leak_images, "r")[index - row_count]
            image = to_pil_image(np.asarray(pixels))
        return index, label_studio.store_image(image, str(index), directory, url_prefix)

    with warnings.catch_warnings(action="ignore"):  # Pillow warns about malformed metadata
        raw_images = source_images.iterate_raw_images(indices[indices < row_count])
        urls = dict(map_ordered(store_image, raw_images, hardware.count_cores()))
    return urls | dict(store_image((index, None)) for index in indices.tolist() if index not in urls)


def _iterate_tasks(
    study: Study,
    rows: np.ndarray,
    issues_by_row: dict[int, list[str]],
    related_by_row: dict[int, tuple[int | None, str]],
    urls: dict[int, str],
) -> Iterator[ReviewTask]:
    examples, error_probabilities = load_example_index(study.paths.data), study.table[ERROR_PROBABILITY].to_numpy(float)
    for row in rows.tolist():
        example_id, label = study.relative_ids[row], study.classes[study.labels[row]]
        issues = issues_by_row.get(row, [])
        suggestion, score = label, 1 - error_probabilities[row]
        if "label" in issues:
            suggestion, score = study.classes[study.suggested_labels[row]], error_probabilities[row]
        elif issues and issues[0] in DROPPED_ISSUES:
            suggestion, score = DROP_CHOICE, np.nan
        details = {"quality": f" ({study.table['quality_issue'][row]})"}
        names = [ISSUE_NAMES[issue][0] + details.get(issue, "") for issue in issues]
        lines = [f"Example {example_id}, labeled {label!r}.", f"Issues: {', '.join(names) or 'none'}."]
        if suggestion != label:
            lines.append("Suggestion: drop it." if suggestion == DROP_CHOICE else f"Suggestion: {suggestion!r}.")
        related_index, description = related_by_row.get(row, (None, ""))
        related_image = None if related_index is None else urls.get(related_index)
        if description:
            lines.append(f"{description}{', shown on the right' if related_image else ''}.")
        yield ReviewTask(
            example=examples.get_reference(row)._replace(id=example_id),
            label=label,
            issues=issues,
            summary="\n".join(lines),
            suggestion=suggestion,
            score=None if np.isnan(score) else float(np.clip(score, 0, 1)),
            image=urls.get(row),
            related_image=related_image,
        )
