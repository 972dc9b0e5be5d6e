"""Print the tables of docs/reproduction.md from finished studies, as Markdown.

python studies/tables.py results/small results/small_noise20 results/small_noise40
"""

import sys
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from deepcurl.curricula.significance import compute_t_interval
from deepcurl.paths import StudyPaths
from deepcurl.report.study import HUMAN_SCORE
from deepcurl.scores.correlations import RESAMPLE_COUNT
from deepcurl.scores.registry import MEMBER_SCORES, get_column_prefixes
from deepcurl.study.score_store import read_hardness
from deepcurl.utils.hashing import create_rng
from deepcurl.utils.parquet import read_metadata
from deepcurl.utils.ranking import compute_spearman

PUBLISHED_SCORES = ["angular_gap", "c_score", "prediction_depth_val", "margin", "forgetting"]  # in Peng et al.'s order
MATRIX_SCORES = [HUMAN_SCORE, *PUBLISHED_SCORES, "prediction_depth_train", "train_loss", "aum"]
ANGULAR_BASELINES = [
    "halves_margin",
    "margin",
]  # the first present is used; the small study's cosine heads use holdout 0.5


def format_interval(estimate: float, low: float, high: float, pattern: str = ".3f") -> str:
    return f"{estimate:{pattern}} ({low:{pattern}} to {high:{pattern}})".replace("-", "−")


