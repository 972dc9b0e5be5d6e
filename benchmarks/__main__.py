"""Run the benchmarks sequentially. Timings are valid only on an otherwise idle machine."""

import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.common import BenchmarkContext
from deepcurl.utils import hardware

SPEED_BENCHMARKS = [
    "training",
    "peer",
    "scratch",
    "probes",
    "groups",
    "quick",
    "fashion",
    "features",
    "scale",
    "released",
    "embeddings",
    "interfaces",
    "planning",
    "prediction",
]
OPTIONAL_BENCHMARKS = [
    "agreement",
    "noise",
    "consensus",
    "coverage",
    "careful",
    "detectors",
    "duplicates",
    "reviewer",
    "evaluation",
    "page",
    "subsets",
    "curricula",
    "shortcuts",
    "regression",
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names_help = f"default: {' '.join(SPEED_BENCHMARKS)}; also {' '.join(OPTIONAL_BENCHMARKS)}"
    parser.add_argument("names", nargs="*", default=SPEED_BENCHMARKS, help=names_help)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the directory of the datasets")
    parser.add_argument("--repeats", type=int, default=3, help="repetitions of the short measurements")
    parser.add_argument(
        "--keep", type=Path, help="keep the studies here; a rerun reuses them, so its times are invalid"
    )
    options = parser.parse_args()
    if unknown_names := set(options.names) - {*SPEED_BENCHMARKS, *OPTIONAL_BENCHMARKS}:
        parser.error(f"unknown benchmark {unknown_names.pop()!r}")
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a directory: docs/performance.md lists the required files")
    return options


def main() -> None:
    options = parse_arguments()
    processor, core_count = hardware.describe_processor(), hardware.count_cores()
    print(f"{processor}, {core_count} cores, native bfloat16: {hardware.has_cpu_bfloat16()}")
    for name in options.names:
        module = import_module(f"benchmarks.{name}")
        print(f"\n{name}: {(module.__doc__ or '').splitlines()[0]}", flush=True)
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = (options.keep or Path(temporary_directory)).resolve() / name
            directory.mkdir(parents=True, exist_ok=True)
            os.environ["DEEPCURL_CACHE"] = str(directory / "cache")  # cached embeddings would shorten the times
            for line in module.run_benchmark(BenchmarkContext(options.data.resolve(), directory, options.repeats)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
