"""The experimental design: turn a grid of settings into arms, baselines and deduplicated runs.

A cell is one point of the grid. An arm is the set of cells among which a hyperparameter search selects the best.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from deepcurl.config.schema import COVERAGE, Architecture, Curriculum, Schedule, Student
from deepcurl.curricula.custom_schedules import is_custom_schedule
from deepcurl.curricula.schedules import BASELINE_SCHEDULE, get_schedule_spec

FIRST_SEARCH_SEED = 1000
CONTROLLED_SETTINGS = ("steps", "batch_size", *(field.name for field in fields(Architecture)))
"""Arms are compared only if these settings are equal. Settings outside `get_arm_key` are searched."""

SUBSET_RULES = (COVERAGE, "moderate", "ccs", "d2")
"""The values of `score` whose order starts with a subset, which is selected for the cell's `keep`."""

_DEFAULT_STUDENT = Student()
_SCHEDULE_SETTINGS = [field.name for field in fields(Schedule) if field.name != "schedule"]

type ArmKey = tuple[Any, ...]


def get_effective_settings(cell: Student) -> dict[str, Any]:
    """Return `score` and the schedule settings of `cell`, with None for those that do not affect its training."""
    used_names = set(get_schedule_spec(cell.schedule).setting_names)
    if "order" in used_names and cell.order != "random":
        used_names |= {"score", "keep"} if cell.score in SUBSET_RULES else {"score"}
    if cell.schedule == "prune" and cell.score in SUBSET_RULES:  # the random subset matches the rule's class sizes
        used_names.add("score")
    if cell.schedule == "class_balanced" and not cell.discrete:
        used_names.remove("buckets")
    return {name: getattr(cell, name) if name in used_names else None for name in ("score", *_SCHEDULE_SETTINGS)}


@dataclass(frozen=True, order=True)
class Subset:
    """The fraction `keep` of the data, as selected by `rule`."""

    rule: str
    keep: float
    pretrained: bool  # whether the student is pretrained; only `coverage` depends on it

    @property
    def name(self) -> str:
        """The subset's column in `ranks.parquet`."""
        if self.rule == COVERAGE:
            return f"{self.rule}_{'pretrained' if self.pretrained else 'scratch'}_{float(self.keep)!r}"
        return f"{self.rule}_{float(self.keep)!r}"


def get_cell_subset(cell: Student) -> Subset | None:
    """Return the subset that the order of `cell` starts with, or None if it uses no subset rule."""
    if get_effective_settings(cell)["score"] not in SUBSET_RULES:
        return None
    return Subset(cell.score, cell.keep, cell.score == COVERAGE and bool(cell.frozen or cell.pretrained_name))


def list_required_subsets(curricula: dict[str, Curriculum]) -> list[Subset]:
    """Return the distinct subsets that the cells of `curricula` use, sorted."""
    cells = (cell for curriculum in curricula.values() for cell in curriculum.cells)
    return sorted({subset for cell in cells if (subset := get_cell_subset(cell))})


def _reset_unused_settings(cell: Student) -> Student:
    unused_names = [name for name, value in get_effective_settings(cell).items() if value is None]
    return replace(cell, **{name: getattr(_DEFAULT_STUDENT, name) for name in unused_names})


def canonicalize_cell(cell: Student) -> Student:
    """Return the one representative of all cells that train identically to `cell`."""
    if is_custom_schedule(cell.schedule):  # its function may give the settings any meaning
        return _reset_unused_settings(cell)
    spec = get_schedule_spec(cell.schedule)
    if "a" in spec.setting_names and not spec.is_weighted and (cell.a == 0 or cell.b == 1):  # the pool starts full
        cell = replace(
            cell, a=0.0, b=1.0, pacing=_DEFAULT_STUDENT.pacing, discrete=False, bucket_epochs=None, stagnation=None
        )
        if cell.schedule == "paced":
            cell = replace(cell, schedule=BASELINE_SCHEDULE if cell.shuffle else "fixed")
    if cell.schedule == "prune" and cell.keep == 1 and cell.score != COVERAGE:
        cell = replace(cell, schedule=BASELINE_SCHEDULE)
    if cell.schedule == "self_paced_curriculum" and cell.mu == 0:
        cell = replace(cell, schedule="self_paced")
    return _reset_unused_settings(cell)


