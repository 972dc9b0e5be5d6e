"""Run the detector benchmark on selected domains and sizes, with the user's embedding cache."""

import argparse
from pathlib import Path

from benchmarks.common import BenchmarkContext
from benchmarks.detectors.domains import DOMAIN_NAMES
from benchmarks.detectors.injection import SET_SIZES
from benchmarks.detectors.runner import run_benchmark


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detectors", description=__doc__)
    parser.add_argument("work_directory", type=Path, help="keeps the sets and the peers' results for a rerun")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the directory of the datasets")
    parser.add_argument("--domains", nargs="+", choices=DOMAIN_NAMES, default=DOMAIN_NAMES)
    parser.add_argument("--sizes", nargs="+", type=int, choices=SET_SIZES, default=SET_SIZES)
    parser.add_argument("--repeats", type=int, default=3, help="the maximum number of disjoint sets of each size")
    parser.add_argument("--quality-only", action="store_true", help="only low-quality images; needs no embeddings")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a directory: docs/performance.md lists the required files")
    context = BenchmarkContext(options.data.resolve(), options.work_directory.resolve(), options.repeats)
    for line in run_benchmark(context, options.domains, options.sizes, options.quality_only):
        print(line, flush=True)


if __name__ == "__main__":
    main()
