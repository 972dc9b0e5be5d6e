"""The page's filters in Chromium: the notice of hidden matches, and their state after a reload."""

from helpers.report import CURRENT_ID, get_photo_id, reload_page, update_table, write_page

BLOCK_SESSION_STORAGE = "Object.defineProperty(window, 'sessionStorage', { get() { throw new Error('blocked'); } })"


def list_ids(page):
    return page.locator("#table-body td.id").all_text_contents()


def get_filter_values(page):
    controls = page.locator("#filters :is(select, input)")
    return controls.evaluate_all("nodes => nodes.map(node => node.selectedOptions?.[0].text ?? node.value)")


def test_search_names_and_clears_only_the_filter_that_hides_its_match(issue_study, open_report):
    page = open_report(issue_study.paths)
    page.select_option("#label-filter", label="cat")
    page.select_option("#status-filter", "label")
    assert page.is_hidden("#filter-notice")
    page.fill("#search", "dog/25")
    assert page.inner_text("#filter-message") == "1 image matches “dog/25”, but is hidden by the filter “Label: cat”."
    page.click("#clear-filters")
    assert list_ids(page) == [get_photo_id(25)] and page.is_hidden("#filter-notice")
    assert page.input_value("#status-filter") == "label"


def test_notice_distinguishes_hidden_matches_from_missing_ids(issue_study, open_report):
    page = open_report(issue_study.paths)
    page.select_option("#label-filter", label="cat")
    page.fill("#search", "5 ")  # rows 5, 15, 25, 35, 45 and 50 to 59
    assert len(list_ids(page)) == 2
    assert page.inner_text("#filter-message") == "13 more images match “5”, but are hidden by the filter “Label: cat”."
    page.fill("#search", "<b>fox")
    assert page.inner_text("#filter-message") == "No ID contains “<b>fox”." and page.is_hidden("#clear-filters")
    page.fill("#search", "")
    page.select_option("#status-filter", "outlier")
    assert page.inner_text("#filter-message") == "No image matches the filters “Label: cat” and “Show: outliers”."
    page.click("#clear-filters")
    assert page.text_content("#page-range") == "1–50 of 60"


def test_filters_survive_a_reload_but_not_a_new_tab(issue_study, open_report):
    page = open_report(issue_study.paths)
    default_values = get_filter_values(page)
    values = ["dog", "dog", "all issues", "margin", "easiest first"]
    for select, label in zip(page.locator("#filters select").all(), values, strict=True):
        select.select_option(label=label)
    page.fill("#search", "/3")
    page.check("#show-all-scores")
    page.click("#most-flagged a:has-text('owl')")
    expected_ids = list_ids(page)
    reload_page(page)
    assert get_filter_values(page) == [*values, "/3"] and page.is_checked("#show-all-scores")
    assert list_ids(page) == expected_ids and len(expected_ids) == 3
    assert page.get_attribute("#issue-types [aria-pressed=true]", "value") == "label"
    assert page.text_content(CURRENT_ID) == get_photo_id(45)
    assert get_filter_values(open_report(issue_study.paths)) == default_values


def test_a_filter_that_a_new_run_has_removed_is_reset(issue_study, copy_study, open_report):
    paths = write_page(copy_study(issue_study))
    page = open_report(paths)
    page.select_option("#label-filter", label="dog")
    page.select_option("#status-filter", "outlier")
    page.click("#issue-types [value=outlier]")
    update_table(paths.scores, outlier_issue=False)
    write_page(paths)
    reload_page(page)
    assert page.text_content("#page-range") == "1–20 of 20"
    assert page.get_attribute("#issue-types [aria-pressed=true]", "value") == "all"


def test_filters_work_when_session_storage_is_blocked(issue_study, open_report):
    page = open_report(issue_study.paths, init_script=BLOCK_SESSION_STORAGE)
    page.select_option("#label-filter", label="dog")
    assert page.text_content("#page-range") == "1–20 of 20"
