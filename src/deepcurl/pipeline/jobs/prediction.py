"""The rule of `prediction.smk`: predict the rows that the prepared data omits because they have no label."""

from pathlib import Path

from deepcurl.config.schema import PROBABILITIES
from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.data.sources.built_in import IN_MEMORY
from deepcurl.paths import PredictionPaths
from deepcurl.pipeline.steps import JobContext
from deepcurl.report.predictions import build_empty_predictions
from deepcurl.utils.parquet import read_provenance, write_table
lazy from deepcurl.data.source_index import SourceIndex
lazy from deepcurl.pipeline.prediction.models import Predictor, StudyModels
lazy from deepcurl.pipeline.prediction.table import compute_predictions, write_predictions


def predict_unlabeled_rows(context: JobContext) -> None:
    """Write `predictions.parquet` for the examples in `paths.unlabeled` and, if there are any, their page."""
    paths, provenance = context.paths, read_provenance(context.paths.scores)
    settings = provenance["settings"]
    has_model = any(ensemble["model"] != PROBABILITIES for ensemble in settings["ensembles"].values())
    if not (has_model and paths.unlabeled.summary.exists()):
        paths.prediction_page.unlink(missing_ok=True)
        write_table(
            paths.predictions, build_empty_predictions(load_prepared_dataset(paths.data)).build_columns(), provenance
        )
        return
    predictor = Predictor(context, StudyModels(paths), paths.unlabeled)
    predictions, index = compute_predictions(predictor), SourceIndex.read_parquet(paths.data.index)
    name = Path(settings["data"].replace(IN_MEMORY, "")).name or paths.directory.resolve().name
    write_predictions(PredictionPaths(paths.directory), predictor, predictions, index, name)
    context.notify(f"{predictions.summarize_results()[0]} Review them in {paths.prediction_page.resolve()}")
