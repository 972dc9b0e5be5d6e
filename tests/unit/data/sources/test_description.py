"""The lines that describe what was read from a source."""

import pytest

from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.description import describe_source, format_count
from deepcurl.data.sources.named_splits import RowSplits


@pytest.mark.parametrize(("count", "expected"), [(0, "0 rows"), (1, "1 row"), (1200, "1,200 rows")])
def test_noun_agrees_with_its_count(count, expected):
    assert format_count(count, "row") == expected


def test_description_uses_the_singular_for_a_count_of_one():
    splits = RowSplits.from_names(["train", "test"], "column 'split'")
    source = DatasetSource([0, 1], ["a", "a"], None, "", splits=splits, selected_splits=["train"])
    first_line, second_line = describe_source(source, example_count=1, class_count=1, skip_reasons=[])
    assert first_line == "Read 1 example in 1 class from the split 'train'."
    assert "'test' (1 row)" in second_line
