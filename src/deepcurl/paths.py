"""The path of each file of a study.

Snakemake rules build these paths with wildcards, and jobs with values. Some attributes are looked up by name, such as
the artifacts of `MemberPaths`, so search for the string before renaming one.
"""

import os
from pathlib import Path

STATE_DIRECTORY_NAME = ".deepcurl"
"""The hidden directory of job records and locks. It also marks its parent as a study directory."""

SIGNATURE = "Written by DeepCurl"
"""Occurs in the first kilobyte of the page, each figure and summary.json, to distinguish it from a user's file."""


def get_cache_directory() -> Path:
    """Return the cache of downloads and embeddings that all studies share."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("DEEPCURL_CACHE") or user_cache / "deepcurl").expanduser()


class PreparedPaths:
    """The files of a decoded dataset."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.images = directory / "images.npy"
        self.examples = directory / "examples.parquet"
        self.skipped = directory / "skipped.parquet"
        self.summary = directory / "summary.json"
        self.index = directory / "index.parquet"
        self.resolutions = directory / "resolutions.parquet"  # of the source images; earlier releases stored none
        self.annotations = directory / "annotations.parquet"  # by source row, of a manifest that names annotators
        self.files = [self.images, self.examples, self.skipped, self.summary]
        self.shared_groups = directory / "groups.parquet"  # only in a comparison set
        self.display = directory / "display.parquet"  # only in a set of new examples: what its page needs
        self.cached_images = directory / ".images.npy"
        self.cached_files = directory / ".files.parquet"

    def get_array_path(self, name: str) -> Path:
        """Return the path of the precomputed array `name`: `embeddings` or `probabilities`."""
        return self.directory / f"{name}.npy"


class MemberPaths:
    """The weights and outputs of one ensemble member."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.checkpoint = directory / ".checkpoint.pt"
        self.weights = directory / "weights.pt"
        self.head = directory / "head.parquet"  # a frozen member's weights
        self.logits = directory / "logits.parquet"
        self.dynamics = directory / "dynamics.parquet"
        self.features = directory / "features.parquet"
        self.neighbours = directory / "neighbours.parquet"
        self.cosines = directory / "cosines.parquet"


class EnsemblePaths:
    """The files of an ensemble. Most exist only for a frozen ensemble, whose members share a backbone."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.features = directory / "features.parquet"
        self.cached_features = directory / ".features.parquet"
        self.embedding = directory / "embedding.parquet"  # of the first member of a trained ensemble
        self.neighbours = directory / "neighbours.parquet"
        self.cached_neighbours = directory / ".neighbours.parquet"
        self.heads = directory / "heads.json"
        self.probes = directory / "probes.json"

    def get_member(self, index: int | str) -> MemberPaths:
        return MemberPaths(self.directory / f"member_{index}")


class ComparisonPaths:
    """The files that `deepcurl compare` writes."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.scores = directory / "comparison.parquet"
        self.issue_counts = directory / "issue_counts.parquet"
        self.changed_issues = directory / "changed_issues.parquet"
        self.examples = directory / "matched_examples.parquet"
        self.page = directory / "comparison.html"
        self.files = [self.scores, self.issue_counts, self.changed_issues, self.examples, self.page]


class PredictionPaths:
    """The files that `deepcurl predict` writes. A study has the same files for its unlabeled rows."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.table = directory / "predictions.parquet"
        self.page = directory / "predictions.html"
        self.files = [self.table, self.page]


class StudyPaths:
    """The files of a study: first its state and intermediate files, then the results that users read."""

    def __init__(self, directory: Path | str) -> None:
        self.directory = directory = Path(directory)
        self.state = directory / STATE_DIRECTORY_NAME
        self.preprocessing = self.state / "framing.json"
        self.owner = self.state / "data.json"  # the data source that `deepcurl score` used this directory for
        self.origin = self.state / "origin.json"  # where data that was passed in memory came from
        self.settings = self.state / "settings.json"  # the resolved settings of the latest run
        self.logs = directory / "logs"
        self.prepared = directory / "prepared"
        self.data = PreparedPaths(self.prepared / "data")
        self.test = PreparedPaths(self.prepared / "test")
        self.unlabeled = PreparedPaths(self.prepared / "unlabeled")
        self.votes = self.prepared / "votes.parquet"
        self.annotations = self.prepared / "annotations.parquet"  # by prepared row
        self.extra = self.prepared / "extra_scores.parquet"
        self.attached = self.prepared / "attached.json"  # which auxiliary data the study has
        self.comparison_sets = self.prepared / "others"
        self.decided = self.prepared / "decided.parquet"  # the label and action of each row after review
        self.survey = self.prepared / "survey.parquet"  # duplicates, outlier distances and image quality
        self.second_opinion = self.prepared / "second_opinion.parquet"  # embeddings of the rescoring model
        self.leak_images = self.prepared / "leaks.npy"
        self.checked = self.prepared / "checked.json"  # written once the curricula are validated
        self.pretrained = directory / "pretrained"
        self.ensembles = directory / "ensembles"
        self.students = directory / "students"
        self.figures = directory / "figures"

        self.skipped = directory / "skipped.parquet"
        self.scores = directory / "scores.parquet"
        self.probabilities = directory / "probabilities.parquet"
        self.members = directory / "members.parquet"
        self.reliability = directory / "reliability.parquet"
        self.annotators = directory / "annotators.parquet"
        self.detection = directory / "detection.parquet"
        self.ranks = directory / "ranks.parquet"
        self.correlations = directory / "correlations.parquet"
        self.heat_map = directory / "correlations.png"
        self.heat_map_pdf = directory / "correlations.pdf"
        self.calibration = directory / "calibration.parquet"
        self.calibration_bins = directory / "calibration_bins.parquet"
        self.human_confusion = directory / "human_confusion.parquet"
        self.layers = directory / "layers.parquet"
        self.curricula = directory / "curricula.parquet"
        self.curves = directory / "curves.parquet"
        self.verdict = directory / "verdict.parquet"
        self.shares = directory / "shares.parquet"
        self.neighbours = directory / "neighbours.parquet"
        self.leaks = directory / "leaks.parquet"
        self.decisions = directory / "decisions.parquet"
        self.evaluation = directory / "evaluation.parquet"
        self.evaluation_examples = directory / "evaluation_examples.parquet"
        self.predictions, self.prediction_page = PredictionPaths(directory).files
        self.report = directory / "report.html"
        self.summary = directory / "summary.json"
        self.provenance = directory / "provenance.json"
        self.tables = directory / "tables"
        self.snapshot = directory / "snapshot"

    def get_ensemble(self, name: str) -> EnsemblePaths:
        return EnsemblePaths(self.ensembles / name)

    def get_comparison_set(self, index: int) -> PreparedPaths:
        return PreparedPaths(self.comparison_sets / str(index))

    def get_split_groups(self, data_hash: str) -> Path:
        return self.state / "groups" / f"{data_hash}.parquet"

    def get_pretrained_weights(self, timm_name: str) -> Path:
        return self.pretrained / f"{timm_name}.safetensors"

    def get_student_result(self, key: str) -> Path:
        return self.students / "runs" / f"{key}.json"

    def get_student_batch(self, phase: str, batch: str) -> Path:
        return self.students / phase / f"{batch}.json"

    def list_top_level_paths(self) -> list[Path]:
        """Return the files and directories that DeepCurl may write directly in the study directory."""
        return [path for path in vars(self).values() if isinstance(path, Path) and path.parent == self.directory]
