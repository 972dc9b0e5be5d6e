"""The real CIFAR-10 test images with the CIFAR-10H votes."""

import numpy as np
from helpers.dataset_workspace import DatasetWorkspace

from deepcurl.utils.parquet import read_arrays


def test_cifar10h_has_its_published_totals(tmp_path, real_data):
    workspace = DatasetWorkspace(tmp_path)
    dataset = workspace.prepare_dataset(real_data / "cifar10_test.parquet")
    workspace.prepare_auxiliary_data(human=real_data / "cifar10h-counts.npy")
    votes = read_arrays(workspace.paths.votes)["votes"]
    assert (dataset.images.shape, votes.sum()) == ((10_000, 32, 32, 3), 511_000)
    assert (votes[np.arange(len(dataset)), dataset.labels] < votes.max(axis=1)).sum() == 77
