"""`CurriculumSampler` and `Recorder` under the real Lightning, transformers and accelerate, against a plain loop."""

import os
import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from deepcurl import CurriculumSampler, DeepCurlError

ENVIRONMENT = {
    "ACCELERATE_USE_CPU": "true",
    "CUDA_VISIBLE_DEVICES": "",
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "0",  # unused: the processes meet in a file store
    "OMP_NUM_THREADS": "1",
}

# The scenario, its process counts, its gradient accumulation, and its first batch.
TRAINING_SCENARIOS = [
    ("lightning", (1, 2), 1, 0),
    ("lightning_resumed", (1, 2), 1, 7),
    ("lightning_resumed_twice", (1, 2), 1, 12),
    ("lightning_workers", (1, 2), 2, 0),
    ("lightning_workers_resumed", (1, 2), 2, 6),
    ("lightning_estimate_resumed", (1, 2), 1, 7),
    ("lightning_validation", (1, 2), 1, 0),
    ("lightning_validation_resumed", (1, 2), 1, 8),
    ("lightning_default_epochs", (1, 2), 1, 0),
    ("lightning_max_steps_resumed", (1, 2), 1, 9),
    ("lightning_no_injection", (2,), 1, 0),
    ("lightning_short_epochs", (1,), 1, 0),
    ("lightning_short_epochs_resumed", (1,), 1, 8),
    ("lightning_epoch_end_resumed", (1,), 1, 12),
    ("lightning_loaded_resumed", (1,), 1, 7),
    ("huggingface", (1, 2), 1, 0),
    ("huggingface_resumed", (1, 2), 1, 6),
    ("huggingface_no_skip_resumed", (1, 2), 1, 6),
    ("huggingface_workers", (1, 2), 2, 0),
    ("huggingface_workers_resumed", (1, 2), 2, 6),
    ("huggingface_last_resumed", (1,), 1, 6),
    ("huggingface_custom_loss", (1,), 1, 0),
    ("huggingface_arrow", (1,), 1, 0),
]

ERROR_SCENARIOS = [
    ("lightning_local_recorder", 2, "1 of 2 processes: pass distributed=True"),
    ("lightning_wrong_state", 1, "step 9, but the checkpoint has 7"),
    ("lightning_short_sampler", 1, "at batch 7, but CurriculumSampler has steps=5"),
    ("lightning_too_many_steps", 1, "22 batches, but CurriculumSampler yields 20"),
    ("lightning_early_estimate", 1, "estimated_stepping_batches"),
    ("lightning_unsaved_recorder", 1, "attribute of the LightningModule"),
    ("huggingface_local_recorder", 2, "1 of 2 processes: pass distributed=True"),
    ("huggingface_default_epochs", 1, "pass num_train_epochs=1"),
    ("huggingface_unsaved_recorder", 1, "pass the Recorder to deepcurl.huggingface.CurriculumTrainer"),
    ("huggingface_own_loss", 1, "OwnLossTrainer.compute_loss must call"),
    ("huggingface_recorder_size", 1, "7 examples, but train_dataset has 40"),
    ("huggingface_missing_state", 1, "checkpoint-6/deepcurl_recorder.pt is missing"),
    ("huggingface_damaged_state", 1, "cannot read damaged/checkpoint-6/deepcurl_recorder.pt"),
    ("accelerate_split", 2, "split_batches=False"),
]


class ScenarioResults:
    """The results of run_scenarios.py in `directory`."""

    def __init__(self, directory):
        self.by_world_size = {
            size: [pickle.loads((directory / f"{size}/rank_{rank}.pickle").read_bytes()) for rank in range(size)]
            for size in (1, 2)
        }

    def list_results(self, name, world_size):
        """Return the result of each rank. Raise the exception of a scenario that failed."""
        results = [rank_results[name] for rank_results in self.by_world_size[world_size]]
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def get_scores(self, name, world_size=1):
        return self.list_results(name, world_size)[0]["scores"]

    def get_global_batches(self, name, world_size=1):
        """Return the batches of all ranks, interleaved."""
        shards = np.stack([result["batches"] for result in self.list_results(name, world_size)], axis=2)
        return shards.reshape(len(shards), -1).tolist()


