"""What `deepcurl snapshot` prints: the members behind each score, its reliability, and how to stop a study early."""

import math
from dataclasses import dataclass
from pathlib import Path

from deepcurl.config.schema import Ensemble
from deepcurl.data.splits import get_cycle_length
from deepcurl.pipeline.snapshot.finished_work import MemberState
from deepcurl.report.formatting import format_count, format_decimal
from deepcurl.scores.member_status import VALID_STATUS
from deepcurl.scores.registry import DIFFICULTY
from deepcurl.scores.reliability import TARGET_RELIABILITY
from deepcurl.utils.parquet import Row
from deepcurl.utils.text_table import format_table

UNUSED_STATE_DESCRIPTIONS: dict[MemberState, str] = {
    "unprobed": "trained but not probed",
    "outdated": "from other settings or data",
    "damaged": "with a missing or corrupt file",
}
TABLE_HEADER = ("score", "members", "min per example", "reliability", "with all members")


def describe_unused_members(states: list[MemberState]) -> list[str]:
    """Return a phrase for each reason why members that have files are not scored."""
    return [f"{states.count(state)} {text}" for state, text in UNUSED_STATE_DESCRIPTIONS.items() if state in states]


@dataclass(frozen=True)
class SnapshotSummary:
    """The outcome of a snapshot. `str` gives the text that the command prints."""

    path: Path  # of the snapshot's `scores.parquet`
    ensembles: dict[str, Ensemble]
    member_states: dict[str, list[MemberState]]  # of each configured member, by ensemble name
    member_rows: list[Row]  # the rows of the snapshot's `members.parquet`
    scored_ensembles: list[str]
    reliability_rows: list[Row]  # the rows of the snapshot's `reliability.parquet`
    example_count: int  # without the dropped examples
    unscored_count: int  # the examples without a `difficulty`
    notes: list[str]
    final_path: Path | None  # of the final table, if the study has one that is current

    def list_valid_members(self, ensemble: str) -> list[int]:
        """Return the indices of the members of `ensemble` that the scores include."""
        rows = self.member_rows if ensemble in self.scored_ensembles else []
        return [row["member"] for row in rows if row["ensemble"] == ensemble and row["status"] == VALID_STATUS]

    def __str__(self) -> str:
        member_count = sum(ensemble.members for ensemble in self.ensembles.values())
        progress = f"Snapshot with {len(self.member_rows):,} of {format_count(member_count, 'member')} finished."
        status = f"It equals the final table, {self.final_path}" if self.final_path else "It is not the final table."
        lines = [f"{progress} {status}", *map(self._describe_ensemble, self.ensembles)]
        if self.unscored_count:
            lines.append(
                f"No difficulty and no label check for {self.unscored_count:,} of "
                f"{format_count(self.example_count, 'example')}, which no valid member has held out."
            )
        lines += [*self.notes, "", *self._format_table(), "", *self._describe_reliability()]
        lines += filter(None, map(self._describe_early_stop, self.ensembles))
        return "\n".join([*lines, f"Snapshot: {self.path}"])

    def _describe_ensemble(self, name: str) -> str:
        states = self.member_states[name]
        statuses = [row["status"] for row in self.member_rows if row["ensemble"] == name]
        excluded = [f"{statuses.count(status)} {status}" for status in sorted(set(statuses) - {VALID_STATUS})]
        excluded += describe_unused_members(states)
        text = f"Ensemble {name}: {len(statuses):,} of {len(states):,} finished."
        if excluded:
            text += f" Excluded: {', '.join(excluded)}."
        return text if name in self.scored_ensembles else f"{text} It has no columns, and no part in difficulty."

    def _format_table(self) -> list[str]:
        rows: list[tuple[str, ...]] = [TABLE_HEADER]
        for row in self.reliability_rows:
            if row["member_count"] is not None:
                counts = (f"{row[name]:,}" for name in ("member_count", "min_member_count"))
                reliabilities = (format_decimal(row[name], 3) for name in ("reliability", "planned_reliability"))
                rows.append((row["score"], *counts, *reliabilities))
        return format_table(rows)

    def _describe_reliability(self) -> list[str]:
        row = next(row for row in self.reliability_rows if row["score"] == DIFFICULTY.name)
        reliability, planned_reliability = row["reliability"], row["planned_reliability"]
        if row["split_half"] is None:
            return ["The reliability of difficulty is unknown: too few examples were held out twice in each ensemble."]
        if reliability is None:
            return ["The ranking by difficulty is unreliable: two halves of the members do not agree."]
        lines = [f"The reliability of difficulty, its expected rank correlation with a repeat, is {reliability:.3f}."]
        if any(state != "finished" for name in self.scored_ensembles for state in self.member_states[name]):
            gain = planned_reliability - reliability
            lines.append(f"The remaining members would add {gain:.3f}, for {planned_reliability:.3f}.")
        if reliability < TARGET_RELIABILITY:
            lines.append(f"A reliability of {TARGET_RELIABILITY} needs about {row['needed_for_0.9']:,.0f} members.")
        return lines

    def _describe_early_stop(self, name: str) -> str | None:
        """Name the smallest `members`, in whole cycles, that is at least the number of finished members."""
        ensemble, states = self.ensembles[name], self.member_states[name]
        holdouts, finished_count = ensemble.holdout, states.count("finished")
        cycle_size = len(holdouts) * max(map(get_cycle_length, holdouts))
        member_count = cycle_size * math.ceil(finished_count / cycle_size)
        if ensemble.frozen or not 0 < member_count < ensemble.members:
            return None
        remaining_count = sum(state not in ("finished", "unprobed") for state in states[:member_count])
        unused_count = states[member_count:].count("finished")
        text = (
            f"To stop {name} at {member_count} members: interrupt the run, set `members: {member_count}` in that "
            f"ensemble (`--members {member_count}` for `deepcurl score`), and run again.\n"
            f"That uses members 0 to {member_count - 1}, with {remaining_count} left to train"
        )
        if not unused_count:
            return f"{text}."
        return (
            f"{text}, and ignores {format_count(unused_count, 'finished member')}. "
            "If you need no report, export or curriculum, interrupt the run and keep this snapshot instead."
        )