def get_iid_baseline(cell: Student) -> Student:
    """Return `cell` with the i.i.d. schedule."""
    return _reset_unused_settings(replace(cell, schedule=BASELINE_SCHEDULE))


def get_random_baseline(cell: Student) -> Student | None:
    """Return `cell` with a random order, or None if its schedule uses no order."""
    return (
        _reset_unused_settings(replace(cell, order="random")) if get_schedule_spec(cell.schedule).is_ordered else None
    )


def get_arm_key(cell: Student) -> ArmKey:
    """Return the settings that all cells of an arm share. They include `keep`, so a random subset has the same size."""
    settings = get_effective_settings(cell)
    return (
        cell.schedule,
        settings["score"],
        settings["order"],
        settings["keep"],
        *(getattr(cell, name) for name in CONTROLLED_SETTINGS),
    )


@dataclass(frozen=True)
class Run:
    """One training run of a canonical cell."""

    student: Student
    seed: int


class HeldOut(NamedTuple):
    """Disjoint rows of the test set."""

    validation: np.ndarray  # for the hyperparameter search
    test: np.ndarray  # for evaluating the final runs


class Result(TypedDict):
    """The stored result of a run. The accuracies are in [0, 1], or None if the run diverged."""

    diverged: bool
    val_accuracy: float | None
    test_accuracy: float | None
    test_top5: float | None
    curve: list[tuple[int, float]]  # (step, validation accuracy)
    right: NotRequired[str]  # whether each test example is classified correctly, as packed bits in hexadecimal


@dataclass(frozen=True)
class Arm:
    """Cells that are compared on validation accuracy. The best one is trained again on the final seeds."""

    cells: tuple[Student, ...]
    search_seeds: int

    def get_search_runs(self) -> dict[Student, list[Run]]:
        """Return each cell's search runs, or nothing if all cells train identically."""
        if len({canonicalize_cell(cell) for cell in self.cells}) == 1:
            return {}
        seeds = range(FIRST_SEARCH_SEED, FIRST_SEARCH_SEED + self.search_seeds)
        return {cell: [Run(canonicalize_cell(cell), seed) for seed in seeds] for cell in self.cells}

    def select_best_cell(self, validation_accuracies: dict[Run, float | None]) -> Student:
        """Return the cell with the highest mean accuracy over its search runs. A diverged run (None) counts as 0."""
        totals = {
            cell: sum(validation_accuracies[run] or 0 for run in runs) for cell, runs in self.get_search_runs().items()
        }
        return max(totals, key=totals.__getitem__) if totals else self.cells[0]


@dataclass(frozen=True)
class Entry:
    """A unit of work: train the best cell of `arm` with `seed`. A search run is an arm with one cell."""

    arm: Arm
    seed: int


def build_arms(curriculum: Curriculum) -> dict[ArmKey, Arm]:
    """Return the arms of the grid and their i.i.d. and random-order baselines, which get the same search."""
    cells_by_arm: dict[ArmKey, dict[Student, None]] = {}  # ordered sets
    for grid_cell in curriculum.cells:
        for cell in (get_iid_baseline(grid_cell), _reset_unused_settings(grid_cell), get_random_baseline(grid_cell)):
            if cell is not None:
                cells_by_arm.setdefault(get_arm_key(cell), {})[cell] = None
    return {key: Arm(tuple(cells), curriculum.search_seeds) for key, cells in cells_by_arm.items()}


def list_phase_entries(curricula: dict[str, Curriculum]) -> dict[str, list[Entry]]:
    """Return the distinct entries of the phases `search` and `final`."""
    search_entries: list[Entry] = []
    final_entries: list[Entry] = []
    for curriculum in curricula.values():
        for arm in build_arms(curriculum).values():
            for runs in arm.get_search_runs().values():
                search_entries += [Entry(Arm((run.student,), 0), run.seed) for run in runs]
            final_entries += [Entry(arm, seed) for seed in range(curriculum.seeds)]
    return {"search": list(dict.fromkeys(search_entries)), "final": list(dict.fromkeys(final_entries))}
