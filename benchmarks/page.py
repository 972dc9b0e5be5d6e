"""The report of 100,000 images: its size, and the latency from a key press to a frame in Chromium and Firefox."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from helpers.firefox import launch_firefox, wait_until
from playwright.sync_api import sync_playwright

from benchmarks.common import BenchmarkContext, read_job_records, time_call
from benchmarks.embeddings import generate_embeddings
from deepcurl import score

IMAGE_COUNT = 100_000
KEYS = "kssdx3uks" * 12
RECORD_LATENCY_SCRIPT = """void (window.times = [], addEventListener("keydown", ({ timeStamp }) =>
  requestAnimationFrame(() => setTimeout(() => times.push(performance.now() - timeStamp))), true))"""
DECIDE_ALL_ISSUES_SCRIPT = "['select-pending', 'selection-keep'].forEach((id) => document.getElementById(id).click())"


def build_study(context: BenchmarkContext) -> Path:
    """Score CIFAR-10H's images at ten shifts, so that none are identical, with synthetic embeddings and labels."""
    cifar_images, (embeddings, labels) = context.load_cifar()[0], generate_embeddings(IMAGE_COUNT)
    images = np.concatenate([np.roll(cifar_images, shift, axis=2) for shift in range(IMAGE_COUNT // len(cifar_images))])
    score(images, labels, embeddings=embeddings, out=context.work_directory / "study", progress=False)
    return context.work_directory / "study"


def measure_key_latency(evaluate: Callable[[str], Any], press: Callable[[str], None]) -> str:
    """Press half of `KEYS` at the start of the review, and half after every issue is decided."""
    evaluate("document.querySelector('.review-link').click()")
    evaluate(RECORD_LATENCY_SCRIPT)
    for key_index, key in enumerate(KEYS):
        if key_index == len(KEYS) // 2:
            evaluate(DECIDE_ALL_ISSUES_SCRIPT)
            wait_until(lambda: evaluate("document.getElementById('notice').value"))
        press(key)
        wait_until(lambda key_index=key_index: evaluate("window.times.length") > key_index)
    median, p95, maximum = np.percentile(evaluate("window.times"), [50, 95, 100])
    return f"a key takes {median:.0f} ms (95% within {p95:.0f}, at most {maximum:.0f})"


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    report = build_study(context) / "report.html"
    seconds = read_job_records(report.parent)["report"]["seconds"]
    yield f"{IMAGE_COUNT:,} images: {report.stat().st_size / 1e6:.1f} MB, written in {seconds:.0f} s"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        seconds, _ = time_call(lambda: (page.goto(report.as_uri()), page.wait_for_selector("body.ready")))
        yield f"Chromium: ready in {seconds:.1f} s, {measure_key_latency(page.evaluate, page.keyboard.press)}"
    shutil.rmtree(profile := context.work_directory / "firefox", ignore_errors=True)
    profile.mkdir()
    with launch_firefox(shutil.which("firefox-esr") or "firefox", profile) as browser:
        seconds, _ = time_call(lambda: browser.open_page(report))
        yield f"Firefox: ready in {seconds:.1f} s, {measure_key_latency(browser.evaluate_script, browser.press_keys)}"
