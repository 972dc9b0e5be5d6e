import numpy as np

from deepcurl.data.splits import Split
from deepcurl.scores.inputs import MemberArtifacts
from deepcurl.scores.member_status import compute_member_statuses, detect_collapsed_members


def test_member_far_below_the_best_is_collapsed_unless_within_sampling_error():
    accuracies = np.array([0.8, 0.7, 0.15, np.nan])
    assert detect_collapsed_members(accuracies, held_out_count=2000, chance_accuracy=0.1).tolist() == [
        False,
        False,
        True,
        False,
    ]
    assert not detect_collapsed_members(accuracies, held_out_count=10, chance_accuracy=0.1).any()


def test_duplicates_count_once_in_the_sampling_error():
    members = [
        MemberArtifacts(Split(0, index, 0.2, index), accuracy, False, None) for index, accuracy in enumerate([1, 0.3])
    ]
    labels = np.arange(120) // 40
    assert compute_member_statuses(members, labels)[1].status == "collapsed"
    assert compute_member_statuses(members, labels, groups=np.arange(120) // 8)[1].status == "ok"