def assert_scores_equal(actual, expected):
    assert expected.aum.nunique() > 1
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5)


def check_training_scenarios(results):
    for name, world_sizes, accumulation, start_step in TRAINING_SCENARIOS:
        reference = f"reference_{accumulation}"
        for size in world_sizes:
            assert results.get_global_batches(name, size) == results.get_global_batches(reference)[start_step:], name
            for result in results.list_results(name, size):
                assert_scores_equal(result["scores"], results.get_scores(reference))


def check_error_scenarios(results):
    for name, world_size, expected_message in ERROR_SCENARIOS:
        for rank_results in results.by_world_size[world_size]:
            error = rank_results[name]
            assert isinstance(error, DeepCurlError), (name, error)
            assert expected_message in str(error) and "\n" not in str(error)


def check_user_loaders(results):
    expected = results.get_global_batches("reference_1")
    for size in (1, 2):
        for name in ("huggingface_own_loader_resumed", "huggingface_unprepared_resumed"):
            assert results.get_global_batches(name, size) == expected[6:], name
    for name in ("accelerate", "accelerate_dispatch"):
        assert results.get_global_batches(name, 2) == expected, name
        assert [result["length"] for result in results.list_results(name, 2)] == [20, 20]


def check_lightning_epochs(results):
    message = "training stops after CurriculumSampler's 20 batches"
    assert message in results.list_results("lightning_default_epochs_warnings", 1)[0]
    assert message not in results.list_results("lightning_warnings", 1)[0]
    difficulty = np.random.default_rng(0).random(40)
    expected = [batch for epoch in range(3) for batch in CurriculumSampler(difficulty, 5, 8, seed=epoch)]
    assert results.get_global_batches("lightning_reload") == expected
    assert results.get_global_batches("lightning_reload_resumed") == expected[7:]


def check_recorder_without_sampler(results):
    for size in (1, 2):
        expected = results.get_global_batches("huggingface_default_order", size)
        assert results.get_global_batches("huggingface_shuffled", size) == expected
        assert results.get_global_batches("huggingface_shuffled_resumed", size) == expected[6:]
        scores = results.get_scores("huggingface_shuffled", size)
        assert scores.notna().all(axis=None)
        assert_scores_equal(results.get_scores("huggingface_shuffled_resumed", size), scores)


def check_gathering(results):
    assert_scores_equal(results.get_scores("lightning_gathered", 2), results.get_scores("reference_1"))
    for result in results.list_results("uneven_batches", 2):
        assert_scores_equal(result["scores"], results.get_scores("uneven_batches"))


def check_manual(results):
    for examples in results.list_results("manual", 2):
        assert len(examples) == 2
        for scores, resumed_scores in examples:
            assert_scores_equal(resumed_scores, scores)


CHECKS = [
    check_training_scenarios,
    check_error_scenarios,
    check_user_loaders,
    check_lightning_epochs,
    check_recorder_without_sampler,
    check_gathering,
    check_manual,
]


@pytest.mark.skipif(not all(map(find_spec, ["lightning", "transformers", "accelerate"])), reason="needs the dev extra")
def test_distributed_and_resumed_runs_match_one_uninterrupted_process(tmp_path, subtests):
    # One test with subtests: under xdist, a fixture would repeat the slow imports in each worker.
    command = [sys.executable, Path(__file__).with_name("run_scenarios.py"), tmp_path]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    environment |= ENVIRONMENT | {"HF_HOME": str(tmp_path / "hub")}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)
    assert process.returncode == 0, process.stderr[-5000:]
    results = ScenarioResults(tmp_path)
    for check in CHECKS:
        with subtests.test(check.__name__):
            check(results)


def test_the_plain_classes_import_no_trainer_library():
    script = """
import sys, torch
from deepcurl import CurriculumSampler, Recorder
recorder = Recorder(2, distributed=True)
for rows in CurriculumSampler([1, 2], 2, 1):
    recorder.update(rows, torch.zeros(1, 2), [0])
print(sorted({"accelerate", "lightning", "pytorch_lightning", "transformers"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
