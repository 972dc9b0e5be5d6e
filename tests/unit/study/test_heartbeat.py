import json
import os
import time
from types import SimpleNamespace

import pytest

from deepcurl.paths import StudyPaths
from deepcurl.study import heartbeat
from deepcurl.study.heartbeat import get_heartbeat_directory, read_heartbeats, send_heartbeat


@pytest.fixture
def paths(tmp_path):
    return StudyPaths(tmp_path)


def write_killed_heartbeat(paths, age=0, **changes):
    """Leave a heartbeat of this process, with `changes`, that is no longer updated. Return its id."""
    with send_heartbeat(paths) as heartbeat_id:
        values = json.loads((get_heartbeat_directory(paths) / heartbeat_id).read_text())
    path = get_heartbeat_directory(paths) / f"killed-{heartbeat_id}"
    path.write_text(json.dumps(values | changes))
    os.utime(path, (time.time() - age,) * 2)
    return path.name


@pytest.mark.parametrize(
    ("age", "changes", "expected"),
    [
        (0, {"start_ticks": "1"}, "dead"),  # a later process has its pid
        (0, {"pid": 2**22 + 1}, "dead"),  # above the kernel's maximum
        (600, {}, "unresponsive"),  # the process exists, so it is never dead
        (3, {"pid_namespace": "other host", "pid": 2**22 + 1}, "alive"),
        (30, {"pid_namespace": "other host"}, "unresponsive"),
        (600, {"pid_namespace": "other host"}, "dead"),
        (-600, {"pid_namespace": "other host"}, "unresponsive"),
    ],
)
def test_process_is_judged_by_its_pid_on_this_host_and_else_by_age(paths, monkeypatch, age, changes, expected):
    monkeypatch.setattr(heartbeat, "OBSERVATION_SECONDS", 0)
    heartbeat_id = write_killed_heartbeat(paths, age, **changes)
    assert read_heartbeats(paths)[heartbeat_id].liveness == expected


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_reader_with_a_wrong_clock_tells_a_live_process_from_a_dead_one(paths, monkeypatch, skew):
    monkeypatch.setattr(heartbeat, "HEARTBEAT_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(heartbeat, "_get_pid_namespace", lambda: None)
    dead_id = write_killed_heartbeat(paths, age=300)
    clock = SimpleNamespace(time=lambda: time.time() + skew, monotonic=time.monotonic, sleep=time.sleep)
    monkeypatch.setattr(heartbeat, "time", clock)
    with send_heartbeat(paths) as live_id:
        assert {name: item.liveness for name, item in read_heartbeats(paths).items()} == {
            live_id: "alive",
            dead_id: "dead",
        }
    assert not (get_heartbeat_directory(paths) / live_id).exists()
