"""The leaks of a study, as `leaks.parquet` and the terminal summary report them."""

import pandas as pd
from helpers.studies import FROZEN, PAIR, SmallStudy
from helpers.textured_images import apply_transform, generate_textured_images, recompress_image
from PIL import Image

from deepcurl.report.summary import summarize_study


def write_manifest(directory, images, labels, groups):
    directory.mkdir()
    for name, image in images.items():
        Image.fromarray(image).save(directory / name)
    pd.DataFrame({"path": list(images), "label": labels, "group": groups}).to_csv(directory / "labels.csv", index=False)
    return str(directory / "labels.csv")


def test_a_leak_is_listed_until_every_training_image_of_it_is_dropped(tmp_path):
    images, labels = generate_textured_images()
    training_images = {f"{row}.png": images[row] for row in range(45)}
    training_images |= {
        "twice.png": images[0],
        "near.png": apply_transform(images[0], recompress_image, 1),
    }
    groups = [f"patient {row // 2}" for row in range(45)] + ["patient 2", "patient 30"]
    test_images = {"same.png": images[0], "patient.png": images[100], "new.png": images[101]}
    settings = {
        "data": write_manifest(tmp_path / "data", training_images, [*labels[:45], 0, 0], groups),
        "against": write_manifest(tmp_path / "test", test_images, [0, 1, 2], ["patient 40", "patient 2", "patient 41"]),
        "ensembles": {"net": {**FROZEN, **PAIR}},
        "decisions": str(tmp_path / "decisions.csv"),
    }

    def summarize_leaks(decisions):
        (tmp_path / "decisions.csv").write_text(f"id,action,label\n{decisions}")
        study = SmallStudy(tmp_path / "out", **settings).run_job("correlations").run_job("leaks")
        return study.read_table("leaks"), " ".join(summarize_study(study.paths, curricula=False))

    leaks, summary = summarize_leaks("")
    assert leaks[["test_id", "id", "kind"]].values.tolist() == [
        ["same.png", "0.png", "identical"],
        ["same.png", "twice.png", "identical"],
        ["same.png", "near.png", "near"],
        ["patient.png", "4.png", "group"],
        ["patient.png", "5.png", "group"],
    ]
    assert "5 leaks (2 of 3 in labels.csv)" in summary
    _, summary = summarize_leaks("twice.png,drop,\nnear.png,drop,\n4.png,drop,\n5.png,drop,\n0.png,relabel,1\n")
    assert "1 leak (1 of 3 in labels.csv, 1 reviewed but not dropped)" in summary
