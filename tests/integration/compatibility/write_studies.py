"""Write the archives in `studies/`, by running released commits on generated data.

    python tests/integration/compatibility/write_studies.py [NAME ...]

Each commit is extracted from the git history. An existing archive is never overwritten: it records what a release
wrote. To cover a new release, add an entry to `WRITERS`.

The module names, function names and settings in this file's strings are those of the released commits: do not rename
them along with the current code.
"""

import hashlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

ARCHIVE_DIRECTORY = Path(__file__).with_name("studies")
CHECKOUT = Path(__file__).parents[3]
CLASS_NAMES = np.array(["cat", "dog", "fox"])
STUDY = Path("results/tiny")
RECIPE = {"batch_size": 6, "lr": 0.01, "precision": "float32"}
ENSEMBLE = {"model": "mlp", "width": 1, "members": 2, "holdout": 0.5, "epochs": 3, "k": 3, **RECIPE}
CURRICULA = {"easy": {"score": "loss", "steps": 6, "seeds": 1, **RECIPE}}
DECISIONS = "id,action,label\n{},relabel,dog\n{},drop,\n{},keep,\n"
KILL_BEFORE_SECOND_CHECKPOINT = """
import os, signal, sys

def kill_process_group(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("member_1/.checkpoint.pt") and os.path.exists(arguments[1]):
        os.killpg(0, signal.SIGKILL)

sys.addaudithook(kill_process_group)
"""


def generate_images(count, seed, width=8):
    """Return noisy images (count, 8, width, 3) and their labels, which cycle through `CLASS_NAMES`."""
    classes = np.arange(count) % len(CLASS_NAMES)
    patterns = np.random.default_rng(99).integers(64, 192, (len(CLASS_NAMES), 8, width, 3))
    noise = np.random.default_rng(seed).normal(0, 50, (count, 8, width, 3))
    return (patterns[classes] + noise).clip(0, 255).astype(np.uint8), CLASS_NAMES[classes]


def write_npz(path, count, seed):
    images, labels = generate_images(count, seed)
    np.savez(path, images=images, labels=labels)


def write_photos(directory, count, seed, width=8):
    """Write `directory`/LABEL/ROW.png, and return the paths."""
    paths = []
    for row, (image, label) in enumerate(zip(*generate_images(count, seed, width), strict=True)):
        paths.append(Path(directory, label, f"{row:02}.png"))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(paths[-1])
    return paths


def write_config(**study):
    Path("config.yaml").write_text(yaml.safe_dump({"studies": {"tiny": study}}, sort_keys=False))


def run_module(release, *arguments, expected_status=0, site_directory="", **variables):
    environment = os.environ | {"PYTHONPATH": f"{release}/src:{site_directory}".rstrip(":"), **variables}
    process = subprocess.run([sys.executable, *map(str, arguments)], env=environment, start_new_session=True)
    assert process.returncode == expected_status, arguments


def run_snakemake(release, target, **options):
    run_module(release, "-m", "snakemake", STUDY / target, "-c", 1, "-s", release / "Snakefile", **options)


def compute_prepare_key(photo_directory):
    """Return the key that 8079d76 gives the prepare job of `data: photos`, if that is `photo_directory`.

    It covers the absolute path and each file's ctime, which no archive can preserve.
    """
    stats = {str(path.relative_to(photo_directory)): path.stat() for path in photo_directory.rglob("*.png")}
    stamps = [(name, (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)) for name, stat in sorted(stats.items())]
    fingerprint = hashlib.sha256(ascii((str(photo_directory.resolve()), stamps)).encode()).hexdigest()[:16]
    return hashlib.sha256(json.dumps([1, {"source": {"data": "photos"}}, [fingerprint]]).encode()).hexdigest()[:16]


def write_cropped_study(release):
    """Wide photos, which 8079d76 cropped, and an image without a suffix, which it ignored."""
    paths = write_photos("photos", 24, seed=0, width=16)
    shutil.copy(paths[0], "photos/dog/without_suffix")
    write_photos("test", 24, seed=1, width=16)
    write_config(data="photos", test="test", ensembles={"net": ENSEMBLE}, curricula=CURRICULA)
    run_snakemake(release, "curricula.parquet")
    assert json.loads((STUDY / ".deepcurl/prepare.json").read_text())["key"] == compute_prepare_key(Path("photos"))


