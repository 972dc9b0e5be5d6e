"""The simulated scheduler, and the time that a job's record attributes to it."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepcurl.pipeline.cost import usage
from deepcurl.pipeline.cost.schedule import Schedule, SimulatedJob, simulate_schedule


def test_job_waits_for_its_dependencies_and_for_free_cores():
    jobs = [
        SimulatedJob(10, {"cores": 2}, memory_mb=100),
        *(SimulatedJob(seconds, {"cores": 1}, [0], memory_mb=seconds * 10) for seconds in (20, 30, 40)),
        SimulatedJob(5, {"cores": 8}, [1, 2, 3]),
    ]
    # The jobs of 40 and 30 start together, and that of 20 follows the shorter one.
    assert simulate_schedule(jobs, {"cores": 2}) == Schedule(10 + 50 + 5, 700)


@given(st.lists(st.integers(1, 100), min_size=1, max_size=20), st.integers(1, 6))
def test_wall_time_of_independent_jobs_is_within_the_list_scheduling_bounds(durations, core_count):
    jobs = [SimulatedJob(seconds, {"cores": 1}) for seconds in durations]
    wall_seconds = simulate_schedule(jobs, {"cores": core_count}).wall_seconds
    mean_load = sum(durations) / core_count
    assert max(mean_load, *durations) <= wall_seconds <= mean_load + max(durations)


def test_usage_omits_the_time_in_which_other_models_of_the_group_run(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    fake_time = SimpleNamespace(perf_counter=lambda: clock.seconds, process_time=lambda: 2 * clock.seconds)
    monkeypatch.setattr(usage, "time", fake_time)

    def train_model():
        for _ in range(3):
            clock.seconds += 1
            yield
        return "result"

    meter = usage.UsageMeter()
    task = meter.track_task(train_model())
    for _ in range(3):
        next(task)
        clock.seconds += 100
    with pytest.raises(StopIteration, match="result"):
        next(task)
    assert meter.get_usage() == {"seconds": 3, "cpu_seconds": 6, "steps": 3, "gpu": False}
