"""The resources that a job requests."""

import pytest

from deepcurl.pipeline.allocation import Allocation
from deepcurl.pipeline.plan import Plan
from deepcurl.pipeline.steps import STEPS

MEMBER = {"study": "big", "models": "net.0.probe"}


@pytest.fixture
def create_plan(tmp_path):
    config = {"results": str(tmp_path), "studies": {"big": {"data": "cifar100", "ensembles": {"net": {}}}}}
    return lambda allocation: Plan(config, 128, allocation)


def test_without_gpus_none_is_requested_and_training_gets_longer(create_plan):
    with_gpus, without = (create_plan(Allocation(gpus, cores=4)).get_resources("train") for gpus in (1, 0))
    assert (with_gpus["gpu"], without["gpu"]) == (1, 0)
    assert without["runtime"](MEMBER, attempt=1) > 2 * with_gpus["runtime"](MEMBER, attempt=1)


def test_cores_are_the_profiles_and_not_the_submitting_hosts(create_plan):
    assert create_plan(Allocation(gpus=1, cores=4)).get_resources("train")["cpus_per_task"](MEMBER) == 4


def test_gpu_model_in_the_profile_gives_no_gpu_to_other_steps(create_plan):
    plan = create_plan(Allocation(gpus=1, cores=4))
    cleared = {step for step in STEPS if plan.get_resources(step).get("gpu_model", "the profile's") is None}
    assert {"scores", "diagnostics"} <= cleared
    assert not cleared & {"train", "probe", "students"}


@pytest.mark.parametrize(
    ("cores", "members", "threads"),
    [(2, 5, [1, 1, 1, 1, 2]), (2, 6, [1] * 6), (4, 6, [1, 1, 1, 1, 2, 2]), (16, 5, [3] * 5), (1, 5, [1] * 5)],
)
def test_members_of_a_last_partial_round_share_the_idle_cores(cores, members, threads, monkeypatch):
    monkeypatch.setattr("deepcurl.utils.hardware.list_usable_gpus", list)
    study = Plan(
        {"studies": {"big": {"data": "cifar100", "ensembles": {"net": {"members": members}}}}}, cores
    ).selected_studies[0]
    assert [study.get_job(("train", "net", str(member))).definition.threads for member in range(members)] == threads
