"""GPU checks of CUDA graphs, and of models that train concurrently in one group."""

import warnings
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from training_runs import (
    assert_identical_outputs,
    build_network_and_dataset,
    create_member_task,
    run_member,
    run_tasks,
)

from deepcurl.config.schema import Student
from deepcurl.curricula.design import HeldOut
from deepcurl.curricula.student import train_student
from deepcurl.training.device import configure_torch


def count_replays():
    return patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=torch.cuda.CUDAGraph.replay)


def build_dropout_model():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.Dropout(0.3), torch.nn.ReLU())


def assert_independent_of_group(scale, **settings):
    configure_torch(torch.get_num_threads(), deterministic=True)
    factories = [partial(create_member_task, scale, seed=seed, **settings) for seed in range(5)]
    diverging_factory = partial(create_member_task, scale, **settings, lr=1e30)
    diverged_outputs, *grouped_outputs = run_tasks([diverging_factory, *factories], scale.device, concurrency=4)
    assert diverged_outputs.diverged
    for actual, expected in zip(grouped_outputs, run_tasks(factories, scale.device), strict=True):
        assert not actual.diverged
        assert_identical_outputs(actual, expected)


def check_graphed_steps_equal_eager_steps(scale):
    configure_torch(torch.get_num_threads(), deterministic=True)
    timm = {"model": "timm/test_efficientnet", "pretrained": False, "size": 32}
    for settings in ({}, {"optimizer": "adamw", "lr": 1e-3, "head": "cosine", "arcface": 0.1}, {"loss": "focal"}, timm):
        with count_replays() as replays:
            graphed_outputs = run_member(scale, epochs=2, cuda_graphs=True, **settings)
        assert not scale.is_gpu or replays.call_count > 30, settings
        assert_identical_outputs(graphed_outputs, run_member(scale, epochs=2, **settings))


def check_graphed_students_equal_eager_students(scale):
    """The steps at which the learning curve is measured run eagerly, between replays."""
    configure_torch(torch.get_num_threads(), deterministic=True)
    data = scale.data

    def create_student_task(schedule, cuda_graphs):
        recipe = Student(width=scale.training.width, batch_size=scale.batch_size, lr=0.02, steps=40, schedule=schedule)
        network, dataset = build_network_and_dataset(recipe, data, scale.device)
        held_out = HeldOut(data.ids[::2], data.ids[1::2])
        return train_student(network, dataset, dataset, held_out, recipe, data.ids, 0, cuda_graphs=cuda_graphs)

    for schedule in ("class_balanced", "sam"):
        factories = [partial(create_student_task, schedule, cuda_graphs) for cuda_graphs in (True, False)]
        graphed_result, eager_result = run_tasks(factories, scale.device, concurrency=2)
        assert graphed_result == eager_result and len(graphed_result["curve"]) == 10


def check_members_do_not_depend_on_their_group(scale):
    assert_independent_of_group(scale)
    assert_independent_of_group(scale, model="check_groups:build_dropout_model")


def check_compiled_members_do_not_depend_on_their_group(scale):
    assert_independent_of_group(scale, compile=True)


def check_running_out_of_memory_halves_the_group(scale):
    if not scale.is_gpu:
        return "only on a GPU"
    configure_torch(2, deterministic=True)
    factories = [partial(create_member_task, scale, seed=seed, width=64, epochs=2) for seed in range(8)]
    expected = run_tasks(factories[:1], scale.device)[0]
    torch.cuda.set_per_process_memory_fraction(3 * torch.cuda.max_memory_reserved() / torch.cuda.mem_get_info()[1])
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        member_outputs = run_tasks(factories, scale.device, concurrency=8)
    messages = [str(warning.message) for warning in caught_warnings if "ran out of memory" in str(warning.message)]
    assert messages and not any(outputs.diverged for outputs in member_outputs)
    np.testing.assert_allclose(member_outputs[0].dynamics["aum"], expected.dynamics["aum"], atol=0.2)
    return messages[-1]


CHECKS = [
    check_graphed_steps_equal_eager_steps,
    check_graphed_students_equal_eager_students,
    check_members_do_not_depend_on_their_group,
    check_compiled_members_do_not_depend_on_their_group,
    check_running_out_of_memory_halves_the_group,
]
