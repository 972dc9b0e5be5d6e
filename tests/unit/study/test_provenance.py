import hashlib
import json
import platform
import shutil
import socket

import numpy as np
import pytest
import torch
from helpers.studies import FROZEN, MLP, PAIR, SmallStudy
from helpers.synthetic_data import write_npz_dataset

from deepcurl.paths import SIGNATURE
from deepcurl.study.provenance import write_provenance
from deepcurl.study.results_directory import write_study_settings
from deepcurl.utils import hardware


def create_study(directory, head_count=2):
    ensembles = {
        "net": {**MLP, **PAIR, "precision": "float32"},
        "frozen": {**FROZEN, **PAIR, "epochs": 2, "members": head_count},
    }
    curricula = {"c": {"score": "c_score", "steps": 4, "batch_size": 10, "seeds": 1, "lr": 0.01}}
    files = {"test": str(directory / "test.npz"), "extra_scores": str(directory / "extra.csv")}
    study = SmallStudy(directory, ensembles=ensembles, curricula=curricula, **files)
    write_study_settings(study.paths, study.jobs.settings)
    return study


def read_provenance(study):
    write_provenance(study.paths)
    return json.loads(study.paths.provenance.read_text())


def list_processors(provenance, step):
    models = [model for model in provenance["models"] if model["step"] == step]
    environments = [segment["environment"] for model in models for segment in model.get("segments", [model])]
    return [environment and environment["processor"] for environment in environments]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("provenance")
    write_npz_dataset(directory / "test.npz", np.arange(60) % 3, seed=1)
    (directory / "extra.csv").write_text("id,mine\n" + "".join(f"{row},{row}\n" for row in range(60)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hardware, "describe_processor", lambda: "first")
        return create_study(directory).run_curricula()


def test_file_has_the_settings_hashes_and_actual_precision_but_no_host_or_directory(study):
    provenance, directory = read_provenance(study), study.paths.directory.parent
    text = study.paths.provenance.read_text()
    assert SIGNATURE in text[:1024]
    assert str(directory) not in text and f'"{socket.gethostname()}"' not in text
    assert (provenance["config"]["data"], provenance["config"]["ensembles"]["net"]["epochs"]) == ("data.npz", 4)
    assert provenance["data_hash"] == json.loads(study.paths.data.summary.read_text())["hash"]
    assert provenance["input_files"] == {
        "extra_scores": hashlib.sha256((directory / "extra.csv").read_bytes()).hexdigest()
    }
    assert (provenance["python"], provenance["notes"]) == (platform.python_version(), [])
    assert [model["step"] for model in provenance["models"]] == [
        "backbone",
        *["train"] * 2,
        *["heads"] * 2,
        *["students"] * 3,
    ]
    (member,), (head,) = (provenance["models"][index]["segments"] for index in (1, 3))
    assert (member["first_step"], member["last_step"]) == (1, 4 * 2)  # 30 rows in batches of at most 16
    assert member["environment"]["versions"]["torch"] == torch.__version__
    assert member["environment"]["precision"] == "float32"
    if not torch.cuda.is_available():
        assert head["environment"]["precision"] == ("bfloat16" if hardware.has_cpu_bfloat16() else "float32")


def test_rerun_on_another_machine_is_credited_only_with_what_it_trains(study, tmp_path, monkeypatch):
    shutil.copytree(study.paths.directory.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(hardware, "describe_processor", lambda: "second")
    rerun = create_study(tmp_path, head_count=4)
    rerun.paths.get_ensemble("net").get_member(1).checkpoint.unlink()
    for pattern in ("train-*.json", "backbone-*.json", "students-*.json"):  # so that their jobs run again
        for path in rerun.paths.state.glob(pattern):
            path.unlink()
    provenance = read_provenance(rerun.run_curricula())
    assert list_processors(provenance, "backbone") == ["first"]
    assert list_processors(provenance, "train") == ["first", "second"]
    assert list_processors(provenance, "heads") == ["first", "first", "second", "second"]
    assert set(list_processors(provenance, "students")) == {"first"}


def test_models_without_a_record_are_named_as_such(study, tmp_path):
    shutil.copytree(study.paths.directory.parent, tmp_path, dirs_exist_ok=True)
    earlier = create_study(tmp_path)
    shutil.rmtree(earlier.paths.state / "training")
    provenance = read_provenance(earlier)
    assert list_processors(provenance, "train") == [None, None]
    assert provenance["notes"][0].startswith(
        "5 of the 8 models were computed, wholly or in part, by an earlier release"
    )
