"""A custom schedule in a study's config."""

import numpy as np
import pandas as pd
from helpers.custom_schedules import BIASED_SCHEDULE, MODULE_NAME, SCHEDULE_NAME, write_schedule_module
from helpers.errors import get_error_message
from helpers.studies import SmallStudy
from helpers.workflow_project import CURRICULA, WorkflowProject, build_tiny_study

from deepcurl.pipeline.validation import resolve_config
from deepcurl.utils.files import read_json


def test_an_edit_to_the_module_retrains_only_the_students_of_its_schedule(tmp_path, monkeypatch):
    labels = np.arange(90) % 3
    for name, seed in (("data", 0), ("test", 1)):
        embeddings = 4 * np.eye(3, 16)[labels] + np.random.default_rng(seed).normal(size=(90, 16))
        np.savez(tmp_path / f"{name}.npz", embeddings=embeddings, labels=labels)
    curriculum = {"schedule": ["paced", SCHEDULE_NAME], "b": [0.1, 1], "steps": 10, "batch_size": 8, "seeds": 1}
    settings = {name: str(tmp_path / f"{name}.npz") for name in ("data", "test")}
    settings |= {"ensembles": {"e": {"members": 5, "k": 5}}, "curricula": {"c": curriculum}}
    modification_times = {}

    def run_study(source):
        """Return the study, and the schedule of each student that this call trained."""
        write_schedule_module(tmp_path, source, monkeypatch)
        study, schedules = SmallStudy(tmp_path, **settings).run_curricula(), []
        for path in study.paths.get_student_result("any").parent.glob("*.json"):
            if modification_times.get(path) != path.stat().st_mtime_ns:
                modification_times[path] = path.stat().st_mtime_ns
                schedules.append(read_json(path)["run"]["student"].get("schedule", "paced"))
        return study, schedules

    study, schedules = run_study(BIASED_SCHEDULE)
    assert set(schedules) == {"iid", "paced", SCHEDULE_NAME}
    runs, verdict = (study.read_table(name).query("schedule == @SCHEDULE_NAME") for name in ("curricula", "verdict"))
    searched_cells = runs[runs.phase == "search"][["order", "b"]].values.tolist()
    assert searched_cells == [["easy_first", 0.1], ["easy_first", 1], ["random", 0.1], ["random", 1]]
    assert sorted(verdict.against) == ["iid", "random"]
    assert runs.keep.isna().all() and runs.pacing.isna().all()

    assert run_study(BIASED_SCHEDULE + "# a comment\n")[1] == []
    assert run_study(BIASED_SCHEDULE.replace("linspace", "geomspace"))[1] == [SCHEDULE_NAME] * 6


def test_a_missing_function_is_reported_when_the_config_is_loaded(tmp_path, monkeypatch):
    write_schedule_module(tmp_path, BIASED_SCHEDULE, monkeypatch)
    study = {"data": "digits", "ensembles": {"a": {}}, "curricula": {"c": {"schedule": f"{MODULE_NAME}:absent"}}}
    message = get_error_message(resolve_config, {"studies": {"s": study}})
    assert "studies.s.curricula.c" in message and "has no function 'absent'" in message


def test_the_workflow_finds_a_schedule_in_the_working_directory(tmp_path):
    (tmp_path / f"{MODULE_NAME}.py").write_text(BIASED_SCHEDULE)
    project = WorkflowProject(tmp_path, build_tiny_study(tmp_path))
    project.study["curricula"]["easy"]["schedule"] = SCHEDULE_NAME
    project.run_snakemake(CURRICULA)
    runs = pd.read_parquet(project.paths.curricula)
    assert sorted(runs.order[runs.schedule == SCHEDULE_NAME]) == ["easy_first", "random"]
