"""Reviewing the queue, and saving and restoring decisions, in Chromium and Firefox."""

import io
import shutil

import numpy as np
import pytest
from helpers.firefox import launch_firefox, wait_until
from helpers.report import (
    CURRENT_ID,
    QUEUE,
    build_column,
    get_part_selector,
    get_photo_id,
    map_rows_to_ids,
    parse_records,
    press_keys,
    reload_page,
    save_decisions,
    update_table,
    write_page,
)
from helpers.studies import SmallStudy
from PIL import Image

from deepcurl.paths import StudyPaths
from deepcurl.utils.parquet import read_metadata


def tab_to_element(page, selector):
    def press_tab():
        press_keys(page, "Tab")
        return page.locator(f"{selector}:focus").count()

    wait_until(press_tab)


def take_screenshot(locator):
    return Image.open(io.BytesIO(locator.screenshot())).convert("RGB")


def test_queue_has_every_issue_with_its_reason_and_then_additional_candidates(review_page):
    reviewed = []
    for _ in QUEUE:
        reviewed.append(
            [
                review_page.text_content(selector)
                for selector in (CURRENT_ID, "#queue-card .tag", get_part_selector("position"))
            ]
        )
        press_keys(review_page, "ArrowRight")
    ids, tags, positions = zip(*reviewed, strict=True)
    assert list(ids) == list(map(get_photo_id, QUEUE))
    other_tags = ["leak", "outlier", "low-quality image", "near-duplicate", "not flagged"]
    assert list(tags[3:11]) == ["flagged label", *["conflicting duplicate"] * 2, *other_tags]
    assert positions[9:11] == ("10 of 10", "Additional candidate 1")


def test_a_label_issue_shows_both_labels_and_similar_images_of_both_classes(review_page):
    assert [review_page.text_content(get_part_selector(name)) for name in ("label", "alternative")] == [
        "catprobability: 10%",
        "dogprobability: 80%",
    ]
    assert "The probability that the label is wrong is 99%" in review_page.text_content(get_part_selector("reasons"))
    for comparison, name in zip(review_page.locator("#queue-card .comparison").all(), ["cat", "dog"], strict=True):
        assert comparison.locator("small").text_content() == f"Most similar in {name}"
        titles = comparison.locator("button").evaluate_all("nodes => nodes.map(node => node.title)")
        assert [title.partition("/")[0] for title in titles] == [name] * 4


def test_duplicates_and_leaks_are_shown_side_by_side(review_page):
    review_page.click("#issue-types [value=conflict]")
    assert review_page.locator("#queue-card figcaption code").all_text_contents() == [get_photo_id(40), get_photo_id(1)]
    review_page.click("#issues [data-issue-type=leak]")
    assert review_page.locator("#queue-card figcaption").last.text_content() == "In “test”<b>7.png"
    leak_image = take_screenshot(review_page.locator("#queue-card .figures .thumbnail").last)
    assert leak_image.width / leak_image.height == pytest.approx(4 / 3, abs=0.02)
    assert leak_image.getpixel((50, 50)) == pytest.approx((200, 30, 30), abs=6)


def test_one_key_decides_an_image_and_undo_returns_to_it(review_page):
    assert review_page.text_content("#remaining-errors") == "About 4 wrong labels probably left"
    press_keys(review_page, "s", "k", "d", "2", "r", "d", "o", "Enter", "r", "3", "d")
    assert review_page.text_content("#decided-count") == "7 of 10 issues decided"
    assert review_page.text_content("#remaining-errors") == "About 1 wrong label probably left"
    press_keys(review_page, "u")
    assert review_page.text_content(CURRENT_ID) == get_photo_id(30)
    assert save_decisions(review_page) == map_rows_to_ids(
        {5: "dog", 25: "keep", 45: "drop", 6: "dog", 40: "dog", 1: "owl"}
    )


def test_keys_decide_nothing_out_of_view_or_while_typing(review_page):
    review_page.click("#search")
    press_keys(review_page, "d")
    review_page.click("nav [href='#reliability']")
    press_keys(review_page, "d", "1")
    assert review_page.is_disabled("#save")


