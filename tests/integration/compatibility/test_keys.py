"""The keys that b1149ff gave to jobs, checkpoints and students, as literal hashes.

A changed key makes existing studies compute again. No hash here is ever edited.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.studies import FROZEN, SmallStudy

from deepcurl.config.schema import Student
from deepcurl.curricula.design import Run
from deepcurl.pipeline.plan import Plan
from deepcurl.pipeline.steps import STEPS
from deepcurl.study.student_store import StudentStore
from deepcurl.study.versions import STEP_VERSIONS

# For each job, its key under each version of its step. After raising a version, add the entry that the failure prints.
JOB_KEYS = {
    "prepare": {2: "c5740eb7dcdecc52"},
    "attach": {3: "9a1b07a15b649d4e", 4: "3167e2a8778e1b1b"},
    "decide": {1: "c63e656953bf3cb3", 2: "684b7793f9df0afe"},
    "check": {1: "12484ab915fcfd38"},
    "fetch test_vit.r160_in1k": {1: "2af23a9a628aee28"},
    "train plain 0": {2: "87e57f92ebc6983c"},
    "train tuned 1": {2: "437a93d9484ac72e"},
    "features plain 0": {1: "720e8043c51433ee"},
    "features tuned 1": {1: "e9d677df3e4fbc45"},
    "probe plain 0": {3: "cc1d130639a1a41d"},
    "probe tuned 1": {3: "994abcc3cb582476"},
    "backbone frozen": {4: "d0d13b86c5e89b3f"},
    "search frozen": {1: "85a1598787d5a6a8"},
    "survey": {1: "8e9e7fc38a60ca22", 2: "58c5738f524d48a8"},
    "leaks": {1: "3c0dee0cfff34b34", 2: "faea826f78d5c86a", 3: "e5d9e59cede250e9"},
    "second_opinion": {1: "56530e695e6819c1"},
    "heads frozen": {4: "bdb139f25b51c3c5"},
    "probe_heads frozen": {3: "45c3264e66959646"},
    "scores": {3: "6e1357725256a7a0", 4: "bba8d6a4da865db3", 5: "41cc2f5facb01746"},
    "diagnostics": {3: "69b1fe62e1407010", 4: "a05a09fa07d96081"},
    "ranks": {2: "354c19640bb1b5e7", 3: "183de105fd1b11b5", 4: "e637395481dbce90"},
    "correlations": {1: "80bf7434e629f831"},
    "students final 448bb9cb996ba588": {2: "6ca3e46424a8dcf3"},
    "verdict": {3: "1119a872c70f5c58"},
    "predict": {1: "80bf7434e629f831"},
    "heat_map": {2: "354c19640bb1b5e7", 3: "183de105fd1b11b5"},
    "report": {4: "6a4d9bf747900539", 5: "e078beec8fb5dfc9", 6: "21e07bdfecabec42", 7: "26098c9e59256398"},
}
CHECKPOINT_KEYS = {
    "plain 0": "c3272af78ee9128a",
    "plain 1": "d616ae24d842e799",
    "tuned 0": "4e2d936f50e6476e",
    "tuned 1": "4b9f2238e22b5335",
}
STUDENT_KEYS = {
    "iid": "ac1c146eb6a6e76e",
    "paced": "2b0ffc28f10602e2",
    "pruned": "ebe469721226605a",
    "frozen": "fcf4b6d9d413041c",
    "iid with decisions": "6db5e728648d40fa",
    "paced with decisions": "bdc9938cf0d9f576",
    "pruned with decisions": "fadd0911c061770e",
    "frozen with decisions": "c01493f04a293cfe",
}
MEMBER = {"model": "mlp", "width": 1, "members": 2, "holdout": 0.5, "epochs": 1, "k": 3}
ENSEMBLES = {
    "plain": MEMBER,
    "tuned": MEMBER | {"optimizer": "adamw", "lr": 0.01, "batch_size": 8, "loss": "focal", "augment": "none"},
}
STUDENTS = {
    "iid": Student(schedule="iid"),
    "paced": Student(score="custom"),
    "pruned": Student(score="custom", schedule="prune", keep=0.5, order="random", model="mlp", steps=10),
    "frozen": Student(schedule="iid", **FROZEN),
}


@pytest.fixture(scope="module")
def planned_study(tmp_path_factory):
    """A study of built-in data, whose fingerprint does not depend on the machine."""
    settings = {
        "data": "digits",
        "test": "digits",
        "ensembles": ENSEMBLES | {"frozen": FROZEN},
        "curricula": {"easy": {"steps": 10, "seeds": 1}},
        "second_opinion": "timm/test_vit.r160_in1k",
    }
    return Plan({"studies": {"study": settings}}, cores=1, study_directory=tmp_path_factory.mktemp("keys")).studies[
        "study"
    ]


@pytest.mark.parametrize("job_name", JOB_KEYS)
def test_job_key_changes_only_with_its_step_version(planned_study, job_name):
    name = tuple(job_name.split())
    version, key = STEP_VERSIONS[name[0]], planned_study.get_spec(name).key
    assert version in JOB_KEYS[job_name], f'add {version}: "{key}" to JOB_KEYS["{job_name}"]'
    assert key == JOB_KEYS[job_name][version]


def test_every_step_has_a_pinned_key():
    assert {name.split()[0] for name in JOB_KEYS} == STEPS.keys()


def write_dataset(path, offset):
    """Write 30 images. The pixels come from a formula, since NumPy does not promise stable random streams."""
    images = (np.arange(offset, offset + 30 * 64) ** 2 % 251).astype(np.uint8).reshape(30, 8, 8, 1)
    np.savez(path, images=np.roll(images, offset, axis=2) ^ np.uint8(offset), labels=np.arange(30) % 3)
    return str(path)


@pytest.fixture(scope="module")
def study_settings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    (directory / "extra.csv").write_text("id,custom\n" + "".join(f"{row},{row * 7 % 30}\n" for row in range(30)))
    return {
        "directory": directory,
        "data": write_dataset(directory / "data.npz", 0),
        "test": write_dataset(directory / "test.npz", 85),
        "extra_scores": str(directory / "extra.csv"),
        "ensembles": ENSEMBLES,
        "seed": 3,
    }


def test_checkpoint_keys_never_change(study_settings):
    paths = SmallStudy(**study_settings).run_job("scores").paths
    members = {
        f"{name} {index}": paths.get_ensemble(name).get_member(index) for name in ENSEMBLES for index in range(2)
    }
    assert {name: torch.load(member.checkpoint)["key"] for name, member in members.items()} == CHECKPOINT_KEYS


def test_student_keys_never_change(study_settings):
    def compute_keys(suffix, **settings):
        study = SmallStudy(**study_settings, **settings).run_job("ranks").run_job("leaks")
        store = StudentStore(study.paths, seed=3, deterministic=False)
        return {name + suffix: store.get_result_path(Run(student, 1)).stem for name, student in STUDENTS.items()}

    decisions = Path(study_settings["directory"], "decisions.csv")
    decisions.write_text("id,action,label\n0,relabel,1\n4,drop,\n")
    assert compute_keys("") | compute_keys(" with decisions", decisions=str(decisions)) == STUDENT_KEYS
