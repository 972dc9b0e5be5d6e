from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw, ImageFilter
from sklearn.datasets import load_digits

from benchmarks.detectors import imaging, transforms
from deepcurl.issues.quality import METRIC_NAMES, compute_quality_metrics, detect_quality_issues
from deepcurl.issues.quality.noise import estimate_noise

SIZE = 96
ISSUE_BY_DEFECT = {
    "blur": "blurry",
    "heavy_blur": "blurry",
    "upscaled": "blurry",
    "dark": "dark",
    "overexposed": "bright",
    "blank": "blank",
    "low_contrast": "low_contrast",
    "noise": "noisy",
}


@cache
def generate_scene(seed):
    """Return overlapping disks of many sizes, which have the edges and the spectrum of a photo."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", (2 * SIZE, 2 * SIZE), "gray")
    for radius in np.geomspace(90, 4, 80):
        ImageDraw.Draw(image).circle(tuple(rng.uniform(0, 2 * SIZE, 2)), radius, imaging.sample_color(rng, 10, 240))
    return imaging.simulate_capture(image, rng, 0.05, 1)


def generate_drawing(seed):
    image = Image.new("RGB", (2 * SIZE, 2 * SIZE), "white")
    ImageDraw.Draw(image).line(np.random.default_rng(seed).uniform(20, 170, 12).tolist(), (150, 150, 150))
    return image


def compute_metrics(images):
    return compute_quality_metrics(np.stack([np.asarray(image.resize((SIZE, SIZE))) for image in images]))


@cache
def compute_scene_metrics():
    return compute_metrics(map(generate_scene, range(40)))


def list_issues(metrics, labels=None):
    labels = np.zeros(len(metrics), int) if labels is None else labels
    return detect_quality_issues(metrics, labels, np.ones(len(metrics), bool)).names.tolist()


def list_issues_among_scenes(images, label=0):
    """Return the issues of `images`, after checking that the 40 scenes of class 0 next to them have none."""
    labels = np.repeat([0, label], [40, len(images)])
    issues = list_issues(np.concatenate([compute_scene_metrics(), compute_metrics(images)]), labels)
    assert not any(issues[:40])
    return issues[40:]


@pytest.mark.parametrize("context", transforms.DEFECT_CONTEXTS)
def test_each_defect_is_named_in_each_context(context):
    rng = np.random.default_rng(0)
    defects = [
        transforms.make_defect(generate_scene(40 + index), kind, int(kind != "blank"), rng)
        for index, kind in enumerate(ISSUE_BY_DEFECT)
    ]
    images = [transforms.add_defect_context(image, context, rng) for image in defects]
    assert list_issues_among_scenes(images) == list(ISSUE_BY_DEFECT.values())


@pytest.mark.parametrize("jpeg_quality", [None, 75, 40])
def test_blur_is_found_at_every_higher_radius(jpeg_quality):
    blurred = [generate_scene(40).filter(ImageFilter.GaussianBlur(radius)) for radius in (4, 6, 9, 12, 20, 40, 100)]
    assert all(list_issues_among_scenes([imaging.decode_image(imaging.encode_image(x, jpeg_quality)) for x in blurred]))


def test_motion_blur_is_found_in_several_directions():
    rng = np.random.default_rng(0)
    images = [transforms.make_defect(generate_scene(40 + index), "motion_blur", 1, rng) for index in range(6)]
    assert list_issues_among_scenes(images) == ["blurry"] * 6


def test_blur_is_found_under_a_central_watermark():
    blurred = generate_scene(40).filter(ImageFilter.GaussianBlur(6))
    assert list_issues_among_scenes([imaging.add_watermark(blurred, opacity=220)]) == ["blurry"]


@pytest.mark.parametrize("kind", transforms.DISTRACTOR_KINDS)
def test_canvas_frame_or_overlay_is_no_defect(kind):
    rng = np.random.default_rng(0)
    images = [transforms.make_distractor(generate_scene(40), kind, strength, rng) for strength in transforms.STRENGTHS]
    assert not any(list_issues_among_scenes(images))


@pytest.mark.parametrize("box", [(20, 20, 170, 170), (70, 70, 120, 120), (10, 86, 180, 106)])
def test_large_small_or_thin_object_on_white_is_no_defect(box):
    mask = Image.new("L", (2 * SIZE, 2 * SIZE))
    ImageDraw.Draw(mask).ellipse(box, 255)
    image = Image.composite(generate_scene(40), Image.new("RGB", mask.size, "white"), mask)
    assert list_issues_among_scenes([image]) == [None]


def test_class_of_faint_line_drawings_is_no_defect_but_a_blank_page_in_it_is():
    images = [*map(generate_drawing, range(15)), Image.new("RGB", (SIZE, SIZE), "white")]
    assert list_issues_among_scenes(images, label=1) == [None] * 15 + ["blank"]


@pytest.mark.parametrize("kind", ["blur", "dark", "noise"])
def test_defect_is_found_in_a_third_of_a_set_but_not_in_a_whole_class_or_set(kind):
    rng = np.random.default_rng(0)
    images = [transforms.make_defect(generate_scene(40 + index), kind, 1, rng) for index in range(20)]
    assert list_issues_among_scenes(images) == [ISSUE_BY_DEFECT[kind]] * 20
    assert not any(list_issues_among_scenes(images, label=1))
    assert not any(list_issues(compute_metrics(images)))


def test_digits_on_black_or_white_have_no_quality_issue():
    digits = (load_digits().images[..., None] * 15).astype(np.uint8)
    assert not any(list_issues(compute_quality_metrics(digits)) + list_issues(compute_quality_metrics(255 - digits)))


def test_score_is_the_lowest_ratio_to_a_threshold_and_ignores_rows_outside_the_reference():
    metrics = np.full((16, len(METRIC_NAMES)), 1000.0)
    metrics[:, METRIC_NAMES.index("peak_brightness")] = [100] * 5 + [120, 40] + [10] * 9  # the threshold is 0.4 * 100
    issues = detect_quality_issues(metrics, np.repeat([0, -1], [12, 4]), np.arange(16) < 5)
    assert issues.scores == pytest.approx([2.5 / 3.5] * 5 + [3 / 4, 1 / 2] + [0.25 / 1.25] * 9)
    assert issues.names.tolist() == [None] * 7 + ["dark"] * 9


def test_white_noise_is_estimated_and_a_periodic_texture_is_not_noise():
    rng, (rows, columns) = np.random.default_rng(0), np.ogrid[:160, :160]
    weave = 40 * np.sin(2.1 * rows) * np.sin(1.9 * columns)
    images = (128 + np.stack([rng.normal(0, 10, (160, 160)), weave])).round().astype(np.uint8)
    deviations, noise = estimate_noise(images, np.ones(images.shape, bool))
    assert 6.5 < noise[0] <= deviations[0] < 10  # the smoothest tiles are below the mean
    assert deviations[1] > 10 and noise[1] < 1


def test_metrics_do_not_depend_on_the_other_images_the_threads_or_the_channel_count():
    images = np.stack([np.asarray(generate_scene(seed).convert("L"))[..., None] for seed in range(20)])
    expected = compute_quality_metrics(images.repeat(3, 3), thread_count=2)[17:]
    np.testing.assert_allclose(compute_quality_metrics(images[17:]), expected, rtol=1e-4)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from([1, 2, 5, 15, 16, 17, 24, 33, 65]).flatmap(lambda size: arrays(np.uint8, (2, size, size, 1))))
def test_any_images_get_finite_metrics_and_scores_that_agree_with_the_flags(images):
    metrics = compute_quality_metrics(images)
    assert np.isfinite(metrics).all() and (metrics >= 0).all()
    issues = detect_quality_issues(metrics, np.arange(2), np.ones(2, bool))
    assert ((issues.scores >= 0) & (issues.scores <= 1)).all()
    assert (issues.scores < 0.5).tolist() == [name is not None for name in issues.names]
