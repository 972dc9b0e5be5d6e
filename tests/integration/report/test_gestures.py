"""One gesture decides one image, and only an image that is in view."""

import time

from helpers.report import CURRENT_ID, get_part_selector, get_photo_id, map_rows_to_ids, press_keys, save_decisions

VIEWER_ID = "#viewer figure:first-child figcaption code"
SCROLL_IMAGE_UNDER_NAV = (
    "scrollBy(0, document.querySelector('#queue-card .image-box').getBoundingClientRect().bottom - 160)"
)


def hold_key(page, key):
    for _ in range(5):  # every keydown after the first has `repeat` set
        page.keyboard.down(key)
    page.keyboard.up(key)


def test_a_double_click_decides_one_image(review_page):
    review_page.dblclick(get_part_selector("drop"))
    review_page.click(get_part_selector("keep"), click_count=3)
    review_page.dblclick(get_part_selector("relabel"))
    review_page.dblclick("#picker-list :text('dog')")
    press_keys(review_page, "Space")
    assert save_decisions(review_page) == map_rows_to_ids({5: "drop", 25: "keep", 45: "dog"})


def test_a_double_tap_decides_one_image(issue_study, open_report):
    page = open_report(issue_study.paths, has_touch=True)
    page.tap(".review-link")
    box = page.locator(get_part_selector("drop")).bounding_box()
    session = page.context.new_cdp_session(page)
    start_time = time.time()
    for step, event_type in enumerate(["touchStart", "touchEnd"] * 2):
        points = [{"x": box["x"] + 9, "y": box["y"] + 9}] if event_type == "touchStart" else []
        event = {"type": event_type, "touchPoints": points, "timestamp": start_time + step / 20}
        session.send("Input.dispatchTouchEvent", event)
    assert save_decisions(page) == map_rows_to_ids({5: "drop"})


def test_a_held_key_decides_one_image(review_page):
    hold_key(review_page, "d")
    review_page.focus(get_part_selector("keep"))
    hold_key(review_page, "Enter")
    hold_key(review_page, "Space")
    hold_key(review_page, "r")
    assert review_page.input_value("#picker-search") == ""
    hold_key(review_page, "2")
    assert save_decisions(review_page) == map_rows_to_ids({5: "drop", 25: "keep", 45: "keep", 6: "dog"})


def test_space_or_enter_after_a_click_changes_nothing(review_page):
    for selector in (get_part_selector("drop"), get_part_selector("drop"), get_part_selector("keep"), "#undo"):
        review_page.click(selector)
        press_keys(review_page, "Enter", "Space")
    assert save_decisions(review_page) == map_rows_to_ids({5: "drop", 25: "drop"})


def test_no_key_acts_while_the_card_is_in_view_but_its_image_is_not(review_page):
    press_keys(review_page, "d", "x")
    review_page.focus(get_part_selector("keep"))
    review_page.evaluate(SCROLL_IMAGE_UNDER_NAV)
    press_keys(review_page, "k", "s", "r", "d", "1", "x")
    assert review_page.is_visible("#hint") and review_page.text_content("#selected-count") == "1 selected"
    review_page.evaluate("scrollTo(0, 0)")
    press_keys(review_page, "u", "Control+z", "Shift+D")
    assert review_page.text_content("#confirmation-message") == "1 image is out of view."
    press_keys(review_page, "Enter", "Enter")  # Cancel has the focus, and then Keep, which only scrolls to the image
    assert review_page.text_content(CURRENT_ID) == get_photo_id(25)
    press_keys(review_page, "s")
    assert save_decisions(review_page) == map_rows_to_ids({5: "drop", 25: "owl"})


def test_undo_by_key_shows_an_image_that_the_queue_does_not_have(review_page):
    press_keys(review_page, "d")
    review_page.click("#issue-types [value=outlier]")
    press_keys(review_page, "u")
    assert review_page.text_content(VIEWER_ID) == get_photo_id(5) and review_page.is_disabled("#save")


def test_a_bulk_action_replaces_earlier_decisions_only_if_confirmed(review_page):
    press_keys(review_page, "s", "k")
    review_page.select_option("#status-filter", "label")
    review_page.click("#select-all")
    for option, expected in {
        "Cancel": {5: "dog", 25: "keep"},
        "Apply to the other 2 only": {5: "dog", 25: "keep", 45: "drop", 6: "drop"},
        "Replace 2 decisions": dict.fromkeys([5, 25, 45, 6], "drop"),
    }.items():
        review_page.dblclick("#selection-drop")
        assert review_page.text_content("#confirmation-message") == "2 images already have a different decision."
        review_page.click(f"#confirmation :text('{option}')")
        assert save_decisions(review_page) == map_rows_to_ids(expected)


def test_the_viewer_moves_through_the_queue_and_restores_the_focus(review_page):
    review_page.dblclick("#queue-card .figures .image-box")
    press_keys(review_page, "ArrowRight", "d")
    assert (
        review_page.text_content(VIEWER_ID),
        review_page.text_content(get_part_selector("position", "#viewer")),
    ) == (get_photo_id(45), "3 of 10")
    review_page.click("#viewer .comparison .image-box")
    assert review_page.text_content(get_part_selector("position", "#viewer")) == "1 of 4"
    review_page.click("#viewer-back")
    press_keys(review_page, "ArrowRight", "Escape")
    review_page.wait_for_selector("#queue-card .figures .image-box:focus")
    assert review_page.text_content(CURRENT_ID) == get_photo_id(6)

    review_page.click("#table-body tr:nth-child(3) button")
    press_keys(review_page, "k", "Escape")  # the decision replaces the table row, and its button
    review_page.wait_for_selector("#table-body tr:nth-child(3) button:focus")


def test_the_class_picker_follows_the_arrow_keys(review_page):
    press_keys(review_page, "r", "Enter", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp")
    assert review_page.text_content("#picker [aria-selected=true] bdi") == "dog"
    press_keys(review_page, "Enter", "r", "ArrowUp", "Enter")
    press_keys(
        review_page, "r", "o", "ArrowDown", "ArrowDown", "Enter"
    )  # "dog" and "owl" match, and the list wraps around
    assert save_decisions(review_page) == map_rows_to_ids({5: "dog", 25: "owl", 45: "dog"})


def test_the_viewers_checkbox_selects_its_image(review_page):
    review_page.click("#queue-card .figures .image-box")
    review_page.click(get_part_selector("select", "#viewer"))
    assert review_page.text_content("#selected-count") == "1 selected"