def test_bulk_decisions_and_deselection_are_each_undone_as_one_change(review_page):
    review_page.click("#select-pending")
    review_page.click("#selection-suggested")
    assert save_decisions(review_page) == map_rows_to_ids({5: "dog", 25: "owl", 45: "cat", 6: "owl"})
    assert review_page.text_content(CURRENT_ID) == get_photo_id(40)
    review_page.click("#selection-clear")
    review_page.click("#undo")
    assert review_page.text_content("#selected-count") == "6 selected"
    review_page.click("nav [href='#review']")
    press_keys(review_page, "Shift+D")
    review_page.click("#confirmation button:text('Drop 6 images')")
    review_page.click("#confirmation :text('Drop all 6')")
    assert "Every issue here is decided" in review_page.text_content("#notice")
    press_keys(review_page, "u", "Control+z")
    assert review_page.text_content("#selected-count") == "10 selected"
    assert save_decisions(review_page) == map_rows_to_ids(dict.fromkeys([5, 6, 25, 45], "undo"))


def test_decisions_and_selection_persist_across_reloads_and_runs_of_one_study(issue_study, copy_study, open_report):
    paths = write_page(copy_study(issue_study))
    page = open_report(paths)
    page.click(".review-link")
    press_keys(page, "s", "d", "x")
    reload_page(page)
    assert page.text_content(CURRENT_ID) == get_photo_id(45) and page.is_checked(get_part_selector("select"))
    assert open_report(issue_study.paths).is_disabled("#save")

    update_table(
        paths.scores, decision=build_column({5: "relabel"}), original_label=lambda scores: scores.label,
        label=lambda scores: scores.label.mask(scores.index == 5, "dog"),
    )  # fmt: skip
    write_page(paths)
    reload_page(page)
    assert page.text_content("#decision-counts") == "2 decisions, 1 new since the last run."
    assert save_decisions(page) == map_rows_to_ids({5: "dog", 25: "drop"})


def test_a_decision_file_loads_atomically(review_page, tmp_path):
    lines = f"id;action;label\n{get_photo_id(5)};relabel;owl\n{get_photo_id(59)};drop;\n"
    for name, text in (("bad.csv", f"{lines}{get_photo_id(6)};relabel;fox"), ("good.csv", lines)):
        assert review_page.is_disabled("#save")
        (tmp_path / name).write_text(text, "cp1252")
        review_page.set_input_files("#decision-file", tmp_path / name)
        review_page.wait_for_selector(f"#load-status:has-text('{name}')")
        assert ("row 4: there is no class “fox”" in review_page.text_content("#load-status")) == (name == "bad.csv")
    assert save_decisions(review_page) == map_rows_to_ids({5: "owl", 59: "drop"})


def test_a_browser_without_storage_shows_a_warning_and_still_saves(issue_study, open_report):
    page = open_report(issue_study.paths, init_script="delete window.indexedDB")
    page.click(get_part_selector("drop"))
    assert page.is_visible("#storage-warning") and save_decisions(page) == map_rows_to_ids({5: "drop"})


def test_a_confusion_matrix_cell_lists_its_images_and_a_thumbnail_opens_the_viewer(review_page):
    review_page.click("#confusion-matrix [title='1 image labeled cat, predicted as owl']")
    assert review_page.locator("#table-body .id").all_text_contents() == [get_photo_id(6)]
    review_page.click("#table-body button")
    review_page.wait_for_selector("#viewer .figures img")
    rendered = take_screenshot(review_page.locator("#viewer .figures .thumbnail"))
    assert rendered.width > 500 and rendered.width / rendered.height == pytest.approx(4 / 3, abs=0.01)
    press_keys(review_page, "d", "Escape")
    assert save_decisions(review_page) == map_rows_to_ids({6: "drop"})


def test_keyboard_navigation_reaches_a_decision_and_keeps_the_focus(issue_study, open_report):
    page = open_report(issue_study.paths)
    for target in (".review-link", get_part_selector("keep"), "#tiles li:nth-child(4) input"):
        tab_to_element(page, target)
        key = "Space" if "input" in target else "Enter"
        press_keys(page, key)
        if target != ".review-link":
            press_keys(page, key)
            assert page.locator(f"{target}:focus").count()
    assert save_decisions(page) == map_rows_to_ids({5: "keep", 25: "keep"})


