"""The version of each step. It enters the keys of the step's jobs, so raising it makes them run again."""

TRAINING_VERSION = 2
"""Raise it when the same settings would train differently. Every member, head and student is then trained again."""

STEP_VERSIONS = {
    "prepare": 2,
    "attach": 4,
    "decide": 2,
    "check": 1,
    "fetch": 1,
    "train": TRAINING_VERSION,
    "features": 1,
    "probe": 3,
    "backbone": 4,  # also in the keys of frozen students: raising it retrains them
    "search": 1,
    "survey": 2,
    "leaks": 3,
    "heads": TRAINING_VERSION + 2,
    "probe_heads": 3,
    "second_opinion": 1,
    "scores": 5,
    "diagnostics": 4,
    "ranks": 4,
    "correlations": 1,
    "students": TRAINING_VERSION,
    "verdict": 3,
    "predict": 1,
    "heat_map": 3,
    "report": 7,
}
"""By rule name. Raise an entry when the step's output changes."""
