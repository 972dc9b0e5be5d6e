"""What `deepcurl plan` reads from the data and from earlier runs, and how it totals that."""

import shutil

import numpy as np
import pytest
import torch
from helpers.studies import list_required_jobs
from helpers.workflow_project import build_tiny_study
from PIL import Image

from deepcurl.config.schema import Architecture
from deepcurl.models.network import Network
from deepcurl.pipeline.allocation import Allocation
from deepcurl.pipeline.cost.calibration import CpuSpeed
from deepcurl.pipeline.cost.data_size import read_data_size
from deepcurl.pipeline.cost.display import format_cost
from deepcurl.pipeline.cost.estimate import STAGE_BY_STEP, ScheduledJob, estimate_run_cost
from deepcurl.pipeline.cost.network_size import estimate_network_size
from deepcurl.pipeline.cost.remaining_work import read_checkpoint_fraction
from deepcurl.pipeline.definitions import ATTACH, PREPARE
from deepcurl.pipeline.local_runner import run_job
from deepcurl.pipeline.plan import Plan
from deepcurl.pipeline.resources import DatasetShape
from deepcurl.pipeline.steps import STEPS
from deepcurl.study.results_directory import write_study_settings
from deepcurl.training.checkpoint import Checkpoint
from deepcurl.utils.files import read_json, write_json

SPEED = CpuSpeed(gigaflops=30, interpreter_speed=1)
MEMBER_STEP_COUNT = 15  # 5 epochs of 30 examples, in batches of 10


def create_plan(directory, settings, allocation=None):
    return Plan({"results": str(directory), "studies": {"tiny": settings}}, 1, allocation)


def schedule_group(step, models, **fields):
    return ScheduledJob(step, {"study": "tiny", "models": models}, **fields)


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    settings = build_tiny_study(directory)
    study = create_plan(directory, settings).studies["tiny"]
    for job in list_required_jobs(study, study.list_job_names("students")):
        run_job(job)
    write_study_settings(study.paths, study.settings)
    return study.paths.directory, settings


@pytest.fixture
def copy_study(finished_study, tmp_path):
    """Return a function from changed settings of the ensemble to a plan for a copy of the finished study."""
    directory, settings = finished_study
    shutil.copytree(directory, tmp_path / "tiny")
    ensemble = settings["ensembles"]["net"]
    return lambda **changes: create_plan(tmp_path, settings | {"ensembles": {"net": ensemble | changes}})


def estimate_stage(plan, stage, *scheduled):
    return estimate_run_cost(plan, scheduled, SPEED, 1)["stages"][stage]


def set_training_usage(plan, **usage):
    for member in "01":
        path = plan.studies["tiny"].get_job(("train", "net", member)).state.record
        record = read_json(path)
        write_json(path, record | {"usage": record["usage"] | usage, "peak_mb": 1234})


def test_every_step_has_a_stage():
    assert set(STAGE_BY_STEP) == set(STEPS)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, DatasetShape(40, 2, 24, 1)), ({"limit": 10, "image_size": 12}, DatasetShape(10, 2, 12, 1))],
)
def test_size_of_unprepared_directory_is_read_from_its_files(options, expected, tmp_path):
    for split, count in (("train", 40), ("val", 6)):
        for index in range(count):
            (directory := tmp_path / "photos" / split / f"class{index % 2}").mkdir(parents=True, exist_ok=True)
            Image.new("L", (24, 16), index).save(directory / f"{index}.png")
    plan = create_plan(tmp_path / "results", {"data": str(tmp_path / "photos"), "ensembles": {"net": {}}, **options})
    size = read_data_size(plan.studies["tiny"], [PREPARE, ATTACH])
    assert (size.shape, size.origin, size.comparison_count) == (expected, "source", 6)
    assert not (tmp_path / "results").exists()


def test_size_of_embeddings_includes_their_dimension(tmp_path):
    np.savez(tmp_path / "vectors.npz", embeddings=np.eye(30, 17), labels=np.arange(30) % 3)
    size = read_data_size(create_plan(tmp_path, {"data": str(tmp_path / "vectors.npz")}).studies["tiny"], [PREPARE])
    assert (size.shape[:3], size.embedding_size) == ((30, 3, 0), 17)


def test_size_from_the_source_equals_the_prepared_size(copy_study):
    study = copy_study().studies["tiny"]
    source, prepared = read_data_size(study, [PREPARE, ATTACH]), read_data_size(study, [])
    assert (source.origin, prepared.origin) == ("source", "prepared")
    assert (source.shape, source.test_count, source.comparison_count) == (DatasetShape(60, 3, 8, 3), 60, 60)
    assert (prepared.shape, prepared.test_count, prepared.comparison_count) == (DatasetShape(60, 3, 8, 3), 60, 60)


@pytest.mark.parametrize("model", ["resnet18", "resnet50", "vgg16", "mlp"])
def test_network_size_matches_the_built_network(model):
    architecture = Architecture(model=model, width=8)
    summary = {"size": 32, "channels": 3, "classes": [0, 1], "mean": [0] * 3, "std": [1.0] * 3}
    network, size = Network(architecture, summary), estimate_network_size(architecture, DatasetShape())
    weights = [weight for weight in network.backbone.parameters() if weight.ndim > 1]
    assert size.weight_mb == pytest.approx(sum(weight.nbytes for weight in weights) / 2**20, rel=0.1)
    assert size.layer_count == len(weights)
    assert size.embedding_size == network.backbone.embedding_size


