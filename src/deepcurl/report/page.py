"""Rendering of `report.html`: templates, styles, script, images and every example's scores in one file."""

import json
from pathlib import Path
from typing import Any

from deepcurl.data.sources.built_in import IN_MEMORY
from deepcurl.paths import SIGNATURE
from deepcurl.report import issues
from deepcurl.report.agreement import summarize_agreement
from deepcurl.report.annotators import read_annotators, summarize_annotations
from deepcurl.report.curricula import summarize_curricula
from deepcurl.report.estimate import explain_flags
from deepcurl.report.figures import RenderedFigure
from deepcurl.report.gallery import build_gallery
from deepcurl.report.images import EmbeddedImages
from deepcurl.report.labels import get_score_label
from deepcurl.report.payload import build_image_payload, build_study_payload
from deepcurl.report.reliability import summarize_reliability
from deepcurl.report.rendering import bundle_modules, create_environment
from deepcurl.report.study import Study
from deepcurl.utils.files import read_json
from deepcurl.utils.parquet import read_rows

MAX_PAGE_BYTES = 14_200_000
MIN_IMAGE_BYTES = 1_000_000
"""Images get what the scores and the figures leave of `MAX_PAGE_BYTES`, but at least this."""
EXPORT_DIRECTORY = "cleaned_dataset"  # the destination in the page's example command


def render_page(study: Study, figures: dict[str, list[RenderedFigure]], thread_count: int = 1) -> str:
    """Return the report's HTML. `figures` are those of `write_figures`, and `thread_count` threads decode images."""
    paths, directory = study.paths, study.paths.directory.resolve()
    gallery, payload = build_gallery(study), build_study_payload(study)
    heat_map = paths.heat_map.read_bytes()
    figure_bytes = len(heat_map) + sum(len(figure.png) for section in figures.values() for figure in section)
    image_bytes = (MAX_PAGE_BYTES - len(json.dumps(payload))) * 3 // 4 - figure_bytes  # before base64 encoding
    images = EmbeddedImages(study, gallery, max(image_bytes, MIN_IMAGE_BYTES), thread_count)
    context: dict[str, Any] = {
        "signature": SIGNATURE,
        "dataset_name": Path(study.settings["data"].replace(IN_MEMORY, "")).name or directory.name,
        "study_directory": directory.relative_to(Path.cwd()) if Path.cwd() in directory.parents[:-1] else None,
        "export_directory": EXPORT_DIRECTORY,
        "study": study,
        "item_name": study.item_name,
        "test_summary": read_json(paths.test.summary) if read_json(paths.attached)["test"] else None,
        "skipped": read_rows(paths.skipped),
        "gallery": gallery,
        "reliability": summarize_reliability(study),
        "flag_explanation": explain_flags(study),
        "agreement": summarize_agreement(read_rows(paths.correlations), study.scores),
        "score_labels": {
            name: get_score_label(name, list(study.settings["ensembles"]), score["source"])
            for name, score in study.scores.items()
        },
        "annotations": summarize_annotations(study),
        "annotators": read_annotators(study),
        "calibration": read_rows(paths.calibration),
        "detection": read_rows(paths.detection),
        "curricula": summarize_curricula(study),
        "figures": figures,
        "heat_map": heat_map,
        "issue_counts": issues.count_issues(study),
        "applied_decisions": issues.describe_applied_decisions(study),
        "most_flagged_classes": issues.find_most_flagged_classes(study),
        "confusion": issues.compute_confusion_matrix(study),
        "decisions_option": issues.format_decisions_option(study),
        "thumbnails": images.thumbnails,
        "has_image_files": images.root_directory is not None,
        "payload": payload | build_image_payload(images),
        "script": bundle_modules("main"),
    }
    return create_environment().get_template("page.html").render(context)
