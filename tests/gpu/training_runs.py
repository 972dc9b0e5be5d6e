"""Short training runs of members and students, which the GPU checks compare."""

from dataclasses import replace
from functools import partial

import numpy as np

from deepcurl.config.schema import Student
from deepcurl.curricula.student import build_training_plan
from deepcurl.models.network import Network
from deepcurl.training.callbacks import DynamicsCallback
from deepcurl.training.datasets import DeviceImageDataset
from deepcurl.training.group import run_group
from deepcurl.training.member import build_seeded_model, train_member
from deepcurl.training.trainer import Trainer


def build_network_and_dataset(recipe, data, device, seed=0):
    network = build_seeded_model(lambda: Network(recipe, data.summary), seed, device)
    return network, DeviceImageDataset(data, network.size, recipe.augment, device)


def run_tasks(factories, device, concurrency=1, cuda_graphs=True):
    """Run the tasks as one group, and return their results. The first failure is raised."""
    results = {}

    def collect_result(index):
        results[index] = yield from factories[index]()

    collectors = [partial(collect_result, index) for index in range(len(factories))]
    if errors := run_group(collectors, concurrency, use_streams=cuda_graphs and device.type == "cuda"):
        raise errors[0]
    return [results[index] for index in range(len(factories))]


def create_member_task(scale, checkpoint=None, seed=0, cuda_graphs=True, **settings):
    training, data = replace(scale.training, **settings), scale.data
    network, dataset = build_network_and_dataset(training, data, scale.device, seed)
    is_held_out = data.ids // 10 % 5 == 0
    return train_member(network, dataset, is_held_out, training, seed, checkpoint, None, cuda_graphs)


def run_member(scale, checkpoint=None, cuda_graphs=False, **settings):
    """Train one member on `scale.device`, and return its outputs."""
    factory = partial(create_member_task, scale, checkpoint, cuda_graphs=cuda_graphs, **settings)
    return run_tasks([factory], scale.device, cuda_graphs=cuda_graphs)[0]


def run_student(scale, device, before_step=lambda step: None, cuda_graphs=False, **settings):
    """Train one student on `device`, and return each step's loss.

    Augmentation is off by default, since the CPU and the GPU generate different random numbers.
    """
    defaults = {"width": scale.training.width, "batch_size": scale.batch_size, "lr": 0.005, "steps": 12}
    recipe = Student(**{**defaults, "precision": "float32", "augment": "none", **settings})
    data = scale.data

    def train_and_get_losses():
        plan = build_training_plan(recipe, data.ids, data.labels, 0, device)
        network, dataset = build_network_and_dataset(recipe, data, device)
        generate_batches = plan.batches

        def generate_hooked_batches(get_mean_loss):
            for step, rows in enumerate(generate_batches(get_mean_loss)):
                before_step(step)
                yield rows

        plan.batches = generate_hooked_batches
        plan.callbacks = {"dynamics": DynamicsCallback(len(data))}
        trainer = Trainer(network, dataset, recipe, plan, cuda_graphs)
        yield from trainer.iterate_steps()
        return trainer.losses.cpu().numpy()

    return run_tasks([train_and_get_losses], device, cuda_graphs=cuda_graphs)[0]


def assert_identical_outputs(actual, expected):
    np.testing.assert_array_equal(actual.logits, expected.logits)
    np.testing.assert_equal(actual.dynamics, expected.dynamics)
