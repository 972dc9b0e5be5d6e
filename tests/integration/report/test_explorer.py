"""The page's table of all examples, its CSV export and its images, in Chromium."""

import base64
import io
import re

import numpy as np
import pandas as pd
from helpers.report import EXTRA_SCORE_NAME, SPECIAL_CLASS_NAMES, download_text, parse_records, update_table, write_page
from PIL import Image

from deepcurl.pipeline.jobs import report
from deepcurl.pipeline.steps import JobContext
from deepcurl.utils.parquet import read_arrays


def get_column_texts(page, column="id"):
    return page.locator(f"#table-body td.{column}").all_text_contents()


def export_selection(page):
    return download_text(page, "#selection-export")


def test_table_pages_list_every_example_hardest_first(full_study, open_report):
    page = open_report(full_study.paths)
    ids = get_column_texts(page)
    while page.is_enabled("#next-page"):
        page.click("#next-page")
        ids += get_column_texts(page)
    assert (
        ids == full_study.read_table("scores").sort_values("difficulty", ascending=False, kind="stable")["id"].tolist()
    )
    assert page.text_content("#page-range") == "101–120 of 120"


def test_filters_by_class_flag_and_id_combine(full_study, open_report):
    page, scores = open_report(full_study.paths), full_study.read_table("scores")
    label = scores["label"][scores["label_issue"]].iloc[0]
    page.select_option("#label-filter", label=label)
    assert set(get_column_texts(page)) == set(scores["id"][scores["label"] == label])
    page.select_option("#status-filter", "label")
    expected = scores[(scores["label"] == label) & scores["label_issue"]]
    assert set(zip(get_column_texts(page), get_column_texts(page, "suggested"), strict=True)) == set(
        zip(expected["id"], expected["suggested_label"], strict=True)
    )
    page.fill("#search", "no such file")
    assert (get_column_texts(page), page.text_content("#page-range")) == ([], "No matches")


def test_sorting_follows_a_scores_direction_and_puts_missing_values_last(full_study, open_report):
    page, scores = open_report(full_study.paths), full_study.read_table("scores").set_index("id")
    page.select_option("#sort", label="margin")
    assert scores["margin"][get_column_texts(page)].tolist() == sorted(scores["margin"])[:50]
    page.check("#show-all-scores")
    for ascending in (False, True):
        page.locator("#table-header").get_by_text(EXTRA_SCORE_NAME).click()
        page.click("#next-page")
        page.click("#next-page")
        expected = scores[EXTRA_SCORE_NAME].sort_values(ascending=ascending)[100:]
        np.testing.assert_array_equal(scores[EXTRA_SCORE_NAME][get_column_texts(page)], expected)


def test_selection_persists_across_filters_and_limits_the_export(full_study, open_report):
    page = open_report(full_study.paths)
    assert page.is_hidden("#selection-export")
    for name in ("кот {x} 13.png", 'a, "b" 12.png'):
        page.fill("#search", name)
        page.check("#table-body input")
    assert {row["id"] for row in parse_records(export_selection(page))} == {"кот {x} 13.png", 'a, "b" 12.png'}
    page.click("#selection-clear")
    assert page.is_hidden("#selection-export")


def test_export_escapes_formula_text_but_not_numbers(full_study, open_report):
    page, scores = (
        open_report(full_study.paths),
        full_study.read_table("scores").sort_values("difficulty", ascending=False, kind="stable"),
    )
    page.click("#select-all")
    actual = pd.read_csv(io.StringIO(export_selection(page)))
    for column in ("id", "label", "suggested_label"):
        expected = scores[column].str.replace(r"^([=+\-@])", r"'\1", regex=True)
        assert actual[column].fillna("").tolist() == expected.fillna("").tolist()
    assert actual["label_issue"].tolist() == scores["label_issue"].tolist()
    np.testing.assert_allclose(actual["'" + EXTRA_SCORE_NAME], scores[EXTRA_SCORE_NAME])
    np.testing.assert_allclose(actual["margin"], scores["margin"], rtol=1e-6)
    assert actual["margin"].min() < 0


def test_export_escapes_ids_that_start_with_a_tab_or_carriage_return(minimal_study, copy_study, open_report):
    paths = copy_study(minimal_study)
    ids = [f"{start}=1+{row}" for start in "\t\r" for row in range(10)]
    update_table(paths.scores, id=ids)
    page = open_report(write_page(paths))
    page.click("#select-all")
    assert {row["id"] for row in parse_records(export_selection(page))} == {f"'{name}" for name in ids}


