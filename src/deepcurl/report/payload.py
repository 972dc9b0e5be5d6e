"""The JSON payload of the page's script. A class is an index into `classes`."""

from typing import Any

import numpy as np

from deepcurl.data.decisions.examples import load_example_index
from deepcurl.data.decisions.history import DatasetHistory
from deepcurl.data.decisions.notices import read_decision_times
from deepcurl.issues.quality import QUALITY_ISSUES
from deepcurl.report import queue
from deepcurl.report.images import EmbeddedImages
from deepcurl.report.packing import choose_level_count, pack_integers, pack_score, pack_strings
from deepcurl.report.study import Study
from deepcurl.scores.registry import DIFFICULTY
from deepcurl.utils.hashing import compute_hash

MAX_TABLE_CHARACTERS = 6_000_000  # of base64 text, for the ids and the scores together
NONE, DROP = -1, -2  # must match decisions.js
ERROR_PROBABILITY_LEVEL_COUNT = 2000


def _pack_scores(study: Study, max_characters: int) -> list[dict[str, Any]]:
    """Pack `difficulty` exactly, and quantize the other scores to fit in about `max_characters`."""
    level_count = choose_level_count(len(study), max_characters * 3 / 4 / len(study.scores))
    return [
        {
            "name": name,
            "high": description["high"],
            "meaning": description["meaning"],
            **pack_score(study.read_column(name), len(study) if name == DIFFICULTY.name else level_count),
        }
        for name, description in study.scores.items()
        if name != queue.ERROR_PROBABILITY
    ]


def _pack_columns(columns: dict[str, np.ndarray]) -> dict[str, str]:
    return {name: pack_integers(values) for name, values in columns.items()}


def _round_to_percent(probabilities: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(probabilities), NONE, np.round(100 * probabilities))


def build_study_payload(study: Study) -> dict[str, Any]:
    """Return the payload's ids, labels, decisions, issues and scores.

    Browser storage depends on the values of `studyKey`, `examplesHash` and `datasetKey`, so they must stay stable.
    """
    table, leaks, predictions = study.table, study.leaks, study.predictions
    packed_ids = pack_strings(study.relative_ids)
    source_labels = study.read_class_column("original_label", study.labels)
    example_index, versions = load_example_index(study.paths.data), DatasetHistory(study.paths).versions
    decision_times = read_decision_times(study.paths, example_index)
    has_suggested_probability = study.suggested_labels == predictions.max_other_class
    quality_masks = [table["quality_issue"].isin([name]) for name in QUALITY_ISSUES]
    integer_columns = {
        "labels": study.labels,
        "sourceLabels": source_labels,
        "appliedChoices": np.select([study.is_dropped, table["decision"].notna()], [DROP, study.labels], NONE),
        "suggestedLabels": np.where(study.is_scored, study.suggested_labels, NONE),
        "predictedLabels": np.where(study.is_scored, study.predicted_labels, NONE),
        "labelPercent": _round_to_percent(predictions.label_probability),
        "suggestedPercent": np.where(
            has_suggested_probability, _round_to_percent(predictions.max_other_probability), NONE
        ),
        "representatives": queue.find_group_representatives(table),
        "qualityIssues": np.select(quality_masks, range(len(QUALITY_ISSUES)), NONE),
        "hashPrefixes": np.array([int(content_hash[:8], 16) for content_hash in example_index.content_hashes]),
        "hashSuffixes": np.array([int(content_hash[8:], 16) for content_hash in example_index.content_hashes]),
        "decidedRows": np.array(list(decision_times)),
        "queue": queue.review_order(table, leaks["row"].to_numpy()),
        "labelQueue": queue.rank_label_candidates(table),
        "leakRows": leaks["row"].to_numpy(),
    }
    return {
        "studyKey": compute_hash(str(study.paths.directory.resolve())),
        "examplesHash": compute_hash(packed_ids, study.classes, source_labels.tolist()),
        "datasetKey": str(example_index.key),
        "imageSize": study.dataset.summary["size"],
        "renumberedAt": versions[-1].renumbered_at if versions else 0,
        "itemName": study.item_name,
        "numericIds": study.ids.dtype.kind in "iu",
        "classes": study.classes,
        "numericClasses": not isinstance(study.class_values[0], str),
        "classOrder": study.class_order,
        "issueTypes": [
            {"key": key, "singular": singular, "plural": plural, "rows": pack_integers(study.issue_rows[key])}
            for key, (singular, plural) in queue.ISSUE_NAMES.items()
        ],
        "qualityIssueNames": QUALITY_ISSUES,
        "wrongLabels": study.wrong_labels and study.wrong_labels["estimate"],
        "strings": {
            "ids": packed_ids,
            "decidedTimes": pack_strings(list(decision_times.values())),
            "leakSetNames": pack_strings(list(map(study.get_comparison_set_name, leaks["part"]))),
            "leakIds": pack_strings(leaks["test_id"].tolist()),
            "leakTypes": pack_strings(leaks["kind"].tolist()),
        },
        "integers": _pack_columns(integer_columns),
        "errorProbability": {
            "name": queue.ERROR_PROBABILITY,
            "high": "hard",
            "meaning": "The probability that the label is wrong.",
            **pack_score(table[queue.ERROR_PROBABILITY].to_numpy(float), ERROR_PROBABILITY_LEVEL_COUNT),
        },
        "scores": _pack_scores(study, MAX_TABLE_CHARACTERS - len(packed_ids)),
    }


def build_image_payload(images: EmbeddedImages) -> dict[str, Any]:
    """Return the payload's `images` and `duplicates`. The sprites are embedded in the style sheet instead."""
    image_columns = {
        "spriteSlots": images.thumbnails.slots,
        "aspectRatios": images.aspect_ratios,
        "queryRows": images.query_rows,
        "similarRows": images.similar_rows.ravel(),
    }
    widths, heights, file_sizes = images.duplicate_sizes.T
    group_columns = {
        "widths": widths,
        "heights": heights,
        "fileSizes": file_sizes,
        "groups": images.duplicate_groups,
        "ranks": images.duplicate_ranks,
    }
    return {
        "images": {
            "spriteColumns": images.thumbnails.column_count,
            "largeImages": images.large_images,
            "rootUrls": images.root_urls,
            "integers": _pack_columns(image_columns),
        },
        "duplicates": {"integers": _pack_columns(group_columns)},
    }
