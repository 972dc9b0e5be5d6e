"""Compare the reliability that a snapshot predicts with the correlation of two disjoint halves of a finished study.

    python benchmarks/snapshot_reliability.py RESULTS

Each half of the first ensemble's cycles stands for a study of its own, and the other half for its repeat.
"""

import sys
from dataclasses import replace

import numpy as np

from deepcurl.data.splits import get_cycle_length
from deepcurl.scores.inputs import ScoreInputs
from deepcurl.scores.reliability import apply_spearman_brown
from deepcurl.scores.score_table import compute_scores
from deepcurl.study.new_classes import load_member_artifacts
from deepcurl.study.results_directory import open_results_directory, read_study_settings
from deepcurl.study.reviewed_dataset import load_reviewed_dataset
from deepcurl.utils.ranking import compute_spearman


def main(results):
    paths = open_results_directory(results)
    settings, reviewed = read_study_settings(paths), load_reviewed_dataset(paths)
    name, ensemble = next(iter(settings.ensembles.items()))
    members = load_member_artifacts(paths.get_ensemble(name), ensemble, settings.seed, reviewed)
    cycle_length, data = get_cycle_length(ensemble.holdout[0]), reviewed.data
    half_size = ensemble.members // (2 * cycle_length) * cycle_length
    class_names, ensembles = np.arange(data.class_count), {name: replace(ensemble, members=half_size)}

    def score_both_halves(indices):
        halves = ([members[offset + index] for index in indices] for offset in (0, half_size))
        inputs = (ScoreInputs(data.ids, class_names, data.labels, None, ensembles, {name: half}) for half in halves)
        return [compute_scores(entry).table for entry in inputs]

    def correlate_halves(tables):
        scores = [row["score"] for row in tables[0].reliability_rows]
        return np.array([compute_spearman(*(table.columns[score] for table in tables)) for score in scores])

    actual_final = correlate_halves(score_both_halves(range(half_size)))
    patterns = {
        "two cycles": range(2 * cycle_length),
        "four cycles": range(4 * cycle_length),
        "one of each cycle": range(0, half_size, cycle_length),
        "every second member": range(0, half_size, 2),
    }
    for pattern, indices in patterns.items():
        tables = score_both_halves(indices)
        rows = tables[0].reliability_rows
        current = np.array([row["reliability"] for row in rows])
        final = np.array([apply_spearman_brown(row["reliability"], half_size / row["effective_count"]) for row in rows])
        for count, predicted, actual in (
            (len(indices), current, correlate_halves(tables)),
            (half_size, final, actual_final),
        ):
            errors = np.abs(predicted - actual)
            print(
                f"{pattern}, for {count} members: difficulty {predicted[0]:.3f} predicted, {actual[0]:.3f} actual; "
                f"median error {np.median(errors):.3f}, largest {errors.max():.3f} ({rows[errors.argmax()]['score']})"
            )


if __name__ == "__main__":
    main(sys.argv[1])
