"""A decision applies to the example that it was made for, and the latest decision takes precedence."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers.errors import get_error_message

import deepcurl
from deepcurl.data.decisions.examples import load_example_index
from deepcurl.data.decisions.file_format import write_decision_file
from deepcurl.data.decisions.records import Decision
from deepcurl.pipeline import local_runner
from deepcurl.utils.hashing import compute_hash
from deepcurl.utils.parquet import write_rows

CORRECTIONS = ["10,relabel,cat", "20,drop,", "30,keep,"]
CORRECTED = {10: "cat", 20: "drop", 30: "keep"}


def write_report_file(study, *decisions, name="decisions.csv"):
    """Write `(row, action, label, time)` tuples with fingerprints, as the report does."""
    examples, path = load_example_index(study.paths.data), study.directory / name
    write_decision_file(path, [Decision(examples.get_reference(row), *fields) for row, *fields in decisions])
    return study.advance_clock(path)


def test_fingerprinted_decisions_follow_shuffled_rows_even_into_a_new_study(study):
    path = write_report_file(study, (10, "relabel", "cat", 1), (20, "drop", None, 1), (4, "drop", None, 1))
    study.select_rows(np.random.default_rng(0).permutation(np.delete(np.arange(60), 4)))
    assert study.score_dataset(path) == {10: "cat", 20: "drop"}
    assert "no longer in the data: 1 (id 4)" in study.read_notices()
    shutil.rmtree(study.paths.directory)
    assert study.score_dataset(path) == {10: "cat", 20: "drop"}


def test_a_file_for_another_dataset_is_rejected(study):
    path = write_report_file(study, (10, "drop", None, 1))
    shutil.rmtree(study.paths.directory)
    study.select_rows(np.arange(20, 60))
    assert "for another dataset" in get_error_message(study.score_dataset, path)


def test_a_file_without_fingerprints_saved_before_a_row_deletion_uses_the_earlier_rows(study):
    path = study.write_decisions(*CORRECTIONS)
    study.delete_row(3)
    assert study.score_dataset(path) == CORRECTED
    assert "10 is now 9" in study.read_notices()


def test_a_file_without_fingerprints_uses_the_earlier_rows_after_the_changed_source_is_scored(study):
    path = study.write_decisions(*CORRECTIONS)
    study.delete_row(3)
    study.score_dataset()
    assert study.score_dataset(path) == CORRECTED


def test_ambiguous_row_numbers_are_rejected_with_a_file_for_the_earlier_rows(study):
    study.delete_row(3)
    message = get_error_message(study.score_dataset, study.write_decisions("1,keep,", "20,drop,"))
    assert "line 3" in message and "now names another example" in message
    assert study.score_dataset(re.search(r"decisions file (\S+) instead", message)[1]) == {1: "keep", 20: "drop"}


def test_a_file_saved_after_the_changed_source_was_scored_has_the_new_row_numbers(study):
    study.delete_row(3)
    study.score_dataset()
    assert study.score_dataset(study.write_decisions("20,drop,")) == {21: "drop"}


def test_lines_that_were_read_before_keep_their_examples_when_the_file_grows_or_is_copied(study):
    study.score_dataset(study.write_decisions(*CORRECTIONS))
    study.delete_row(3)
    assert study.score_dataset() == CORRECTED
    assert study.score_dataset(study.write_decisions(*CORRECTIONS, name="copy.csv")) == CORRECTED
    assert study.score_dataset(study.write_decisions(*CORRECTIONS, "40,drop,")) == CORRECTED | {41: "drop"}


def test_a_decision_applies_again_when_its_deleted_example_is_restored(study):
    study.score_dataset(study.write_decisions(*CORRECTIONS))
    arrays = study.arrays
    study.delete_row(20)
    assert study.score_dataset() == {10: "cat", 30: "keep"}
    study.arrays = arrays
    study.save_source()
    assert study.score_dataset() == CORRECTED and not study.read_notices()


def test_decisions_survive_recomputed_probabilities_but_not_the_replacement_of_their_row(study):
    study.score_dataset(study.write_decisions(*CORRECTIONS))
    study.arrays["probabilities"] = 0.7 * study.arrays["probabilities"] + 0.1
    study.save_source()
    assert study.score_dataset() == CORRECTED
    study.arrays["probabilities"][20] = [0.2, 0.3, 0.5]
    study.save_source()
    assert study.score_dataset() == {10: "cat", 30: "keep"}


@pytest.mark.parametrize("line", ["10,relabel,cat", "10,keep,", "10,drop,"])
def test_a_decision_lapses_permanently_when_the_source_label_changes(study, line):
    study.score_dataset(path := study.write_decisions(line))
    study.set_label(10, "ant")
    assert study.score_dataset(path) == {} and study.read_scores().label[10] == "ant"
    assert study.read_notices() == "Decisions that lapsed because the source label changed: 1 (id 10)."
    study.set_label(10, "bee")
    assert study.score_dataset(study.write_decisions(line, "11,keep,")) == {11: "keep"}


def test_a_decision_that_is_read_after_the_source_label_changed_lapses_only_if_it_is_older(study):
    path = study.write_decisions("10,keep,")
    study.set_label(10, "ant")
    assert study.score_dataset(path) == {}
    study.set_label(10, "cat")
    assert study.score_dataset(study.write_decisions("10,drop,")) == {10: "drop"} and not study.read_notices()


def test_a_relabel_that_was_applied_to_the_source_becomes_a_keep(study):
    study.score_dataset(path := study.write_decisions("10,relabel,cat"))
    study.set_label(10, "cat")
    assert study.score_dataset(path) == {10: "keep"} and not study.read_notices()


@pytest.mark.parametrize("was_read_before", [False, True])
def test_an_older_file_without_fingerprints_does_not_revert_a_later_decision(study, was_read_before):
    older = study.write_decisions("10,drop,", "11,drop,")
    if was_read_before:
        study.score_dataset(older)
    study.score_dataset(study.write_decisions("10,relabel,cat", name="decisions (1).csv"))
    assert study.score_dataset(older) == {10: "cat", 11: "drop"}
    assert "has a later decision for the example: 1 (id 10)" in study.read_notices()


@pytest.mark.parametrize("later_name", ["decisions.csv", "later.csv"])
def test_a_copy_of_a_file_that_was_read_reverts_nothing_and_the_notice_says_how_to_apply_it(study, later_name):
    study.score_dataset(study.write_decisions("10,drop,"))
    study.score_dataset(study.write_decisions("10,relabel,cat", name=later_name))
    assert study.score_dataset(study.write_decisions("10,drop,", name="copy.csv")) == {10: "cat"}
    time = re.search(r"has read them before: 1 \(id 10\).* write (\S+) in a column", study.read_notices())[1]
    path = study.write_decisions(f"10,drop,{time}", name="copy.csv", header="id,action,decided_at")
    assert study.score_dataset(path) == {10: "drop"} and not study.read_notices()


def test_a_copy_of_an_edited_report_file_reverts_nothing(study):
    header, line = write_report_file(study, (10, "keep", None, 1000)).read_text("utf-8-sig").splitlines()
    study.score_dataset(study.write_decisions(line.replace("keep", "drop"), header=header))
    study.score_dataset(study.write_decisions("10,undo,", name="later.csv"))
    assert (
        study.score_dataset(study.write_decisions(line.replace("keep", "drop"), name="copy.csv", header=header)) == {}
    )


def test_a_lapsed_line_that_is_written_again_is_applied_with_the_time_in_the_notice(study):
    study.score_dataset(study.write_decisions("10,drop,"))
    study.set_label(10, "ant")
    assert study.score_dataset(study.write_decisions("10,drop,")) == {}
    time = re.search(r"write (\S+) in a column", study.read_notices())[1]
    assert study.score_dataset(study.write_decisions(f"10,drop,{time}", header="id,action,decided_at")) == {10: "drop"}


def test_decided_at_takes_precedence_over_the_file_modification_time(study):
    study.score_dataset(write_report_file(study, (10, "relabel", "cat", 2000), (11, "undo", None, 2000)))
    assert study.score_dataset(write_report_file(study, (10, "drop", None, 1000), (11, "drop", None, 1000))) == {
        10: "cat"
    }


def test_rewriting_one_file_can_return_to_an_earlier_choice(study):
    for action, expected in [("drop", {10: "drop"}), ("undo", {}), ("drop", {10: "drop"})]:
        assert study.score_dataset(study.write_decisions(f"10,{action},")) == expected


def test_an_edited_or_copied_line_of_the_reports_file_is_a_new_decision(study):
    study.score_dataset(path := write_report_file(study, (10, "drop", None, 1000)))
    header, line = path.read_text("utf-8-sig").splitlines()
    edited = study.write_decisions(line.replace("drop", "keep"), "12" + line[2:], name="edited.csv", header=header)
    assert study.score_dataset(edited) == study.score_dataset(path) == {10: "keep", 12: "drop"}


def test_deleting_the_store_removes_every_decision(study):
    study.score_dataset(study.write_decisions(*CORRECTIONS))
    study.paths.decisions.unlink()
    assert study.score_dataset() == {}


@pytest.mark.parametrize(
    ("cells", "expected"), [("yesterday,", "ISO 8601"), ("31/01/2027 14:05,", "ISO 8601"), (",1.2E+11", "fingerprint")]
)
def test_an_invalid_time_or_fingerprint_is_rejected_and_the_results_stay_usable(study, cells, expected):
    path = study.write_decisions("1,drop,,,", f"2,drop,,{cells}", header="id,action,label,decided_at,fingerprint")
    message = get_error_message(study.score_dataset, path)
    assert expected in message and "line 3" in message
    assert deepcurl.export(study.paths.directory, study.directory / "clean").examples == 60


@pytest.mark.parametrize("interrupted_step", ["decide", "heads"])
def test_export_and_select_fail_until_an_interrupted_run_is_finished(study, monkeypatch, interrupted_step):
    run_job = local_runner.run_job

    def run_until_interrupt(job, *arguments, **keywords):
        if job.step == interrupted_step:
            raise KeyboardInterrupt
        run_job(job, *arguments, **keywords)

    study.score_dataset(study.write_decisions("10,relabel,ant"))
    arguments = {"decisions": study.write_decisions("10,relabel,cat"), "out": study.paths.directory, "progress": False}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(local_runner, "run_job", run_until_interrupt)
        deepcurl.score(study.source_path, **arguments)
    assert "finish the run" in get_error_message(deepcurl.export, study.paths.directory, study.directory / "clean")
    assert "finish the run" in get_error_message(deepcurl.select, study.paths.directory, 0.5)
    study.score_dataset(arguments["decisions"])
    assert np.load(deepcurl.export(study.paths.directory, study.directory / "clean").data)["labels"][10] == "cat"


def test_identical_rows_with_different_decided_labels_conflict_until_one_is_dropped(embedding_study):
    study = embedding_study
    study.copy_content(0, 30)
    for lines, expected in [
        (["0,relabel,bee", "30,relabel,cat"], [0, 30]),
        (["0,keep,", "30,relabel,cat"], [0, 30]),
        (["0,drop,", "30,relabel,cat"], []),
    ]:
        study.score_dataset(study.write_decisions(*lines))
        assert np.flatnonzero(study.read_scores().conflict_issue).tolist() == expected


def test_deleting_a_dropped_duplicate_does_not_drop_the_remaining_one(embedding_study):
    study = embedding_study
    study.copy_content(0, 3)
    study.score_dataset(path := study.write_decisions("3,drop,"))
    study.delete_row(1)
    assert study.score_dataset(path) == {3: "drop"}
    study.delete_row(2)
    assert study.score_dataset(path) == {}


@pytest.mark.parametrize("is_source_changed", [False, True])
def test_a_legacy_store_is_migrated_with_the_lines_of_its_file(study, is_source_changed):
    path = study.write_decisions(*CORRECTIONS)
    labels, columns = study.arrays["labels"].tolist(), ["id", "content", "source_label", "typed_id", "action", "label"]
    rows = [
        dict(zip(columns, [row, f"row {row}", labels[int(row)], row, action, label or None], strict=True))
        for row, action, label in (line.split(",") for line in CORRECTIONS)
    ]
    metadata = {"examples": compute_hash(list(range(60)), labels), "size": 0}
    write_rows(study.paths.decisions, rows, dict.fromkeys(columns, str), metadata)
    shutil.rmtree(study.paths.state / "dataset_versions")
    if is_source_changed:
        study.delete_row(3)
    assert study.score_dataset(path) == CORRECTED
    assert pd.read_parquet(study.paths.decisions).status.tolist() == ["applied"] * 3


def test_a_data_frame_is_read_like_a_file_and_its_errors_name_the_row(study):
    arrays = {name: study.arrays[name] for name in ("probabilities", "labels")} | {"progress": False}
    frame = pd.DataFrame({"id": [10.0, 20.0], "Action": ["relabel", "drop"], "label": ["cat", None]}, index=[7, 3])
    for decisions in (frame, frame.set_index("id")):
        scores = deepcurl.score(**arrays, decisions=decisions)
        assert scores.decision.dropna().to_dict() == {10: "relabel", 20: "drop"} and scores.label[10] == "cat"
    message = get_error_message(deepcurl.score, **arrays, decisions=frame.assign(id=[10, 99]))
    assert message.startswith("the `decisions` DataFrame, row 1: the data has no id '99'")
    assert "needs a column 'action'" in get_error_message(deepcurl.score, **arrays, decisions=frame[["id", "label"]])
    assert "not list" in get_error_message(deepcurl.score, **arrays, decisions=[10])