@pytest.mark.parametrize(
    ("key", "step", "is_finished", "expected"),
    [("key1", 75_000, False, 0.25), ("key1", 25, True, 0), ("key2", 75_000, False, 1)],
)
def test_checkpoint_with_the_same_key_reduces_the_remaining_steps(key, step, is_finished, expected, tmp_path):
    Checkpoint(tmp_path / "a.pt", key).save_state({"step": step, "finished": is_finished, "losses": torch.zeros(3)})
    assert read_checkpoint_fraction(tmp_path / "a.pt", "key1", 100_000) == expected


def test_damaged_checkpoint_counts_as_none(tmp_path):
    (tmp_path / "a.pt").write_bytes(b"PK")
    assert read_checkpoint_fraction(tmp_path / "a.pt", "key1", 10) == 1


def test_only_members_without_a_finished_checkpoint_count(copy_study):
    group = schedule_group("train", "net.0-3.train")
    assert estimate_stage(copy_study(members=4), "train", group)["model_count"] == 2
    assert estimate_stage(copy_study(members=4, lr=0.02), "train", group)["model_count"] == 4


@pytest.mark.parametrize(("changed_array", "expected_count"), [(None, 0), ("labels", 2), ("images", 2)])
def test_copied_source_trains_again_only_if_its_content_differs(
    changed_array, expected_count, copy_study, finished_study, tmp_path
):
    settings = finished_study[1]
    arrays = dict(np.load(settings["data"]))
    if changed_array:
        arrays[changed_array][0] = arrays[changed_array][1]
    np.savez(tmp_path / "copy.npz", **arrays)
    plan = create_plan(tmp_path, settings | {"data": str(tmp_path / "copy.npz")})
    scheduled = ScheduledJob("prepare", {"study": "tiny"}), schedule_group("train", "net.0-1.probe")
    stages = estimate_run_cost(plan, scheduled, SPEED, 1)["stages"]
    assert (stages["train"]["model_count"], stages["probe"]["model_count"]) == (expected_count, expected_count)


def test_only_student_runs_without_a_result_count(copy_study):
    plan, group = copy_study(), schedule_group("students", "final.0-1.students")
    assert estimate_stage(plan, "students", group)["model_count"] == 0
    next(plan.studies["tiny"].paths.students.glob("runs/*.json")).unlink()
    assert estimate_stage(plan, "students", group)["model_count"] == 1


def test_new_members_retrain_only_the_student_that_uses_their_scores(copy_study):
    scheduled = schedule_group("train", "net.2-3.probe"), schedule_group("students", "final.0-1.students")
    assert estimate_stage(copy_study(members=4), "students", *scheduled)["model_count"] == 1


def test_new_members_cost_what_the_finished_ones_did(copy_study):
    plan = copy_study(members=4)
    assert (
        plan.studies["tiny"].get_job(("train", "net", "0")).state.read_record()["usage"]["steps"] == MEMBER_STEP_COUNT
    )
    set_training_usage(plan, seconds=7200, cpu_seconds=3600)
    cost = estimate_run_cost(plan, [schedule_group("train", "net.2-3.train")], SPEED, 1)
    stage = cost["stages"]["train"]
    assert (stage["basis"], stage["peak_memory_mb"]) == ("measured", pytest.approx(1234))
    assert (stage["cpu_hours"], cost["total"]["wall_hours"]) == pytest.approx((2, 4), rel=0.01)


def test_rate_of_a_short_run_applies_to_more_epochs(copy_study):
    set_training_usage(copy_study(), cpu_seconds=3600)
    stage = estimate_stage(copy_study(epochs=500), "train", schedule_group("train", "net.0.train"))
    assert stage["basis"] == "measured"
    assert 50 < stage["cpu_hours"] < 100  # the time outside the training steps does not grow


@pytest.mark.parametrize("usage", [{"steps": 0}, {"gpu": True}, {"seconds": "damaged"}])
def test_reused_other_device_or_damaged_record_leaves_only_the_students_rate(usage, copy_study):
    plan = copy_study(members=4)
    set_training_usage(plan, **usage)
    assert estimate_stage(plan, "train", schedule_group("train", "net.2-3.train"))["basis"] == "extrapolated"


def test_resumed_job_gives_the_rate_of_the_steps_that_it_took(copy_study):
    plan = copy_study(members=4)
    set_training_usage(plan, cpu_seconds=3600, steps=MEMBER_STEP_COUNT // 3)
    assert 1.5 < estimate_stage(plan, "train", schedule_group("train", "net.2.train"))["cpu_hours"] < 3


def test_cluster_charges_the_allocated_cores_and_gpu_time_is_marked_as_assumed(tmp_path):
    plan = create_plan(tmp_path, {"data": "cifar100", "ensembles": {"net": {}}}, Allocation(1, 4))
    scheduled = [
        schedule_group("train", f"net.{index}.train", threads=4, gpu_count=1, submission=index) for index in range(6)
    ]
    cost = estimate_run_cost(plan, scheduled, SPEED, 1, max_submitted_count=2)
    stage = cost["stages"]["train"]
    assert (stage["job_count"], stage["basis"]) == (6, "assumed")
    assert stage["cpu_hours"] == pytest.approx(4 * stage["gpu_hours"])
    assert cost["total"]["wall_hours"] == pytest.approx(stage["gpu_hours"] / 2, abs=1 / 60)
    assert "never measured" in " ".join(format_cost(cost))
