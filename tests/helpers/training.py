import numpy as np
import torch

from deepcurl.config.schema import Student
from deepcurl.curricula.student import build_training_plan
from deepcurl.training.datasets import DeviceDataset
from deepcurl.training.trainer import Trainer

CPU = torch.device("cpu")


class StepRecorder:
    """A callback that keeps the rows and logits of every step."""

    def __init__(self):
        self.rows, self.logits = [], []

    def observe_batch(self, batch, logits):
        self.rows.append(batch.rows.tolist())
        self.logits.append(logits.clone())


def build_vector_trainer(order, labels=None, seed=0, **settings):
    """Return the trainer of a small network, with batch norm and dropout, on random vectors."""
    labels = np.arange(len(order)) % 2 if labels is None else labels
    student = Student(**{"precision": "float32", "lr": 0.05, **settings})
    values = np.random.default_rng(0).normal(size=(len(order), 4)).astype(np.float32)
    torch.manual_seed(seed)
    model = torch.nn.Sequential(
        torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), torch.nn.Dropout(0.2), torch.nn.Linear(6, max(labels) + 2)
    )
    return Trainer(
        model, DeviceDataset(values, labels, CPU), student, build_training_plan(student, order, labels, seed, CPU)
    )
