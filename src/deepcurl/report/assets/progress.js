// Determines which rows of the queue still need a decision.

import { DuplicateGroups } from "./duplicates.js";
import { decisions, issues } from "./state.js";
import { table } from "./table.js";

export const duplicates = new DuplicateGroups(table, decisions);

// Whether `row` has an issue that does not come from its duplicate group.
export const hasOtherIssue = (row) => issues.getTypes(row).some(({ key }) => key !== "duplicate" && key !== "conflict");

// Whether `row` is undecided, and its only issue ended when its duplicates were dropped.
export const isResolved = (row) => !decisions.isDecided(row) && duplicates.isLastMember(row) && issues.hasIssue(row) && !hasOtherIssue(row);

// A row that an earlier run decided is still pending if its group's labels conflict.
export function isPending(row) {
  if (!decisions.isDecided(row)) return !isResolved(row);
  return issues.rowsByType.conflict.has(row) && !decisions.isNew(row) && duplicates.hasConflict(row);
}

// Returns the index of the first pending row at or after `startIndex`, wrapping around, or -1 if there is none.
export function findPendingIndex(rows, startIndex) {
  for (let offset = 0; offset < rows.length; offset++) {
    const index = (startIndex + offset) % rows.length;
    if (isPending(rows[index])) return index;
  }
  return -1;
}
