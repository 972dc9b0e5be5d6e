"""Studies written by released commits open with their members, students and decisions. See `write_studies.py`."""

import tarfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers.studies import list_required_jobs
from helpers.workflow_project import CURRICULA, SCORES, WorkflowProject
from integration.compatibility.write_studies import ARCHIVE_DIRECTORY, compute_prepare_key

import deepcurl
from deepcurl.pipeline.local_runner import run_job
from deepcurl.pipeline.plan import Plan
from deepcurl.utils.files import read_json, write_json


@pytest.fixture
def extract_project(tmp_path, monkeypatch):
    """Return a function that extracts an archive into the working directory."""
    monkeypatch.chdir(tmp_path)

    def extract_archive(name):
        with tarfile.open(ARCHIVE_DIRECTORY / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path)
        return (
            WorkflowProject.from_directory(tmp_path)
            if (tmp_path / "config.yaml").exists()
            else WorkflowProject(tmp_path, {})
        )

    return extract_archive


def plan_study(project):
    return Plan({"studies": {"tiny": project.study}}, cores=1).studies["tiny"]


def run_in_process(project, step):
    for job in list_required_jobs(plan_study(project), [(step,)]):
        run_job(job)


def read_trained_files(project):
    """Return the inode and content of each finished checkpoint and student result, and the content of the weights.

    Training is deterministic, so only the inode shows that a file was written again.
    """
    files = {path: (inode, path.read_bytes()) for path, inode in project.snapshot_trained_models()}
    return files | {path: path.read_bytes() for path in project.paths.ensembles.glob("*/*/weights.pt")}


def read_decisions(project):
    scores = pd.read_parquet(project.paths.scores).dropna(subset="decision")
    return {row.id: (row.decision, row.label) for row in scores.itertuples()}


def test_8079d76_study_at_its_original_path_is_not_decoded_or_trained_again(extract_project):
    project = extract_project("8079d76_cropped")
    record_path = project.paths.state / "prepare.json"
    write_json(record_path, read_json(record_path) | {"key": compute_prepare_key(Path("photos"))})
    trained_files, scores = read_trained_files(project), pd.read_parquet(project.paths.scores)
    modification_times = [path.stat().st_mtime_ns for path in project.paths.data.files]
    test_hash = read_json(project.paths.test.summary)["hash"]

    Path("votes.csv").write_text("id,vote,count\ndog/01.png,dog,9\ndog/01.png,cat,1")
    project.study["human"] = "votes.csv"
    project.run_snakemake(CURRICULA)

    assert read_trained_files(project) == trained_files and len(trained_files) == 2 * 2 + 3
    assert [path.stat().st_mtime_ns for path in project.paths.data.files] == modification_times
    assert read_json(project.paths.test.summary)["hash"] == test_hash
    new_scores = pd.read_parquet(project.paths.scores)
    assert new_scores.set_index("id").human_share.dropna().to_dict() == {"dog/01.png": pytest.approx(0.9)}
    pd.testing.assert_frame_equal(new_scores[["id", "difficulty"]], scores[["id", "difficulty"]])


def test_moved_8079d76_study_keeps_its_members_and_its_crop_until_the_data_changes(extract_project):
    project = extract_project("8079d76_cropped")
    Path("photos/dog/without_suffix").unlink()
    trained_files = read_trained_files(project)
    run_in_process(project, "verdict")
    assert read_trained_files(project) == trained_files
    assert read_json(project.paths.data.summary)["size"] == 8

    Path("photos/cat/00.png").unlink()
    run_in_process(project, "prepare")
    assert read_json(project.paths.data.summary)["size"] == 16
    assert not list_required_jobs(plan_study(project), [("prepare",)])


def test_8079d76_timm_study_keeps_its_former_default_learning_rate(extract_project):
    project = extract_project("8079d76_timm")
    study = plan_study(project).settings
    assert study.ensembles["net"].lr == study.curricula["plain"].cells[0].lr == 0.4

    Path("results").rename("other_results")
    new_study = plan_study(project).settings
    assert new_study.ensembles["net"].lr < 0.4 and new_study.curricula["plain"].cells[0].lr < 0.4


def test_b1149ff_study_keeps_its_rows_members_students_and_decisions(extract_project):
    project = extract_project("b1149ff_finished")
    trained_files, tables = read_trained_files(project), project.read_tables()
    del project.study["decisions"]  # so that they come from the study
    project.run_snakemake(CURRICULA)

    assert read_trained_files(project) == trained_files and len(trained_files) == 2 * 2 + 3
    assert read_decisions(project) == {
        "photos/cat/00.png": ("relabel", "dog"),
        "photos/dog/04.png": ("drop", "dog"),
        "photos/fox/29.png": ("keep", "fox"),
    }
    for name, columns in {"scores.parquet": ["id", "difficulty"], "curricula.parquet": ["test_accuracy"]}.items():
        pd.testing.assert_frame_equal(project.read_tables()[name][columns], tables[name][columns])


def test_b1149ff_member_resumes_from_its_checkpoint(extract_project):
    project = extract_project("b1149ff_interrupted")
    trained_files, checkpoint = read_trained_files(project), project.load_checkpoint(1)
    assert (checkpoint["step"], checkpoint["finished"], len(trained_files)) == (25, False, 2)
    checkpoint["losses"][0] = 123  # a marker, which training from step 0 would overwrite
    torch.save(checkpoint, project.get_member(1).checkpoint)
    project.run_snakemake(SCORES)

    assert trained_files.items() < read_trained_files(project).items()
    resumed, expected = torch.load(project.get_member(1).weights), torch.load("resumed_weights.pt")
    assert (resumed["step"], resumed["finished"], resumed["losses"][0]) == (30, True, 123)
    torch.testing.assert_close(resumed["model"], expected["model"], rtol=1e-3, atol=1e-4)


def test_b1149ff_study_is_exported_with_its_decisions_without_a_new_run(extract_project):
    deepcurl.export(extract_project("b1149ff_finished").paths.directory, "cleaned")
    source_labels, exported = (
        {Path(row.path).name: row.label for row in pd.read_csv(path).itertuples()}
        for path in ("manifest.csv", "cleaned/manifest.csv")
    )
    del source_labels["04.png"]
    assert exported == source_labels | {"00.png": "dog"}


def test_b1149ff_decisions_survive_scoring_again(extract_project):
    project = extract_project("b1149ff_reviewed")
    deepcurl.score("embeddings.npz", out=project.paths.directory, members=5, progress=False)
    assert read_decisions(project) == {0: ("relabel", "dog"), 4: ("drop", "dog"), 29: ("keep", "fox")}