def test_integer_ids_and_labels_are_exported_as_numbers(minimal_study, open_report):
    page = open_report(minimal_study.paths)
    page.click("#select-all")
    cells = {tuple(line.split(",")[:2]) for line in export_selection(page).splitlines()[1:]}
    assert cells == {(str(row), "7" if row % 2 else "-2") for row in range(20)}


def test_special_characters_in_names_are_escaped(full_study, open_report):
    page = open_report(full_study.paths)
    assert page.evaluate("window.ran") is None
    assert page.locator("script").count() == 2
    assert page.locator("main i, img[src=x], code b").count() == 0
    assert set(page.locator(".gallery tbody th a").all_text_contents()) == set(SPECIAL_CLASS_NAMES)
    assert "<i>broken.png" in page.text_content("#issues")
    assert EXTRA_SCORE_NAME in page.text_content("#reliability")


def test_search_ranks_an_exact_id_before_substring_matches(minimal_study, open_report):
    page = open_report(minimal_study.paths)
    for direction in ("hard", "easy"):
        page.select_option("#direction", direction)
        page.fill("#search", "1")
        assert get_column_texts(page)[0] == "1" and len(get_column_texts(page)) == 11


def test_table_shows_the_other_scores_only_on_request(full_study, open_report):
    page = open_report(full_study.paths)
    assert page.locator("#table-header th").count() <= 7
    assert page.eval_on_selector("#table-viewport", "table => table.scrollWidth === table.clientWidth")
    page.check("#show-all-scores")
    assert {"margin", "forgetting", "human_share"} < set(page.locator("#table-header th").all_text_contents())


def test_variability_has_no_difficulty_direction(full_study, open_report):
    page, scores = open_report(full_study.paths), full_study.read_table("scores").set_index("id")
    page.select_option("#sort", label="variability")
    assert page.locator("#direction option").all_text_contents() == ["highest first", "lowest first"]
    assert get_column_texts(page)[0] == scores["variability"].idxmax()
    assert page.text_content("#reliability tr:has(code:text-is('variability')) td:nth-child(3)") == "neither"


def test_gallery_shows_the_hardest_and_easiest_images_of_a_class(full_study, open_report):
    page, scores = open_report(full_study.paths), full_study.read_table("scores").set_index("id")
    hardest_class = scores.groupby("label")["difficulty"].mean().idxmax()
    ordered = sorted(scores["difficulty"][scores["label"] == hardest_class])
    titles = (
        page.locator(".gallery tbody tr")
        .first.locator(".image-box")
        .evaluate_all("nodes => nodes.map(node => node.title)")
    )
    names = [title.removesuffix(f" ({hardest_class})") for title in titles]
    assert [scores["difficulty"][name] for name in names] == ordered[:-7:-1] + ordered[:6]


def test_a_thumbnail_shows_its_own_image(full_study, open_report):
    page = open_report(full_study.paths)
    name = get_column_texts(page)[-1]
    screenshot = Image.open(io.BytesIO(page.locator("#table-body .thumbnail").last.screenshot())).convert("RGB")
    rendered = np.asarray(screenshot.resize((8, 8), Image.Resampling.NEAREST))
    np.testing.assert_array_equal(rendered, np.asarray(Image.open(full_study.paths.directory.parent / name)))


def test_a_hundred_thousand_images_with_sixty_scores_fit_in_15_mb_and_still_sort(build_large_study, open_report):
    paths = build_large_study(example_count=100_000, class_count=10, score_count=60)
    report.write_report(JobContext(paths), curricula=False)
    assert paths.report.stat().st_size < 15_000_000
    page, ids = open_report(paths), read_arrays(paths.data.examples)["id"]
    assert page.text_content("#page-range") == "1–50 of 100,000"
    assert re.search(r"[\d,]+ of the 100,000 images have", page.inner_text("#thumbnail-note"))
    assert page.locator(".thumbnail.missing").count() == 0
    page.click("#queue-card [data-part=drop]")
    assert page.text_content("#decided-count").startswith("1 of ")
    page.select_option("#sort", label="other_7 (rounded)")
    assert get_column_texts(page) == ids[np.argsort(-read_arrays(paths.scores, ["other_7"])["other_7"])[:50]].tolist()


def test_the_page_embeds_the_figures_that_are_saved(full_study, open_report):
    sources = (
        open_report(full_study.paths).locator(".figure-frame img").evaluate_all("nodes => nodes.map(node => node.src)")
    )
    saved_paths = [full_study.paths.heat_map, *full_study.paths.figures.glob("*.png")]
    assert {base64.b64decode(source.partition(",")[2]) for source in sources} == {
        path.read_bytes() for path in saved_paths
    }
