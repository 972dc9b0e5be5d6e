"""Schedules named as `package.module:function`: their batches, their errors and their arms."""

from dataclasses import replace
from textwrap import indent

import numpy as np
import pytest
from helpers.custom_schedules import BIASED_SCHEDULE, SCHEDULE_NAME, write_schedule_module
from helpers.errors import get_error_message
from helpers.training import CPU, StepRecorder, build_vector_trainer

from deepcurl import CurriculumSampler
from deepcurl.config.schema import Curriculum, Student
from deepcurl.curricula.custom_schedules import resolve_schedule_code
from deepcurl.curricula.design import build_arms, canonicalize_cell
from deepcurl.curricula.student import build_training_plan

DIFFICULTY = np.array([0.5, 0.9, 0.1, 0.7, 0.3, 0.0])


@pytest.fixture
def define_schedule(tmp_path, monkeypatch):
    """A function that writes the module of `SCHEDULE_NAME`, whose function has `body`, starting at line 4."""

    def write_module(body):
        source = f"import numpy as np\n\ndef generate_batches(context):\n{indent(body, '    ')}\n"
        write_schedule_module(tmp_path, source, monkeypatch)

    return write_module


def sample_batches(**settings):
    return list(CurriculumSampler(DIFFICULTY, **{"steps": 3, "batch_size": 2, "schedule": SCHEDULE_NAME, **settings}))


@pytest.mark.parametrize("conversion", ["rows", "rows.tolist()", "rows.astype(np.uint8)", "torch.tensor(rows)"])
def test_a_sampler_yields_the_batches_of_a_custom_schedule(define_schedule, conversion):
    define_schedule(f"import torch\nfor rows in np.split(context.order, context.steps):\n    yield {conversion}")
    assert sample_batches() == [[5, 2], [4, 0], [3, 1]]
    assert sample_batches(order="hard_first", rows=np.arange(10, 16)) == [[11, 13], [10, 14], [12, 15]]
    assert sample_batches(batch_size=1, rank=1, world_size=2) == [[2], [0], [1]]


def test_a_schedule_that_modifies_its_context_does_not_affect_later_iterations(define_schedule):
    define_schedule("while True:\n    context.rng.shuffle(context.order)\n    yield context.order[:2]")
    sampler = CurriculumSampler(DIFFICULTY, steps=9, batch_size=2, schedule=SCHEDULE_NAME)
    assert list(sampler) == list(sampler)


def test_a_student_trains_on_the_batches_and_the_schedule_reads_its_losses(define_schedule):
    define_schedule("yield [0, 1]\nyield [2, 3] if context.get_mean_loss(0, 1) > 0 else [0, 1]")
    trainer = build_vector_trainer(np.arange(6), schedule=SCHEDULE_NAME, steps=2, batch_size=2)
    recorder = trainer.plan.callbacks["recorder"] = StepRecorder()
    trainer.train_model()
    assert recorder.rows == [[0, 1], [2, 3]]
    assert trainer.plan.loss_weighter is None and trainer.plan.sam_radius == 0


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ("return None", "must yield batches of rows, but returned NoneType"),
        ("yield 3", "at step 0, yielded int: expected a 1-D sequence of integer rows"),
        ("yield None", "yielded NoneType: expected"),
        ("yield [0.0, 1.0]", "yielded list of shape (2,) and dtype float64"),
        ("yield np.ones(2, bool)", "and dtype bool"),
        ("yield np.zeros((2, 1), int)", "yielded ndarray of shape (2, 1)"),
        ("yield [[0], [1, 2]]", "yielded list: expected"),
        ("yield []", "yielded 0 rows: expected context.batch_size = 2"),
        ("yield [0, 1]\nyield [0, 6]", "at step 1, yielded row 6, which is out of range: expected 0 to 5"),
        ("yield [0, -1]", "row -1, which is out of range"),
        ("yield [0, 1]", "ended after 1 of 3 batches"),
        ("raise ValueError('two\\nlines')", "failed when called: ValueError: two lines ("),
        ("yield [0, 1]\nyield 1 / 0", "failed at step 1: ZeroDivisionError: division by zero ("),
        ("yield [0, 1]\nyield np.random.default_rng().choice(0, 2)", "my_schedules.py, line 5)"),
        ("yield context.get_mean_loss(0, 1)", "failed at step 0: a sampler has no access to the loss"),
    ],
)
def test_an_invalid_batch_or_an_exception_is_a_one_line_error(define_schedule, body, expected_message):
    define_schedule(body)
    message = get_error_message(sample_batches)
    assert message.startswith(f"the schedule {SCHEDULE_NAME}") and expected_message in message


def test_a_row_outside_the_training_order_is_rejected(define_schedule):
    define_schedule("yield [0, 1]")
    student = Student(schedule=SCHEDULE_NAME, steps=1, batch_size=2)
    plan = build_training_plan(student, np.array([0, 2, 3]), np.zeros(4, int), 0, CPU)  # as if row 1 were dropped
    assert "row 1, which is not in context.order" in get_error_message(list, plan.batches(None))


@pytest.mark.parametrize(
    ("source", "name", "expected_message"),
    [
        ("", "absent_module:generate", "there is no module 'absent_module' for the schedule"),
        ("", "absent_package.module:generate", "there is no module 'absent_package.module'"),
        ("generate_batches = 3", SCHEDULE_NAME, "has no function 'generate_batches'"),
        ("import absent_dependency", SCHEDULE_NAME, "on import: ModuleNotFoundError: No module named 'absent_depend"),
        ("def", SCHEDULE_NAME, "on import: SyntaxError"),
        ("", "my_schedules:", "unknown schedule"),
    ],
)
def test_an_unusable_name_is_rejected_on_construction(tmp_path, monkeypatch, source, name, expected_message):
    write_schedule_module(tmp_path, source, monkeypatch)
    assert expected_message in get_error_message(CurriculumSampler, DIFFICULTY, 3, 2, schedule=name)


def test_schedule_code_changes_with_the_code_but_not_with_comments(tmp_path, monkeypatch):
    def resolve_code(source, **settings):
        write_schedule_module(tmp_path, source, monkeypatch)
        return resolve_schedule_code(Student(**{"schedule": SCHEDULE_NAME, **settings})).schedule_code

    code = resolve_code(BIASED_SCHEDULE)
    assert code == resolve_code(BIASED_SCHEDULE + "# a comment\n") != resolve_code(BIASED_SCHEDULE + "LIMIT = 1\n")
    assert resolve_code(BIASED_SCHEDULE, schedule_code="v2") == "v2"
    assert resolve_code(BIASED_SCHEDULE, schedule="paced") is None


@pytest.mark.parametrize("settings", [{"a": 0, "pacing": "exp"}, {"b": 1}, {"buckets": 3}, {"keep": 1}])
def test_the_canonical_cell_keeps_every_setting_that_a_custom_schedule_may_read(settings):
    cell = Student(schedule=SCHEDULE_NAME, schedule_code="v1", **settings)
    assert canonicalize_cell(replace(cell, rho=0.5)) == cell


def test_a_grid_has_a_random_order_baseline_and_an_iid_baseline_without_the_schedule_code():
    cells = [Student(schedule=SCHEDULE_NAME, schedule_code="v1", b=b) for b in (0.1, 0.5)]
    iid_arm, arm, random_arm = build_arms(Curriculum(cells=cells)).values()
    assert iid_arm.cells == (Student(schedule="iid"),)
    assert list(arm.get_search_runs()) == cells
    assert list(random_arm.get_search_runs()) == [replace(cell, order="random") for cell in cells]
