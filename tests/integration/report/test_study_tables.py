"""studies/tables.py, which prints the figures of docs/reproduction.md."""

import re
import runpy

import pytest
from helpers.paths import CHECKOUT
from scipy.stats import spearmanr, t

SCRIPT = CHECKOUT / "studies" / "tables.py"


@pytest.fixture
def read_printed_tables(monkeypatch, capsys):
    """Run the script on a study, and return each table's rows as lists of cells."""

    def run_script(study):
        monkeypatch.setattr("sys.argv", ["tables.py", str(study.paths.directory)])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        sections = [section.strip().splitlines() for section in capsys.readouterr().out.split("## study: ")[1:]]
        return {lines[0]: [line[2:-2].split(" | ") for line in lines[4:]] for lines in sections}

    return run_script


def parse_numbers(cell):
    return [float(number) for number in re.findall(r"-?\d+\.\d+", cell.replace("−", "-"))]


def test_correlation_differences_and_error_intervals_match_scipy(full_study, read_printed_tables):
    tables, scores = read_printed_tables(full_study), full_study.read_table("scores")
    (lead,) = [row[2] for row in tables["leads"] if row[:2] == ["margin", "forgetting"]]
    expected = spearmanr(scores.margin, scores.human_share)[0] - spearmanr(-scores.forgetting, scores.human_share)[0]
    estimate, low, high = parse_numbers(lead)
    assert estimate == pytest.approx(expected, abs=5e-4) and low < estimate < high

    errors = (
        100 - 100 * full_study.read_table("curricula").query("phase == 'final' and schedule == 'iid'").test_accuracy
    )
    half_width = t.ppf(0.975, 2) * max(errors.std(), 100 / 24) / 3**0.5  # three seeds, 24 test images
    (baseline,) = [row[1] for row in tables["curricula"] if row[0] == "grid iid"]
    assert parse_numbers(baseline) == pytest.approx(
        [errors.mean(), errors.mean() - half_width, errors.mean() + half_width], abs=6e-3
    )


def test_a_study_without_votes_or_curricula_has_the_other_tables(minimal_study, read_printed_tables):
    assert list(read_printed_tables(minimal_study)) == ["matrix", "depth", "calibration"]
