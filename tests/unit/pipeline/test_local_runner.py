"""Jobs that run in the caller's process."""

import threading
from types import SimpleNamespace

import pytest
from helpers.studies import FROZEN

from deepcurl.errors import DeepCurlError
from deepcurl.pipeline import local_runner
from deepcurl.pipeline.cache import JobSpec
from deepcurl.pipeline.execution import create_context, iterate_job
from deepcurl.pipeline.jobs import scores
from deepcurl.pipeline.plan import Plan
from deepcurl.pipeline.steps import STEPS
from deepcurl.utils.tasks import run_to_completion


def test_fixed_sequence_has_each_job_after_its_inputs(tmp_path):
    settings = {
        "data": "digits",
        "ensembles": {"first": FROZEN, "same_model": {**FROZEN, "k": 3}, "trained": {"holdout": [0.5, 0.25]}},
        "curricula": {"grid": {"a": [0.2, 0.8]}},
        "second_opinion": "timm/test_vit.r160_in1k",
        "keep_features": True,
    }
    study = Plan({"studies": {"study": settings}}, 1, study_directory=tmp_path).studies["study"]
    jobs = local_runner.list_pending_jobs(study, STEPS)
    assert {job.step for job in jobs} == STEPS.keys()
    finished = set()
    for job in jobs:
        assert finished >= {*job.spec.inputs, *(study.prerequisites if job.definition.requires_validation else [])}
        finished.add(job.name)


def test_failing_backbone_stops_the_other_and_its_error_is_raised(monkeypatch):
    stop_results = []

    def run_job(job, stop, heartbeat_id):
        if job.name == "failing":
            raise DeepCurlError("no space is left")
        stop_results.append(stop.wait(30))

    monkeypatch.setattr(local_runner, "run_job", run_job)
    monkeypatch.setattr(local_runner, "_uses_openvino", lambda job: True)
    spec = SimpleNamespace(needs_run=lambda: True)
    jobs = [SimpleNamespace(step="backbone", name=name, spec=spec) for name in ("slow", "failing")]
    with pytest.raises(DeepCurlError, match="no space"):
        local_runner.run_jobs(jobs, {})
    assert stop_results == [True]


def test_stopped_job_ends_at_its_next_progress_update_without_a_record(tmp_path, monkeypatch):
    stop, reached_fractions = threading.Event(), []

    def report_progress(context):
        for fraction in (0.1, 0.2):
            context.progress(fraction)
            reached_fractions.append(fraction)
            stop.set()

    monkeypatch.setattr(scores, "write_correlations", report_progress)
    spec = JobSpec(("correlations",), str(tmp_path), key="key")
    with pytest.raises(KeyboardInterrupt):
        run_to_completion(iterate_job(spec, create_context(spec, 1), stop))
    assert reached_fractions == [0.1]
    assert not spec.state.record.exists()
