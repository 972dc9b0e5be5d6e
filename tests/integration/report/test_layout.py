"""The page's geometry in Chromium: clipped content, broken names, the heat map and the sticky headers."""

import pandas as pd
import pytest
from helpers.report import write_page
from helpers.studies import MLP, PAIR, SmallStudy

PHONE, TABLET, DESKTOP = ({"width": width, "height": 800} for width in (390, 700, 1280))
SECOND_ENSEMBLE = "resnet18_without_augmentation"
FIND_CLIPPED_ELEMENTS = """() => [...document.querySelectorAll("html, nav, .scroll:not(#heat-map), .ranking")]
    .filter(node => node.scrollWidth > node.clientWidth)
    .map(node => node.closest("[id], html").id + " " + node.scrollWidth)"""
FIND_BROKEN_NAMES = """() => [...document.querySelectorAll(".score-name:not(:has(span)), .score-name span + span")]
    .filter(node => {
        const range = new Range();
        range.selectNodeContents(node);
        return range.getClientRects().length !== 1;
    }).map(node => node.textContent)"""
IS_UNCOVERED = """node => {
    const { left, top, bottom, width } = node.getBoundingClientRect();
    const x = left + width / 2;
    return [top + 2, bottom - 2].every(y => node.contains(document.elementFromPoint(x, y)));
}"""


@pytest.fixture(scope="module")
def two_ensemble_paths(tmp_path_factory):
    ensembles = {"net": {**MLP, **PAIR}, SECOND_ENSEMBLE: {**MLP, **PAIR, "width": 3}}
    study = SmallStudy(tmp_path_factory.mktemp("ensembles"), ensembles=ensembles)
    return write_page(study.run_scoring().run_job("heat_map").paths)


def test_no_table_is_clipped_and_no_score_name_is_broken(full_study, two_ensemble_paths, open_report):
    for paths in (full_study.paths, two_ensemble_paths):
        page = open_report(paths)
        page.eval_on_selector_all("details", "nodes => nodes.forEach(node => node.open = true)")
        assert page.locator(".scores .score-name").count() > 15
        for viewport in (PHONE, TABLET, DESKTOP):
            page.set_viewport_size(viewport)
            assert page.evaluate(FIND_CLIPPED_ELEMENTS) == [], viewport
            assert page.evaluate(FIND_BROKEN_NAMES) == [], viewport


def test_stacked_cells_show_their_column_titles(full_study, open_report):
    page = open_report(full_study.paths, viewport=PHONE)
    for table in ("#ensembles", ".scores", "#calibration", "#contrasts"):
        element = page.locator(table).first
        headers = element.locator("thead th").all_text_contents()
        cells = element.locator("tbody tr").first.locator("td")
        titles = cells.evaluate_all("nodes => nodes.map(node => getComputedStyle(node, '::before').content)")
        assert titles == ["none" if header == "Meaning" else f'"{header}"' for header in headers[1:]]


def test_heat_map_has_legible_values_and_keeps_its_names_in_view(two_ensemble_paths, open_report):
    page = open_report(two_ensemble_paths, viewport=PHONE)
    columns, rows = page.locator("#heat-map thead th"), page.locator("#heat-map tbody tr")
    names = columns.all_text_contents()
    values = rows.evaluate_all("nodes => nodes.map(row => [...row.cells].map(cell => cell.textContent))")
    texts = {(row[0], name): text for row in values for name, text in zip(names, row[1:], strict=True)}
    for pair in pd.read_parquet(two_ensemble_paths.correlations).dropna().itertuples():
        assert float(texts[pair.score_b, pair.score_a].replace("−", "-")) == pytest.approx(pair.spearman, abs=0.0051)
    font_sizes = "nodes => nodes.map(node => parseFloat(getComputedStyle(node).fontSize))"
    assert min(page.eval_on_selector_all("#heat-map :is(tbody td, .score-name)", font_sizes)) >= 11

    page.locator("#heat-map").evaluate("node => { node.scrollIntoView(); node.scrollTo(1e4, 1e4); }")
    for element in (
        columns.last,
        rows.last.locator("th"),
        rows.last.locator("td").last,
        rows.last.locator("td").nth(-5),
    ):
        assert element.evaluate(IS_UNCOVERED)


def test_first_screen_explains_the_estimate(issue_study, open_report):
    box = open_report(issue_study.paths, viewport=PHONE).locator("#flag-explanation").bounding_box()
    assert box["y"] + box["height"] < PHONE["height"]


@pytest.mark.parametrize("viewport", [PHONE, DESKTOP])
def test_no_header_or_bar_covers_the_focused_row(issue_study, open_report, viewport):
    page = open_report(issue_study.paths, viewport=viewport)
    page.locator("#table-body input").nth(14).check()  # shows the action bar
    for key in ["Shift+Tab"] * 24 + ["Tab"] * 24:
        page.keyboard.press(key)
        assert page.evaluate(f"({IS_UNCOVERED})(document.activeElement.closest('tr'))"), key
