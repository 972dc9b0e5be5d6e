"""Small studies, run in this process."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from helpers.synthetic_data import write_npz_dataset

from deepcurl.pipeline.cache import StalenessSnapshot
from deepcurl.pipeline.local_runner import run_job
from deepcurl.pipeline.plan import Plan

MLP = {"model": "mlp", "width": 2, "epochs": 4, "batch_size": 16, "lr": 0.05, "augment": "none"}
PAIR = {"members": 2, "holdout": 0.5, "k": 5}
FROZEN = {"model": "timm/test_resnet", "frozen": True, "pretrained": False, "size": 32}


def list_required_jobs(study, targets):
    """Return the pending jobs that `targets` depend on, each after its inputs, as Snakemake would schedule them."""
    staleness, jobs = StalenessSnapshot(study.get_spec), {}

    def visit_job(name):
        job = study.get_job(name)
        if job not in jobs and staleness.is_pending(name):
            prerequisites = study.prerequisites if job.definition.requires_validation else []
            for input_name in [*prerequisites, *job.spec.inputs]:
                visit_job(input_name)
            jobs[job] = None

    for target in targets:
        visit_job(target)
    return list(jobs)


class SmallStudy:
    """`settings` are a study's, as in a config. The data is three classes of 20 unless they name other data."""

    def __init__(self, directory, **settings):
        directory.mkdir(exist_ok=True)
        if "data" not in settings:
            settings["data"] = str(path := directory / "data.npz")
            if not path.exists():
                write_npz_dataset(path, np.arange(60) % 3)
        config = {"results": str(directory), "studies": {"study": {"keep_features": True, **settings}}}
        self.jobs = Plan(config, cores=1).studies["study"]
        self.paths = self.jobs.paths

    def run_job(self, *name):
        """Run the job `name` after its pending inputs."""
        for job in list_required_jobs(self.jobs, [name]):
            run_job(job)
        return self

    def run_validation(self):
        return self.run_job("check")

    def run_members(self):
        for name in self.jobs.get_spec(("scores",)).inputs:
            self.run_job(*name)
        return self

    def run_scoring(self):
        return self.run_job("diagnostics").run_job("ranks")

    def run_curricula(self):
        return self.run_job("verdict")

    def read_table(self, name):
        return pd.read_parquet(getattr(self.paths, name))

    def list_nan_columns(self):
        """Return the columns of the study's Parquet files that contain NaN. A null does not count."""
        columns = []
        for path in self.paths.directory.rglob("*.parquet"):
            table = pq.ParquetFile(path).read()
            for name, values in zip(table.column_names, table.columns, strict=True):
                values = pc.list_flatten(values) if pa.types.is_fixed_size_list(values.type) else values
                if pa.types.is_floating(values.type) and np.isnan(values.drop_null().to_numpy()).any():
                    columns.append(f"{path.name}: {name}")
        return columns