def write_timm_study(release):
    """A timm model at 8079d76's default learning rate. The weights are removed, since they take megabytes."""
    write_npz("data.npz", 24, seed=0)
    write_npz("test.npz", 24, seed=1)
    recipe = {"optimizer": "sgd", "recipe": "thesis", "batch_size": 6}
    model = {"model": "timm/test_resnet", "pretrained": False, "size": 32}
    write_config(
        data="data.npz",
        test="test.npz",
        ensembles={"net": {**model, **recipe, "members": 2, "holdout": 0.5, "epochs": 1, "k": 3}},
        curricula={"plain": {**recipe, "schedule": "iid", "steps": 2, "seeds": 1}},
    )
    run_snakemake(release, "curricula.parquet")
    for path in STUDY.rglob("*.pt"):
        path.unlink()


def write_finished_study(release):
    """Members, decisions and students. b1149ff ignored the manifest's `split` column, and scored all 36 rows."""
    paths = write_photos("photos", 36, seed=0)
    lines = [f"{path},{path.parent.name},{'train' if row < 27 else 'test'}\n" for row, path in enumerate(paths)]
    Path("manifest.csv").write_text("".join(["path,label,split\n", *lines]))
    write_npz("test.npz", 30, seed=1)
    Path("decisions.csv").write_text(DECISIONS.format(paths[0], paths[4], paths[29]))
    files = {"data": "manifest.csv", "test": "test.npz", "decisions": "decisions.csv"}
    write_config(**files, ensembles={"net": ENSEMBLE}, curricula=CURRICULA)
    run_snakemake(release, "curricula.parquet")


def write_interrupted_study(release):
    """Member 0 is finished, and member 1 was killed with a checkpoint at step 25 of 30.

    `resumed_weights.pt` is the result of resuming that checkpoint with the release itself.
    """
    write_npz("data.npz", 36, seed=0)
    write_config(data="data.npz", ensembles={"net": ENSEMBLE | {"epochs": 10}})
    run_snakemake(release, "ensembles/net/member_0/neighbours.parquet")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "sitecustomize.py").write_text(KILL_BEFORE_SECOND_CHECKPOINT)
        options = {"site_directory": directory, "expected_status": -signal.SIGKILL, "DEEPCURL_CHECKPOINT_SECONDS": "0"}
        run_snakemake(release, weights := "ensembles/net/member_1/weights.pt", **options)
        shutil.rmtree(".snakemake")
        (interrupted := Path(directory, "interrupted")).mkdir()
        subprocess.run(["cp", "-a", STUDY, interrupted], check=True)
        run_snakemake(release, weights)
        shutil.copy(STUDY / weights, "resumed_weights.pt")
        shutil.rmtree(STUDY)
        (interrupted / STUDY.name).rename(STUDY)


def write_reviewed_study(release):
    """`deepcurl score` on embeddings, with decisions that only the study still holds."""
    images, labels = generate_images(60, seed=0)
    np.savez("embeddings.npz", embeddings=images[:, 0].reshape(60, -1).astype(np.float32), labels=labels)
    Path("decisions.csv").write_text(DECISIONS.format(0, 4, 29))
    options = ["--out", STUDY, "--members", 5, "--decisions", "decisions.csv"]
    run_module(release, "-c", "from deepcurl.cli import script; script()", "score", "embeddings.npz", *options)
    for path in [Path("decisions.csv"), STUDY / "report.html", *STUDY.rglob("*.png")]:  # the figures are large
        path.unlink()


WRITERS = {
    "8079d76_cropped": write_cropped_study,
    "8079d76_timm": write_timm_study,
    "b1149ff_finished": write_finished_study,
    "b1149ff_interrupted": write_interrupted_study,
    "b1149ff_reviewed": write_reviewed_study,
}


def filter_entry(entry):
    """Omit logs and Snakemake's state, which contain host names and absolute paths."""
    is_omitted = entry.name.endswith(".log") or ".snakemake" in entry.name
    return None if is_omitted else entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_archive(name):
    """The archive keeps modification times and hard links, which a git checkout would lose."""
    source = subprocess.run(["git", "archive", name.partition("_")[0]], cwd=CHECKOUT, capture_output=True, check=True)
    with tempfile.TemporaryDirectory() as release, tempfile.TemporaryDirectory() as project:
        with tarfile.open(fileobj=io.BytesIO(source.stdout)) as files:
            files.extractall(release)
        os.chdir(project)
        WRITERS[name](Path(release))
        with tarfile.open(ARCHIVE_DIRECTORY / f"{name}.tar.xz", "x:xz") as archive:
            archive.add(".", filter=filter_entry)
        os.chdir(CHECKOUT)


if __name__ == "__main__":
    for name in sys.argv[1:] or WRITERS:
        if not (ARCHIVE_DIRECTORY / f"{name}.tar.xz").exists():
            write_archive(name)
