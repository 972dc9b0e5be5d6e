"""Run DeepCurl and its peers on a set, the peers with their default thresholds."""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
lazy import imagehash
lazy from cleanlab import Datalab
lazy from cleanvision import Imagelab

import deepcurl
from benchmarks.detectors.evaluation import Detections, list_pairs
from deepcurl.config.schema import ResizePolicy
from deepcurl.data.images.conversion import read_dimensions
from deepcurl.data.images.decoding import DecodedImage, ImageDecoder
from deepcurl.issues.quality import compute_quality_metrics, detect_quality_issues
from deepcurl.paths import StudyPaths
from deepcurl.study.embedding_space import load_study_embeddings

CLEANVISION_QUALITY_ISSUES = ("dark", "light", "blurry", "low_information")
CLEANVISION_DUPLICATE_ISSUES = ("exact_duplicates", "near_duplicates")
MAX_HASH_DISTANCE = 10  # bits of a 64-bit pHash; the default of imagededup


def run_deepcurl(set_directory: Path, study_directory: Path) -> Detections:
    scores = deepcurl.score(set_directory, out=study_directory, progress=False)
    return {
        "duplicates": list_pairs(scores.groupby("duplicate_group").id.agg(list)),
        "low_quality": scores.id[scores.quality_issue.notna()].tolist(),
        "outliers": scores.id[scores.outlier_issue].tolist(),
    }


def run_quality_detector(set_directory: Path, truth: pd.DataFrame) -> Detections:
    """Run only DeepCurl's quality detector, which needs no embeddings, at the default preset's image size."""
    paths = [set_directory / image_id for image_id in truth.index]
    size = min(int(np.median([max(read_dimensions(path)) for path in paths])), ResizePolicy().largest)
    images = np.empty((len(paths), size, size, 3), np.uint8)
    for row, image in enumerate(ImageDecoder(lambda: paths, size, 1)):
        assert isinstance(image, DecodedImage), image
        images[row] = image.pixels
    labels, reference_mask = pd.factorize(truth.label)[0], np.ones(len(paths), bool)
    issues = detect_quality_issues(compute_quality_metrics(images), labels, reference_mask)
    return {"low_quality": truth.index[pd.notna(issues.names)].tolist()}


def run_cleanvision(set_directory: Path) -> Detections:
    def get_image_id(path: str) -> str:
        return "/".join(Path(path).parts[-2:])

    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        imagelab = Imagelab(data_path=str(set_directory))
        issue_types = {name: {} for name in CLEANVISION_QUALITY_ISSUES + CLEANVISION_DUPLICATE_ISSUES}
        imagelab.find_issues(issue_types, n_jobs=1, verbose=False)
    is_flagged = imagelab.issues[[f"is_{name}_issue" for name in CLEANVISION_QUALITY_ISSUES]].any(axis=1)
    groups = [group for name in CLEANVISION_DUPLICATE_ISSUES for group in imagelab.info[name]["sets"]]
    return {
        "duplicates": list_pairs(map(get_image_id, group) for group in groups),
        "low_quality": [get_image_id(path) for path in imagelab.issues.index[is_flagged]],
    }


def run_imagehash(set_directory: Path, truth: pd.DataFrame) -> Detections:
    def compute_hash(image_id: str) -> int:
        with Image.open(set_directory / image_id) as image:
            return int(str(imagehash.phash(image)), 16)

    hashes = np.array([compute_hash(image_id) for image_id in truth.index], np.uint64)
    is_close = np.triu(np.bitwise_count(hashes[:, None] ^ hashes) <= MAX_HASH_DISTANCE, 1)
    return {"duplicates": list_pairs(truth.index.to_numpy()[np.argwhere(is_close)])}


def run_datalab(study_directory: Path) -> Detections:
    """Run cleanlab's Datalab on the embeddings of a finished study."""
    paths = StudyPaths(study_directory)
    ids, embeddings = pd.read_parquet(paths.scores, columns=["id"]).id.to_numpy(), load_study_embeddings(paths)
    assert embeddings is not None
    datalab = Datalab({"row": np.arange(len(ids))}, verbosity=0)
    datalab.find_issues(features=embeddings.astype(np.float32), issue_types={"near_duplicate": {}, "outlier": {}})
    duplicate_sets = datalab.get_issues("near_duplicate").near_duplicate_sets
    return {
        "duplicates": list_pairs(
            ids[[row, other_row]] for row, rows in enumerate(duplicate_sets) for other_row in rows
        ),
        "outliers": ids[datalab.get_issues("outlier").is_outlier_issue].tolist(),
    }
