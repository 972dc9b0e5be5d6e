"""The quantization of the scores in the page's payload."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from deepcurl.report.packing import pack_score, quantize_values


def round_trip_values(values, max_level_count):
    levels, codes = quantize_values(values, max_level_count)
    assert len(levels) <= max_level_count
    return np.concatenate([[np.nan], levels])[codes]


@given(st.lists(st.floats(width=32)))
def test_few_distinct_values_are_kept_exactly(values):
    np.testing.assert_array_equal(round_trip_values(np.array(values, np.float32), 255), values)


def test_quantization_preserves_the_order_the_extremes_and_a_frequent_value():
    values = np.sort(np.concatenate([np.random.default_rng(0).standard_cauchy(50_000), np.zeros(5000)]))
    actual = round_trip_values(values, 255)
    assert (np.diff(actual) >= 0).all()
    np.testing.assert_array_equal(actual[:50], values[:50])
    np.testing.assert_array_equal(actual[-50:], values[-50:])
    assert not actual[values == 0].any()
    assert spearmanr(actual, values).statistic > 0.9999


def test_a_score_is_marked_rounded_only_if_a_value_changed():
    assert not pack_score(np.arange(1000) % 255, 255)["rounded"]
    assert pack_score(np.arange(1000) % 256, 255)["rounded"]
