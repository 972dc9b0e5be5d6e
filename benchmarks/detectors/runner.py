"""Score each set, and report the three detectors beside their peers."""

import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from benchmarks.common import FASHION_MNIST_DIRECTORY, BenchmarkContext
from benchmarks.detectors import tools
from benchmarks.detectors.domains import DOMAIN_NAMES, HELD_OUT_DOMAINS, REPEATED_SHOT_DOMAINS, load_domain
from benchmarks.detectors.evaluation import DETECTORS, Detections, count_errors, format_comparison, format_counts
from benchmarks.detectors.injection import OUTLIER_PERIOD, SET_SIZES, build_set, write_set

PEER_PACKAGES = ("cleanlab", "cleanvision", "imagehash")
ErrorCounts = defaultdict[str, defaultdict[str, Counter[str]]]  # by detector, then by tool


def _create_error_counts() -> ErrorCounts:
    return defaultdict(lambda: defaultdict(Counter))


def _load_or_run_peer(path: Path, run_peer: Callable[[], Detections]) -> Detections:
    if not path.exists():
        path.write_text(json.dumps(run_peer()))
    return json.loads(path.read_text())


def _run_tools(set_directory: Path, truth: pd.DataFrame, quality_only: bool) -> dict[str, Detections]:
    """Return the detections of each tool. The study and the peers' results are kept next to `set_directory`."""
    study_directory = set_directory.with_name("study")
    peers = {"cleanvision": partial(tools.run_cleanvision, set_directory)}
    if quality_only:
        detections = {"DeepCurl": tools.run_quality_detector(set_directory, truth)}
    else:
        shutil.rmtree(study_directory, ignore_errors=True)  # a changed detector may have kept its step version
        detections = {"DeepCurl": tools.run_deepcurl(set_directory, study_directory)}
        peers["imagehash"] = partial(tools.run_imagehash, set_directory, truth)
        peers["Datalab"] = partial(tools.run_datalab, study_directory)
    return detections | {
        name: _load_or_run_peer(set_directory.with_name(f"{name}.json"), run_peer) for name, run_peer in peers.items()
    }


def _measure_sets(context: BenchmarkContext, domain_name: str, size: int, quality_only: bool) -> ErrorCounts:
    """Return the errors summed over `context.repeat_count` disjoint sets, or as many as the domain has."""
    error_counts = _create_error_counts()
    last_start = max(0, len(load_domain(domain_name, context.data_directory).labels) - size)
    stride = -(-size // OUTLIER_PERIOD) * OUTLIER_PERIOD  # so that each set has an outlier
    for start in range(0, last_start + 1, stride)[: context.repeat_count]:
        set_directory = context.work_directory / f"{domain_name}-{size}-{start}" / "images"
        truth_path = set_directory.with_name("truth.csv")
        if not truth_path.exists():
            write_set(build_set(domain_name, size, context.data_directory, start), set_directory).to_csv(truth_path)
        truth = pd.read_csv(truth_path, index_col="id")
        detections = _run_tools(set_directory, truth, quality_only)
        for detector in detections["DeepCurl"]:
            for tool in (tool for tool in detections if detector in detections[tool]):
                has_repeated_shots = domain_name in REPEATED_SHOT_DOMAINS
                counts = count_errors(truth, detector, detections[tool][detector], has_repeated_shots)
                error_counts[detector][tool].update(counts)
    return error_counts


def _format_report(title: str, error_counts: ErrorCounts) -> Iterator[str]:
    yield title
    for detector in (detector for detector in DETECTORS if detector in error_counts):
        yield f"  {detector}: {format_comparison(error_counts[detector])}"
        yield from (f"    {tool}: {format_counts(counts)}" for tool, counts in error_counts[detector].items())


def run_benchmark(
    context: BenchmarkContext,
    domain_names: Sequence[str] = DOMAIN_NAMES,
    sizes: Sequence[int] = SET_SIZES,
    quality_only: bool = False,
) -> Iterator[str]:
    """Report each domain at each size, and the held-out domains together. `quality_only` computes no embeddings."""
    if missing_packages := [name for name in PEER_PACKAGES if find_spec(name) is None]:
        yield f"skipped: it needs {', '.join(missing_packages)}, from the extras dev and bench"
        return
    if not FASHION_MNIST_DIRECTORY.is_dir():
        yield "skipped: it needs Debian's package dataset-fashion-mnist"
        return
    for size in sizes:
        held_out_counts = _create_error_counts()
        for domain_name in domain_names:
            error_counts = _measure_sets(context, domain_name, size, quality_only)
            image_count = min(size, len(load_domain(domain_name, context.data_directory).labels))
            yield from _format_report(f"{domain_name}, sets of {image_count:,}", error_counts)
            if domain_name in HELD_OUT_DOMAINS:
                for detector, counts_by_tool in error_counts.items():
                    for tool, counts in counts_by_tool.items():
                        held_out_counts[detector][tool].update(counts)
        if len(held_out_names := [name for name in domain_names if name in HELD_OUT_DOMAINS]) > 1:
            yield from _format_report(f"held out ({', '.join(held_out_names)}), sets of {size:,}", held_out_counts)
