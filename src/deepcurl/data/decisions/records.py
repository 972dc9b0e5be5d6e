"""One decision, and its columns in `decisions.parquet` and `decisions.csv`."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from deepcurl.data.decisions.examples import ExampleReference, parse_fingerprint
from deepcurl.errors import DeepCurlError

COLUMNS = ("id", "action", "label", "source_label", "decided_at", "fingerprint")
EPOCH = datetime.fromtimestamp(0, UTC)
MILLISECOND = timedelta(milliseconds=1)


@dataclass(frozen=True)
class Decision:
    """A reviewer's `action`, one of `ACTIONS`, on one example."""

    example: ExampleReference
    action: str
    label: str | None  # the new class of a `relabel`
    decided_at: int  # milliseconds since the epoch
    is_lapsed: bool = False  # the source label changed after the decision

    @property
    def choice(self) -> tuple[str, str | None]:
        return self.action, self.label


def format_time(milliseconds: int) -> str:
    """Return `milliseconds` since the epoch as an ISO 8601 time in UTC."""
    return (EPOCH + milliseconds * MILLISECOND).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: str) -> int:
    """Return an ISO 8601 time in milliseconds since the epoch. Without an offset it is local. Raises ValueError."""
    return (datetime.fromisoformat(text.upper()).astimezone(UTC) - EPOCH) // MILLISECOND


def serialize_decision(decision: Decision) -> dict[str, Any]:
    """Return the values of `COLUMNS`."""
    example_id, source_label, fingerprint = decision.example
    values = example_id, *decision.choice, source_label, format_time(decision.decided_at), str(fingerprint)
    return dict(zip(COLUMNS, values, strict=True))


def deserialize_decision(row: dict[str, Any], is_lapsed: bool = False) -> Decision:
    """Return the inverse of `serialize_decision`."""
    if (fingerprint := parse_fingerprint(row["fingerprint"])) is None:
        raise DeepCurlError(f"the stored decision for id {row['id']!r} has an invalid fingerprint")
    example = ExampleReference(row["id"], row["source_label"], fingerprint)
    return Decision(example, row["action"], row["label"], parse_time(row["decided_at"]), is_lapsed)
