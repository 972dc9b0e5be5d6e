"""The page contains no absolute path."""

import base64
import re
import zlib

import pandas as pd
from helpers.report import download_text, get_photo_id, write_page
from helpers.studies import FROZEN, PAIR, SmallStudy


def read_unpacked_page(path):
    page = path.read_text()
    packed_columns = re.findall(r'"(eF[A-Za-z0-9+/]{6,}=*)"', page)  # "eF" encodes the zlib header
    return page + "".join(zlib.decompress(base64.b64decode(text)).decode("latin-1") for text in packed_columns)


def test_page_omits_absolute_paths_and_its_decisions_still_apply(issue_study, open_report, tmp_path, monkeypatch):
    photos = issue_study.paths.directory.parent / "photos"
    (tmp_path / "dead.png").symlink_to(tmp_path / "missing.png")
    files = [photos / get_photo_id(row) for row in range(60)]
    rows = [(file, file.parent.name) for file in files] + [(tmp_path / "dead.png", "cat")]
    for name, subset in {"data.csv": rows, "test.csv": rows[:2]}.items():
        pd.DataFrame(subset, columns=["path", "label"]).to_csv(tmp_path / name, index=False)
    settings = {"data": str(tmp_path / "data.csv"), "against": str(tmp_path / "test.csv"), "image_size": 32}
    settings |= {"ensembles": {"net": {**FROZEN, **PAIR}}}
    paths = SmallStudy(tmp_path, **settings).run_scoring().run_job("heat_map").run_job("leaks").paths
    monkeypatch.setattr("deepcurl.report.images.MAX_LARGE_IMAGES", 1)
    monkeypatch.setattr("deepcurl.report.images.get_relative_url", lambda *_: None)
    content = read_unpacked_page(write_page(paths).report)
    assert "cat/07 #" in content and "a broken link to missing.png" in content
    assert tmp_path.parent.name not in content

    page = open_report(paths, files=tmp_path.parent)
    page.fill("#search", get_photo_id(7))
    page.click("summary:text('Show the original files')")
    page.fill("#image-directory", str(photos))
    page.press("#image-directory", "Enter")
    page.click("#table-body button")
    assert page.get_attribute("#viewer .figures img", "src") == files[7].as_uri()
    page.keyboard.press("d")
    page.keyboard.press("Escape")
    (tmp_path / "decisions.csv").write_text(download_text(page, "#save"))
    study = SmallStudy(tmp_path, **settings, decisions=str(tmp_path / "decisions.csv")).run_job("scores")
    assert study.read_table("scores").set_index("id").decision.dropna().to_dict() == {str(files[7]): "drop"}

    (tmp_path / "typed.csv").write_text(f"id,action\n{files[8]},drop\n")
    page.set_input_files("#decision-file", tmp_path / "typed.csv")
    page.wait_for_selector("#load-status:has-text('Loaded 1 decision')")
