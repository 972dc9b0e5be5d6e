"""How members and students are partitioned into jobs."""

import pytest
import yaml
from helpers.paths import CHECKOUT
from hypothesis import given
from hypothesis import strategies as st

from deepcurl.pipeline.allocation import Allocation
from deepcurl.pipeline.cache import StalenessSnapshot
from deepcurl.pipeline.groups import Group, GroupPlanner, split_evenly
from deepcurl.pipeline.plan import Plan

SHIPPED_CONFIG = yaml.safe_load((CHECKOUT / "config.yaml").read_text())


@given(st.sets(st.integers(0, 9999), min_size=1, max_size=32), st.booleans())
def test_group_is_rebuilt_from_a_name_that_fits_a_file_name(indices, is_exclusive):
    group = Group("train", "probe", "resnet.v1-b", tuple(sorted(indices)), is_exclusive)
    assert Group.from_name("train", group.name) == group
    assert len(group.name) < 200


def test_groups_name_lists_ranges():
    assert Group("train", "probe", "net", (0, 1, 2, 5, 7, 8)).name == "net.0-2_5_7-8.probe"


@given(st.integers(1, 200), st.integers(1, 32), st.integers(1, 16))
def test_groups_cover_each_index_once_and_fill_every_slot(count, max_size, slot_count):
    groups = split_evenly(list(range(count)), max_size, slot_count)
    sizes = [len(group) for group in groups]
    assert [index for group in groups for index in group] == list(range(count))
    assert max(sizes) <= min(max_size, min(sizes) + 1)
    assert len(groups) % slot_count == 0 or len(groups) == count


@pytest.fixture
def plan_members(tmp_path, monkeypatch):
    """Return the plan of a shipped study, and the groups of its members."""

    def plan_groups(study_name, cores=2, allocation=None, gpus=(), **config):
        monkeypatch.setattr("deepcurl.utils.hardware.list_usable_gpus", lambda: list(gpus))
        plan = Plan({**SHIPPED_CONFIG, "results": str(tmp_path), **config}, cores, allocation)
        study = plan.studies[study_name]
        planner = GroupPlanner(study, StalenessSnapshot(study.get_spec), plan.choose_group_size)
        names = [*study.list_job_names("train"), *study.list_job_names("probe")]
        return plan, list(dict.fromkeys(planner.find_group(name, False, False) for name in names))

    return plan_groups


@pytest.mark.parametrize(
    ("study_name", "options", "expected_sizes"),
    [
        ("cifar10h", {"cores": 2}, [32] * 2),
        ("cifar10h", {"cores": 16}, [4] * 16),
        ("digits", {"cores": 4}, [2, 2, 2, 2, 1, 1]),  # the last two have two threads each
        ("cifar10h", {"cores": 16, "gpus": "012"}, [11] * 4 + [10] * 2),
        ("cifar10h", {"members_per_job": 16}, [16] * 4),
        ("cifar10h", {"allocation": Allocation(1, 4)}, [8] * 8),
        ("cifar10h", {"allocation": Allocation(1, 4, gpu_memory_mb=6000)}, [2] * 32),
        ("cifar10h", {"allocation": Allocation(0, 4)}, [1] * 64),  # hours each on a CPU
        ("digits", {"allocation": Allocation(0, 4)}, [10]),
    ],
)
def test_group_sizes_follow_the_hardware(plan_members, study_name, options, expected_sizes):
    assert [len(group.indices) for group in plan_members(study_name, **options)[1]] == expected_sizes


@pytest.mark.parametrize("max_minutes", [300, 720])
def test_no_group_outgrows_the_time_limit(plan_members, max_minutes):
    plan, groups = plan_members("cifar100", allocation=Allocation(1, 4, max_minutes={"train": max_minutes}))

    def get_minutes(name):
        return plan.get_resources("train")["runtime"]({"study": "cifar100", "models": name}, attempt=1)

    largest = groups[0]
    assert len(largest.indices) > 1
    assert max_minutes - get_minutes("resnet18.0.probe") < get_minutes(largest.name) <= max_minutes