def test_a_phone_has_every_control_within_its_width_and_decides_by_touch(full_study, issue_study, open_report):
    for study in (full_study, issue_study):
        page = open_report(study.paths, viewport={"width": 390, "height": 800}, has_touch=True)
        page.tap(get_part_selector("select"))
        outside = page.locator("a, button, select, input").evaluate_all(
            "nodes => nodes.filter(node => node.getBoundingClientRect().right > 390).map(node => node.outerHTML)"
        )
        assert outside == [] and page.evaluate("document.documentElement.scrollWidth") == 390
    page.tap(get_part_selector("relabel"))
    page.tap("#picker-list :text('owl')")
    assert save_decisions(page) == map_rows_to_ids({5: "owl"})


def test_an_image_that_is_not_embedded_loads_from_its_file_or_falls_back_to_the_thumbnail(
    issue_study, open_report, tmp_path
):
    photos = shutil.copytree(issue_study.paths.directory.parent / "photos", tmp_path / "my photos")
    paths = StudyPaths(shutil.copytree(issue_study.paths.directory, tmp_path / "study"))
    update_table(paths.scores, {"settings": read_metadata(paths.scores)["settings"] | {"data": str(photos)}})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("deepcurl.report.images.MAX_LARGE_IMAGES", 1)
        page = open_report(write_page(paths), files=tmp_path)
    page.click(".review-link")
    assert page.get_attribute("#queue-card .figures img", "src").startswith("data:image/jpeg")
    press_keys(page, "k")
    assert (
        page.locator("#queue-card .figures img").evaluate("image => image.src") == (photos / get_photo_id(25)).as_uri()
    )

    expected = np.asarray(Image.open(photos / get_photo_id(25)).resize((8, 6)), float)
    shutil.rmtree(photos)
    reload_page(page)
    assert np.abs(take_screenshot(page.locator("#queue-card .figures .thumbnail")).resize((8, 6)) - expected).mean() < 6
    assert not page.locator("#queue-card .figures img").count()


def test_examples_without_images_or_issues_are_reviewed_by_id(open_report, tmp_path):
    labels = np.arange(60) % 3
    vectors = 9 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(60, 3))
    np.savez(tmp_path / "data.npz", probabilities=np.exp(vectors) / np.exp(vectors).sum(1)[:, None], labels=labels)
    study = SmallStudy(tmp_path, ensembles={"mine": {"model": "probabilities"}}).run_scoring().run_job("heat_map")
    page = open_report(write_page(study.paths))
    assert (
        page.text_content("#notice")
        == "No issues were found here. The labels with the highest error probability follow."
    )
    name = page.text_content("#queue-card .figures .id-placeholder")
    page.click(get_part_selector("drop"))
    assert save_decisions(page) == {name: "drop"}


def test_firefox_decides_restores_saves_and_loads(issue_study, tmp_path):
    if not (executable := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not on the PATH")
    with launch_firefox(executable, tmp_path) as browser:
        browser.open_page(issue_study.paths.report)
        browser.send_element_command(".review-link", "ElementClick")
        browser.press_keys("sdrow\ue007ku")
        browser.open_page(issue_study.paths.report)
        assert browser.get_text(CURRENT_ID) == get_photo_id(6)
        wait_until(
            lambda: browser.evaluate_script("document.querySelector('#queue-card .figures img')?.naturalWidth === 160")
        )
        browser.send_element_command("#save", "ElementClick")
        file = tmp_path / "decisions.csv"
        actual = parse_records(wait_until(lambda: file.exists() and file.read_text("utf-8-sig")))
        assert {row["id"]: row["label"] or row["action"] for row in actual} == map_rows_to_ids(
            {5: "dog", 25: "drop", 45: "keep"}
        )
        file.write_text(f"id,action\n{get_photo_id(6)},drop")
        browser.send_element_command("#decision-file", "ElementSendKeys", text=str(file))
        wait_until(lambda: browser.get_text("#decided-count") == "4 of 10 issues decided")


def test_a_fully_decided_study_has_an_empty_queue_and_saves_its_decisions(issue_study, copy_study, open_report):
    paths = copy_study(issue_study)
    update_table(paths.scores, decision="keep", label_issue=False, conflict_issue=False)
    paths.leaks.unlink()
    page = open_report(write_page(paths))
    assert page.is_hidden("#queue-card") and page.text_content("#notice") == "No issue of this type is left to review."
    assert save_decisions(page) == map_rows_to_ids(dict.fromkeys(range(60), "keep"))