def format_markdown(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


class StudyTables:
    """The tables of one study. Each `build_*_rows` method yields nothing if the study lacks its data."""

    def __init__(self, study_directory: Path) -> None:
        self.paths = StudyPaths(study_directory)
        self.hardness = read_hardness(self.paths.scores)
        self.prefixes = get_column_prefixes(list(read_metadata(self.paths.scores)["settings"]["ensembles"]))
        self.pairs = {
            frozenset((row.score_a, row.score_b)): (row.spearman, row.low, row.high)
            for row in pd.read_parquet(self.paths.correlations).itertuples()
        }

    def format_correlation(self, first: str, second: str) -> str:
        pair = frozenset((first, second))
        return format_interval(*self.pairs[pair]) if pair in self.pairs else ""

    def format_difference(self, first: str, second: str) -> str:
        """Format the correlation of `first` with annotators minus that of `second`, by a paired bootstrap."""
        if first == second or HUMAN_SCORE not in self.hardness:
            return ""
        first_values, second_values, human = (self.hardness[name] for name in (first, second, HUMAN_SCORE))
        samples = [
            slice(None),
            *create_rng("lead").integers(len(first_values), size=(RESAMPLE_COUNT, len(first_values))),
        ]
        differences = [
            compute_spearman(first_values[rows], human[rows]) - compute_spearman(second_values[rows], human[rows])
            for rows in samples
        ]
        return format_interval(differences[0], *np.quantile(differences[1:], [0.025, 0.975]), "+.3f")

    def build_agreement_rows(self) -> Iterator[dict[str, str]]:
        reliability = pd.read_parquet(self.paths.reliability).set_index("score").reliability
        names = [name for name in MEMBER_SCORES if frozenset((name, HUMAN_SCORE)) in self.pairs]
        for name in sorted(names, key=lambda name: -self.pairs[frozenset((name, HUMAN_SCORE))][0]):
            correlation = self.pairs[frozenset((name, HUMAN_SCORE))][0]
            yield {
                "score": name,
                "with annotators": self.format_correlation(name, HUMAN_SCORE),
                "reliability": f"{reliability[name]:.2f}",
                "with infinite members": f"{correlation / np.sqrt(reliability[name]):.2f}",
            }

    def build_difference_rows(self) -> Iterator[dict[str, str]]:
        for first, second in combinations(PUBLISHED_SCORES if HUMAN_SCORE in self.hardness else [], 2):
            yield {
                "score": first,
                "baseline": second,
                "difference in correlation": self.format_difference(first, second),
            }

    def build_angular_rows(self) -> Iterator[dict[str, str]]:
        for name in self.hardness if HUMAN_SCORE in self.hardness else []:
            if name.endswith(("angular_gap", "angular_gap_calibrated")):
                baseline = next((other for other in ANGULAR_BASELINES if other in self.hardness), name)
                uncalibrated = name.removesuffix("_calibrated")
                yield {
                    "score": name,
                    "with annotators": self.format_correlation(name, HUMAN_SCORE),
                    f"difference from {baseline}": self.format_difference(name, baseline),
                    "gain from calibration": self.format_difference(name, uncalibrated),
                }

    def build_matrix_rows(self) -> Iterator[dict[str, str]]:
        names = [name for name in MATRIX_SCORES if name in self.hardness]
        for index, name in enumerate(names[1:], 1):
            cells = {other: f"{self.pairs[frozenset((name, other))][0]:.2f}" for other in names[:index]}
            yield {"score": name, **dict.fromkeys(names[:-1], ""), **cells}

    def build_depth_rows(self) -> Iterator[dict[str, str]]:
        scores = pd.read_parquet(self.paths.scores)
        for depth_score in ("prediction_depth_val", "prediction_depth_train"):
            for ensemble, prefix in self.prefixes.items():
                values = scores[prefix + depth_score]
                yield {
                    "depth": depth_score,
                    "ensemble": ensemble,
                    "mean": f"{values.mean():.2f} ± {1.96 * values.sem():.2f}",
                    "with the first": self.format_correlation(prefix + depth_score, depth_score),
                    "with annotators": self.format_correlation(prefix + depth_score, HUMAN_SCORE),
                    "difference from the first": self.format_difference(prefix + depth_score, depth_score),
                    "ambiguous": f"{(scores[f'{prefix}depth_group'] == 'ambiguous').mean():.1%}",
                }

    def build_calibration_rows(self) -> Iterator[dict[str, str]]:
        for row in pd.read_parquet(self.paths.calibration).fillna({"ensemble": "annotators"}).to_dict("records"):
            metrics = ("accuracy", "ece", "classwise_ece", "tace", "noise_auc")
            yield {
                **{key: row[key] for key in ("ensemble", "method")},
                "temperature": f"{row['temperature']:.2f}",
                **{name: f"{row[name]:.4f} ± {1.96 * row[f'{name}_se']:.4f}" for name in metrics},
            }

    def build_curriculum_rows(self) -> Iterator[dict[str, str]]:
        if not self.paths.verdict.exists():
            return
        verdicts, metadata = pd.read_parquet(self.paths.verdict), read_metadata(self.paths.verdict)
        for arm, runs in pd.read_parquet(self.paths.curricula).query("phase == 'final'").groupby("arm"):
            row = {"arm": " ".join(runs.iloc[0][["curriculum", "schedule", "order", "score"]].dropna())}
            for title, name in (("top-1 error", "test_accuracy"), ("top-5 error", "test_top5")):
                errors = 100 * (1 - runs[name].to_numpy())
                row[title] = format_interval(
                    errors.mean(), *compute_t_interval(errors, 100 / metadata["test_examples"])[:2], ".2f"
                )
            row |= {"gain on iid": "", "gain on random": ""}
            for result in verdicts[verdicts.arm == arm].itertuples():
                gain = format_interval(100 * result.gain, 100 * result.low, 100 * result.high, "+.2f")
                row[f"gain on {result.against}"] = f"{gain}: {result.verdict}"
            yield row


def main() -> None:
    for study_directory in map(Path, sys.argv[1:]):
        tables = StudyTables(study_directory)
        builders = {
            "agreement": tables.build_agreement_rows,
            "leads": tables.build_difference_rows,
            "angles": tables.build_angular_rows,
            "matrix": tables.build_matrix_rows,
            "depth": tables.build_depth_rows,
            "calibration": tables.build_calibration_rows,
            "curricula": tables.build_curriculum_rows,
        }
        for title, build_rows in builders.items():
            if rows := list(build_rows()):
                print(f"## {study_directory.name}: {title}\n\n{format_markdown(rows)}\n")


if __name__ == "__main__":
    main()
