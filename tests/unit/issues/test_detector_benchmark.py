from collections import Counter
from pathlib import Path

import pandas as pd

from benchmarks.detectors.evaluation import count_flag_errors, count_pair_errors, format_comparison
from benchmarks.detectors.injection import build_set, write_set

ROLES = ["unmodified", "duplicate", "duplicate", "unmodified", "low_quality", "low_quality", "outlier", "distractor"]
TRUTH = pd.DataFrame({"role": ROLES, "content_row": [0, 0, 0, 3, 4, 5, 6, 7]}, index=list("abcdefgh"))


def test_pairs_are_unordered_and_repeated_shots_are_ignored_on_request():
    pairs = [("b", "a"), ("a", "b"), ("c", "d"), ("e", "f"), ("a", "h")]
    assert count_pair_errors(TRUTH, pairs, False) == Counter(found=1, missed=2, false=2, ignored=1)
    assert count_pair_errors(TRUTH, pairs, True) == Counter(found=1, missed=2, false=1, ignored=2)


def test_low_quality_images_are_not_false_outliers():
    assert count_flag_errors(TRUTH, list("aeg"), "outlier") == Counter(found=1, false=1, negative=5)
    assert count_flag_errors(TRUTH, list("aeg"), "low_quality") == Counter(found=1, missed=1, false=2, negative=6)


def test_errors_are_compared_with_the_peer_that_has_the_fewest():
    counts = {"DeepCurl": Counter(missed=1, false=1), "first": Counter(false=9), "second": Counter(missed=8)}
    assert format_comparison(counts) == "2 errors against 8 of second, a ratio of 0.25"


def test_set_is_part_of_a_larger_one_and_has_its_planted_roles(tmp_path):
    examples = list(build_set("textures", 40, Path("unused"), start=20))
    assert list(build_set("textures", 20, Path("unused"), start=40)) == examples[20:]
    truth = write_set(iter(examples), tmp_path)
    assert truth.role.value_counts().to_dict() == {"unmodified": 28, "duplicate": 4, "low_quality": 4, "distractor": 4}
    assert sorted(truth.groupby("content_row").size())[-4:] == [1, 2, 2, 3]
    assert sorted(truth.index) == sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("*/*"))
