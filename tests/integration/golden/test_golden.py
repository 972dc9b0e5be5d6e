"""A step whose output changes must change its version, or studies would keep stale results.

`make golden` records the outputs again, and refuses to for a step whose version has not changed.
"""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers.studies import FROZEN, MLP, SmallStudy, list_required_jobs
from helpers.synthetic_data import generate_images, write_npz_dataset
from PIL import Image

from deepcurl.pipeline.steps import STEPS
from deepcurl.study.versions import STEP_VERSIONS

RECORD_PATH = Path(__file__).with_name("outputs.json")
# A copy of the config, a download, a downloaded backbone's embeddings, and images that vary with the fonts.
UNRECORDED_STEPS = {"check", "fetch", "second_opinion", "heat_map", "report"}
TOLERANCE = {"rel": 0.01, "abs": 0.003}  # processors round differently
MAX_CATEGORY_COUNT = 4
PROSE_COLUMNS = {"reason"}


def summarize_numbers(values):
    """Return the mean magnitude and its trend along the rows. Nearly any change moves one of the two."""
    magnitudes = np.abs(np.nan_to_num(np.array(values, float).ravel()))
    return [round(float((magnitudes * weights).mean()), 4) for weights in (1, np.linspace(0, 2, len(magnitudes)))]


def summarize_text(name, values):
    """Return a summary of each category's indicator, or one hash for a column with many distinct values."""
    categories = sorted(set(values) - {None})
    if len(categories) > MAX_CATEGORY_COUNT or any(len(category) > 30 for category in categories):
        return {name: hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]}
    return {f"{name}={category}": summarize_numbers([value == category for value in values]) for category in categories}


def summarize_file(path):
    if path.suffix == ".npy" and path.exists():
        return {f"{path.name} values": summarize_numbers(np.load(path))}
    if path.suffix != ".parquet" or not path.exists():
        return {}
    table, summaries = pq.read_table(path), {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        column = pc.list_flatten(column) if pa.types.is_fixed_size_list(column.type) else column
        if len(column) and pa.types.is_primitive(column.type):
            summaries[f"{path.name} {name}"] = summarize_numbers(column.to_numpy())
        elif name not in PROSE_COLUMNS:
            summaries |= summarize_text(f"{path.name} {name}", column.to_pylist())
    return summaries


def write_photos(directory):
    """Write three classes of 30 with an exact duplicate, a conflicting duplicate and a blank image. Return the ids."""
    labels = np.arange(90) % 3
    images = generate_images(labels, channels=3)
    images[3], images[7], images[11] = images[0], images[5], 0
    ids = [f"{label}/{row}.png" for row, label in enumerate(labels)]
    for name, image in zip(ids, images, strict=True):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((12, 8), Image.Resampling.NEAREST).save(directory / name)
    return ids


def write_votes(path, ids):
    rows = [
        {"id": name, "vote": (int(name[0]) + (vote_index < row % 3)) % 3, "reaction_time": 1 + row % 7}
        for row, name in enumerate(ids)
        for vote_index in range(5)
    ]
    pd.DataFrame(rows).to_csv(path, index=False)
    return str(path)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """The summaries of each step's files, in a study with two cycles of members and three seeds of students."""
    directory = tmp_path_factory.mktemp("golden")
    ids = write_photos(directory / "photos")
    leaked_images = np.stack([np.asarray(Image.open(directory / "photos" / name)) for name in ids[12:15]])
    (directory / "decisions.csv").write_text(
        f"id,action,label\n{ids[20]},relabel,0\n{ids[21]},drop,\n{ids[22]},keep,\n"
    )
    members = {"members": 4, "holdout": 0.5, "k": 5, "precision": "float32"}
    students = {"score": "loss", "steps": 8, "batch_size": 16, "lr": 0.01, "seeds": 3, "precision": "float32"}
    study = SmallStudy(
        directory,
        data=str(directory / "photos"),
        test=write_npz_dataset(directory / "test.npz", np.arange(45) % 3, channels=3, seed=1),
        label_noise=0.1,
        against=write_npz_dataset(directory / "against.npz", np.arange(3), images=leaked_images),
        human=write_votes(directory / "votes.csv", ids),
        decisions=str(directory / "decisions.csv"),
        ensembles={"net": {**MLP, **members, "augment": "auto", "lr": 0.01}, "frozen": {**FROZEN, **members}},
        curricula={"paced": students, "subset": {**students, "shares": [0.5]}},
    )
    jobs = list_required_jobs(study.jobs, [("verdict",), ("diagnostics",), ("correlations",)])
    study.run_curricula().run_scoring().run_job("correlations")
    summaries = {step: {} for step in STEPS.keys() - UNRECORDED_STEPS}
    indirect_outputs = {"students": [study.paths.curves, study.paths.curricula]}
    for job in reversed(jobs):  # so that the first job of each step is the one recorded
        for path in reversed([*job.outputs, *job.definition.extra_outputs, *indirect_outputs.get(job.step, [])]):
            summaries.get(job.step, {}).update(summarize_file(path))
    return summaries | {"predict": summarize_predictions(directory / "partly_labeled")}


def summarize_predictions(directory):
    """Return the summaries of the predictions for the last 6 of 66 embeddings, which have no labels."""
    directory.mkdir()
    labels = np.arange(66) % 3
    embeddings = generate_images(labels).reshape(66, -1)[:, :8]
    np.savez(directory / "data.npz", embeddings=embeddings, labels=np.where(np.arange(66) < 60, labels, -1))
    return summarize_file(SmallStudy(directory, data=str(directory / "data.npz")).run_job("predict").paths.predictions)


@pytest.mark.parametrize("step", [step for step in STEPS if step not in UNRECORDED_STEPS])
def test_step_output_changes_only_with_its_version(outputs, step):
    record = json.loads(RECORD_PATH.read_text())
    step_names = list(STEPS)[: list(STEPS).index(step) + 1]  # an earlier step's change propagates to this one
    versions = {name: STEP_VERSIONS[name] for name in step_names}
    has_new_version = versions != record.get(step, {}).get("versions")
    if has_new_version and os.environ.get("DEEPCURL_RECORD_GOLDEN"):
        record[step] = {"versions": versions, "outputs": outputs[step]}
        lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in record.items())
        RECORD_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    else:
        assert not has_new_version, "a version has changed: run `make golden`"
    expected = {
        name: summary if isinstance(summary, str) else pytest.approx(summary, **TOLERANCE)
        for name, summary in record[step]["outputs"].items()
    }
    assert expected and outputs[step] == expected, f"raise the version of {step!r}, then run `make golden`"
