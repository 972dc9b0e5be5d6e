"""Reviewing a duplicate group. The injected groups are rows 10 and 11, and the conflicting rows 40 and 1."""

import io

import numpy as np
import pytest
from helpers.report import (
    CURRENT_ID,
    build_column,
    get_part_selector,
    get_photo_id,
    map_rows_to_ids,
    press_keys,
    save_decisions,
    update_table,
    write_page,
)
from PIL import Image

from deepcurl.report.issues import IssueCount, count_issues
from deepcurl.report.source_images import SourceImages
from deepcurl.report.study import Study
from deepcurl.utils.parquet import read_metadata, write_table


def click_keep_this_one(page, row):
    page.locator("#queue-card figure").filter(has_text=get_photo_id(row)).get_by_text("Keep this one").dblclick()


@pytest.mark.parametrize(("issue_type", "dropped_row", "last_row"), [("duplicate", 10, 11), ("conflict", 1, 40)])
def test_dropping_one_of_a_pair_resolves_it_and_dropping_the_other_needs_a_confirmation(
    review_page, issue_type, dropped_row, last_row
):
    review_page.fill("#search", get_photo_id(dropped_row))
    review_page.click("#table-body button")
    press_keys(review_page, "d", "Escape")
    review_page.click(f"#issues [data-issue-type={issue_type}]")
    assert review_page.text_content(CURRENT_ID) == get_photo_id(last_row)
    assert "Everything here is decided" in review_page.text_content("#notice")
    assert review_page.text_content(get_part_selector("reasons")) == (
        "resolved Its duplicates are dropped. This is the last image of its group."
    )
    press_keys(review_page, "d")
    assert review_page.text_content("#confirmation-title") == "Drop the last image of a duplicate group?"
    press_keys(review_page, "d", "Enter")  # Cancel has the focus
    assert save_decisions(review_page) == map_rows_to_ids({dropped_row: "drop"})
    review_page.click(get_part_selector("drop"))
    review_page.click("#confirmation :text('Drop it anyway')")
    assert save_decisions(review_page) == map_rows_to_ids({dropped_row: "drop", last_row: "drop"})


def test_a_bulk_drop_offers_to_keep_one_image_of_each_group(review_page):
    review_page.click("#issue-types [value=conflict]")
    review_page.click("#select-pending")
    review_page.click("#selection-drop")
    press_keys(review_page, "Enter")
    assert list(save_decisions(review_page).values()) == ["drop"]


def test_loading_a_file_that_drops_a_whole_group_needs_a_confirmation(review_page, tmp_path):
    (path := tmp_path / "drops.csv").write_text(
        "\n".join(["id,action", *(f"{get_photo_id(row)},drop" for row in (10, 11, 31))]), encoding="utf-8"
    )
    review_page.set_input_files("#decision-file", path)
    review_page.click("#confirmation :text('Cancel')")
    assert review_page.text_content("#load-status") == "Nothing was loaded from drops.csv." and review_page.is_disabled(
        "#save"
    )
    review_page.set_input_files("#decision-file", path)
    review_page.click("#confirmation :text('Keep one of the group')")
    assert "Ignored 1: the example is the last of its duplicate group" in review_page.text_content("#load-status")
    assert save_decisions(review_page) in [map_rows_to_ids({row: "drop", 31: "drop"}) for row in (10, 11)]
    review_page.set_input_files("#decision-file", path)
    review_page.click("#confirmation :text('Drop it anyway')")
    assert save_decisions(review_page) == map_rows_to_ids(dict.fromkeys((10, 11, 31), "drop"))


def test_keep_this_one_drops_the_others_as_one_change(issue_study, review_page):
    review_page.click("#issue-types [value=duplicate]")
    file_sizes = [
        (issue_study.paths.directory.parent / "photos" / get_photo_id(row)).stat().st_size for row in (11, 10)
    ]
    expected = [f"160 × 120 px {size / 1000:.3g} kB " for size in file_sizes]
    assert review_page.locator("#queue-card .sizes").all_text_contents() == expected
    click_keep_this_one(review_page, 10)
    assert save_decisions(review_page) == map_rows_to_ids({10: "keep", 11: "drop"})
    click_keep_this_one(review_page, 11)
    review_page.click("#confirmation :text('Replace 1 decision')")
    assert save_decisions(review_page) == map_rows_to_ids({10: "drop", 11: "keep"})
    press_keys(review_page, "u", "u")
    assert save_decisions(review_page) == map_rows_to_ids({10: "undo", 11: "undo"})


def test_a_large_group_needs_a_confirmation_for_its_hidden_members(issue_study, copy_study, open_report):
    paths = copy_study(issue_study)
    update_table(
        paths.scores,
        duplicate_group=build_column(dict.fromkeys(range(5, 16), 0), "Int64"),
        duplicate_rank=build_column({row: row - 5 for row in range(5, 16)}, "Int64"),
        conflict_issue=False,
    )
    page = open_report(write_page(paths), viewport={"width": 1280, "height": 1100})
    page.click("#issues [data-issue-type=duplicate]")
    assert page.locator("#queue-card figure").count() == 8
    page.click("#queue-card :text('Keep this one')")
    assert page.text_content("#confirmation-message") == "3 images are out of view."
    press_keys(page, "Escape")
    page.click(get_part_selector("show-group"))
    assert page.locator("#queue-card figure").count() == 11
    click_keep_this_one(page, 5)  # its flagged label has not been reviewed, so it stays undecided
    assert save_decisions(page) == map_rows_to_ids(dict.fromkeys(range(6, 16), "drop"))


def test_groups_and_leaks_persist_after_the_decisions_of_an_earlier_run(issue_study, copy_study, open_report):
    paths = copy_study(issue_study)
    update_table(paths.scores, decision=build_column({10: "drop", 1: "keep", 40: "keep"}))
    pairs = {"test_id": ["a.png", "b.png", "a.png"], "id": [get_photo_id(row) for row in (10, 10, 11)]}
    columns = {"part": ["test"] * 3, **pairs, "kind": ["identical"] * 3, "similarity": [1.0] * 3}
    write_table(paths.leaks, columns, read_metadata(paths.leaks))
    np.save(paths.leak_images, np.load(paths.leak_images).repeat(3, 0))
    assert IssueCount("leak", 1, "leak", "2 of 9 in test") in count_issues(Study(paths, False))
    page = open_report(write_page(paths))
    page.click("#issues [data-issue-type=conflict]")
    assert page.text_content("#decided-count") == "0 of 2 issues decided"
    page.click("#issue-types [value=leak]")
    assert page.locator("#queue-card figcaption code").all_text_contents() == [
        get_photo_id(11),
        "a.png",
        get_photo_id(10),
    ]
    press_keys(page, "d")
    assert page.is_visible("#confirmation")


def test_sizes_are_read_from_encoded_bytes_and_arrays(issue_study, monkeypatch):
    Image.new("RGB", (30, 20)).save(encoded := io.BytesIO(), "png")
    raw_images = [encoded.getvalue(), np.zeros((4, 6, 3), np.uint8), b"not an image"]
    monkeypatch.setattr(SourceImages, "iterate_raw_images", lambda self, rows: enumerate(raw_images))
    sizes = SourceImages(Study(issue_study.paths, False)).read_sizes(np.arange(3))
    assert sizes[:3].tolist() == [[30, 20, len(raw_images[0])], [6, 4, 0], [0, 0, 0]]
