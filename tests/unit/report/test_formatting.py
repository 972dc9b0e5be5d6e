"""Number formatting in the page and the terminal summary."""

from deepcurl.report.curricula import SubsetSeries
from deepcurl.report.formatting import format_count, format_decimal, format_percent, format_points


def test_only_a_count_of_one_is_singular():
    assert [format_count(count, "image") for count in (0, 1, 1200)] == ["0 images", "1 image", "1,200 images"]
    assert format_count(2, "curriculum", "curricula") == "2 curricula"


def test_numbers_have_a_minus_sign_and_missing_values_a_dash():
    assert (format_decimal(-0.25), format_points(0.05), format_percent(None)) == ("−0.25", "+5.0", "–")


def test_a_subset_of_one_example_is_described_in_the_singular():
    row = {"score": "margin", "order": "easy_first", "margin": 0.01, "smallest": True, "keep": 0.1, "examples": 1}
    assert "(1 example)" in SubsetSeries([row | {"gain": 0.0, "low": 0.0, "high": 0.0}]).conclusion
