// Groups of near-duplicates, evaluated against the current decisions. A group includes its dropped members.

import { DROP, NONE } from "./decisions.js";
import { formatCount } from "./format.js";

export class DuplicateGroups {
  #membersByGroup;

  constructor(table, decisions) {
    this.table = table;
    this.decisions = decisions;
    const { groups, ranks } = table.duplicates;
    const rows = [...groups.keys()].filter((row) => groups[row] !== NONE).sort((row, other) => ranks[row] - ranks[other]);
    this.#membersByGroup = Map.groupBy(rows, (row) => groups[row]);
  }

  isDropped = (row) => this.decisions.choices[row] === DROP;
  getLabel = (row) => (this.decisions.choices[row] >= 0 ? this.decisions.choices[row] : this.table.labels[row]);

  // Returns the rows of the group of `row`, best first, or none if it has no duplicates.
  getMembers(row) {
    return this.#membersByGroup.get(this.table.duplicates.groups[row]) ?? [];
  }

  // Returns the members other than `row`, in an order that no decision in the page changes: those with another label
  // first, and those that an earlier run dropped last.
  getDuplicates(row) {
    const { appliedChoices, labels } = this.table;
    const getRank = (other) => 2 * (appliedChoices[other] === DROP) + (labels[other] === labels[row]);
    return this.getMembers(row).filter((other) => other !== row).sort((a, b) => getRank(a) - getRank(b));
  }

  isBest = (row) => this.getMembers(row)[0] === row;

  // Whether `row` has duplicates, and all of them are dropped.
  isLastMember(row) {
    const members = this.getMembers(row);
    return members.length > 1 && members.every((other) => other === row || this.isDropped(other));
  }

  hasConflict(row) {
    return new Set(this.getMembers(row).filter((other) => !this.isDropped(other)).map(this.getLabel)).size > 1;
  }

  // Returns the best remaining member of each group that `choices`, which are `[row, choice]` pairs, would empty.
  findLastMembers(choices) {
    const choiceByRow = new Map(choices);
    const groups = new Set(choices.map(([row]) => this.#membersByGroup.get(this.table.duplicates.groups[row])));
    const isDroppedAfter = (row) => (choiceByRow.get(row) ?? this.decisions.choices[row]) === DROP;
    const emptiedGroups = [...groups].filter((members) => members?.every(isDroppedAfter));
    return emptiedGroups.flatMap((members) => members.find((row) => !this.isDropped(row)) ?? []);
  }

  // Returns a `[tag, advice]` pair, or null for a row without duplicates. `leakingRows` is a Set or a Map.
  getReason(row, leakingRows) {
    const { itemName } = this.table;
    const members = this.getMembers(row);
    if (!members.length) return null;
    const otherCount = members.filter((other) => other !== row && !this.isDropped(other)).length;
    const remainder = formatCount(otherCount, "duplicate remains", "duplicates remain");
    if (this.isDropped(row)) return ["near-duplicate", otherCount ? `It is dropped, and ${remainder}.` : `Every ${itemName} of its group is dropped.`];
    if (!otherCount) return ["resolved", `Its duplicates are dropped. This is the last ${itemName} of its group.`];
    if (members.every((other) => leakingRows.has(other))) return ["near-duplicate", `Every ${itemName} of its group leaks. Drop the entire group.`];
    if (this.hasConflict(row)) {
      return ["conflicting duplicate", `Its group has different labels, so at least one is wrong. Keep the ${itemName} with the correct label, or relabel.`];
    }
    return ["near-duplicate", `Choose the ${itemName} of the group to keep. If you drop only this one, ${remainder}.`];
  }
}
