"""Tell the process that started Snakemake which studies the run selected, even if none of their jobs had to run.

Only Snakemake knows the config, which it merges from files, profiles and options.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from deepcurl.config.schema import Config
from deepcurl.config.serialization import from_json_value, to_json_value
from deepcurl.errors import DeepCurlError
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.cache import StalenessSnapshot
from deepcurl.pipeline.plan import Plan
from deepcurl.utils.files import read_json, write_json

RUN_RECORD_ENV = "DEEPCURL_RUN_RECORD"


@contextmanager
def request_run_record() -> Iterator[Path]:
    """Yield the path to which a workflow that is started within the context writes its record."""
    with tempfile.TemporaryDirectory(prefix="deepcurl-") as directory:
        os.environ[RUN_RECORD_ENV] = str(path := Path(directory, "run.json"))
        try:
            yield path
        finally:
            del os.environ[RUN_RECORD_ENV]


def write_run_record(plan: Plan) -> None:
    """Call this inside Snakemake. It writes the resolved config if `request_run_record` has asked for it."""
    if path := os.environ.pop(RUN_RECORD_ENV, None):  # so that cluster jobs do not inherit it
        write_json(Path(path), {"directory": str(Path.cwd()), "config": to_json_value(plan.resolved_config)})


def read_current_studies(record_path: Path, steps: list[str]) -> dict[str, StudyPaths]:
    """Return the studies that the run selected, by name. Raise DeepCurlError if one's job of `steps` is pending."""
    if not record_path.exists():
        raise DeepCurlError("Snakemake did not read the workflow, so there is no study to check")
    record = read_json(record_path)
    with chdir(record["directory"]):  # the config's paths are relative to it
        studies = Plan(from_json_value(Config, record["config"]), cores=1).selected_studies
        for study in studies:
            staleness = StalenessSnapshot(study.get_spec)
            if step := next((step for step in steps if staleness.is_pending((step,))), None):
                raise DeepCurlError(
                    f"cannot check the study {study.name!r}, whose {step} are missing or outdated: "
                    "run without a target or a dry run, or select other studies with `run`"
                )
        return {study.name: StudyPaths(study.paths.directory.absolute()) for study in studies}
