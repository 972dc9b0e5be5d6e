"""Supply the fields of the preprocessing record that earlier releases did not store."""

from typing import Any

from deepcurl.paths import StudyPaths

V1_RESIZE_POLICY = {"largest": 160, "crop": True}


def infer_v1_fields(paths: StudyPaths) -> dict[str, Any] | None:
    """Return the fields of a study that has results but no record, and so is of format 1. None without results."""
    if not (paths.data.summary.exists() or paths.ensembles.exists()):
        return None
    return {"framing": V1_RESIZE_POLICY, "began_in_format_1": True}


def add_missing_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` in the current format. A study without `selects_split` scored the rows of every split."""
    return {"selects_split": False} | fields
