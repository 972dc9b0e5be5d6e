"""Read the notices and decision times that the terminal and the report show from `decisions.parquet`."""

from deepcurl.data.decisions.examples import ExampleIndex
from deepcurl.data.decisions.records import deserialize_decision
from deepcurl.paths import StudyPaths
from deepcurl.utils.files import is_complete_file
from deepcurl.utils.parquet import read_metadata, read_rows


def read_decision_notices(paths: StudyPaths) -> list[str]:
    """Return a line for each reason why some decisions were not applied as given, such as a changed source label."""
    return list(read_metadata(paths.decisions).get("notices", [])) if is_complete_file(paths.decisions) else []


def read_decision_times(paths: StudyPaths, examples: ExampleIndex) -> dict[int, int]:
    """Return the time of the stored decision, which may be undone or lapsed, for each row of `examples` with one."""
    rows = read_rows(paths.decisions) if is_complete_file(paths.decisions) else []
    decisions = [deserialize_decision(row) for row in rows if "fingerprint" in row]
    times = {examples.find_row(decision.example): decision.decided_at for decision in reversed(decisions)}
    return {row: decided_at for row, decided_at in times.items() if row is not None}
