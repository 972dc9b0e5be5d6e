"""Compare two studies, and write the result to a directory."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from deepcurl.analysis.issue_changes import compare_issues
from deepcurl.analysis.matching.examples import load_examples
from deepcurl.analysis.matching.pairing import UNMATCHED, Pairing
from deepcurl.analysis.matching.strategy import match_examples
from deepcurl.analysis.output_directory import open_output_directory
from deepcurl.analysis.score_agreement import compare_scores
from deepcurl.analysis.scored_results import open_score_tables, wrap_missing_file_errors
from deepcurl.analysis.study_comparison import StudyComparison
from deepcurl.errors import DeepCurlError, format_error_line, prefix_errors
from deepcurl.paths import ComparisonPaths
from deepcurl.report.study import Study
from deepcurl.study.results_directory import open_scored_study
from deepcurl.study.score_store import read_hardness
from deepcurl.utils.files import wrap_disk_full_errors, write_file_atomically
from deepcurl.utils.parquet import build_table
lazy from deepcurl.analysis.comparison_page import render_comparison_page


def compare_results(results_a: object, results_b: object, output_directory: object = None) -> StudyComparison:
    """Compare the studies in two results directories. With `output_directory`, write the tables and the page there."""
    output_paths = None if output_directory is None else open_output_directory(output_directory, ComparisonPaths)
    with wrap_missing_file_errors():
        study_a, study_b = _open_study(results_a), _open_study(results_b)
        examples_a, examples_b = load_examples(study_a), load_examples(study_b)
        with prefix_errors(f"cannot compare {results_a} with {results_b}"):
            pairing = match_examples(examples_a, examples_b)
        comparison = _build_comparison(study_a, study_b, pairing)
    if output_paths:
        _write_comparison(output_paths, comparison, study_a, study_b)
    return comparison


def _open_study(results: object) -> Study:
    open_score_tables(results)
    return Study(open_scored_study(results), curricula=False)


def _build_comparison(study_a: Study, study_b: Study, pairing: Pairing) -> StudyComparison:
    rows_a, rows_b = pairing.get_pairs()
    hardness_a, hardness_b = (
        {name: values[rows] for name, values in read_hardness(study.paths.scores).items()}
        for study, rows in ((study_a, rows_a), (study_b, rows_b))
    )
    issue_counts, changes = compare_issues(study_a, study_b, pairing)
    changed_examples = _describe_pairs(
        study_a, study_b, changes.pop("row_a").to_numpy(), changes.pop("row_b").to_numpy()
    )
    return StudyComparison(
        results_a=study_a.paths.directory,
        results_b=study_b.paths.directory,
        scores=compare_scores(hardness_a, hardness_b),
        issue_counts=issue_counts,
        changed_issues=changes.join(changed_examples),
        examples=_list_examples(study_a, study_b, pairing),
        scores_only_in_a=[name for name in hardness_a if name not in hardness_b],
        scores_only_in_b=[name for name in hardness_b if name not in hardness_a],
    )


def _list_examples(study_a: Study, study_b: Study, pairing: Pairing) -> pd.DataFrame:
    """Return a row for each example of A, followed by one for each example that B adds."""
    added_rows = np.flatnonzero(pairing.rows_in_a == UNMATCHED)
    rows_a = np.concatenate([np.arange(len(study_a)), np.full(len(added_rows), UNMATCHED)])
    rows_b = np.concatenate([pairing.rows_in_b, added_rows])
    is_relabeled = pairing.examples_a.labels[rows_a] != pairing.examples_b.labels[rows_b]
    conditions = [rows_a == UNMATCHED, rows_b == UNMATCHED, is_relabeled]
    return _describe_pairs(study_a, study_b, rows_a, rows_b).assign(
        status=np.select(conditions, ["added", "removed", "relabeled"], "unchanged"),
        matched_by=pd.array([*pairing.methods, *[None] * len(added_rows)], "str"),
    )


def _describe_pairs(study_a: Study, study_b: Study, rows_a: np.ndarray, rows_b: np.ndarray) -> pd.DataFrame:
    """Return the id, label, difficulty and row in each study, which are null where the row is `UNMATCHED`."""
    tables = []
    for study, rows in ((study_a, rows_a), (study_b, rows_b)):
        columns = {"id": study.ids, "label": study.read_column("label"), "row": np.arange(len(study))}
        table = pd.DataFrame({"difficulty": study.difficulty, **columns})
        tables.append(table.astype(dict.fromkeys(table.select_dtypes("integer"), "Int64")).reindex(rows))
    return pd.DataFrame(
        {
            f"{name}_{suffix}": table[name].array
            for name in ("id", "label", "difficulty", "row")
            for suffix, table in zip("ab", tables, strict=True)
        }
    )


def _write_comparison(paths: ComparisonPaths, comparison: StudyComparison, study_a: Study, study_b: Study) -> None:
    page = render_comparison_page(comparison, study_a, study_b)
    metadata: dict[str, object] = {
        f"study_{suffix}": {name: study.metadata[name] for name in ("settings", "versions", "data_hash")}
        for suffix, study in (("a", study_a), ("b", study_b))
    }
    metadata |= {"match_counts": comparison.match_counts, "added_count": comparison.added_count}
    metadata |= {"removed_count": comparison.removed_count, "relabeled_count": comparison.relabeled_count}
    tables = {
        paths.scores: comparison.scores,
        paths.issue_counts: comparison.issue_counts,
        paths.changed_issues: comparison.changed_issues,
        paths.examples: comparison.examples,
    }
    try:
        with wrap_disk_full_errors(paths.directory):
            for path, table in tables.items():
                _write_data_frame(path, table, metadata)
            with write_file_atomically(paths.page) as temporary_path:
                temporary_path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise DeepCurlError(f"cannot write to {paths.directory}: {format_error_line(error)}") from error


def _write_data_frame(path: Path, frame: pd.DataFrame, metadata: dict[str, object]) -> None:
    """Also store pandas' own metadata, without which it reads an integer id column that has nulls as floats."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    table = table.replace_schema_metadata(table.schema.metadata | build_table({}, metadata).schema.metadata)
    with write_file_atomically(path) as temporary_path:
        pq.write_table(table, temporary_path)
