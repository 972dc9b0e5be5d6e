// Per-row lookups of issues, their explanations, and nearest neighbors.

import { NONE } from "./decisions.js";
import { formatPercent } from "./format.js";

const LEAK_SUBJECTS = { identical: "An exact duplicate", near: "A near-duplicate", group: "A member of its group" };

export class IssueIndex {
  #queryIndexByRow;

  constructor(table) {
    this.table = table;
    this.rowsByType = Object.fromEntries(table.issueTypes.map(({ key, rows }) => [key, new Set(rows)]));
    // The queue starts with this many rows that have an issue, and continues with additional candidates.
    this.issueCount = new Set(table.issueTypes.flatMap(({ rows }) => [...rows])).size;
    this.leaksByRow = Map.groupBy(table.leakRows.keys(), (leakIndex) => table.leakRows[leakIndex]);
    this.#queryIndexByRow = new Map(Array.from(table.images.queryRows, (row, index) => [row, index]));
  }

  isFlagged = (row) => this.rowsByType.label.has(row);
  hasIssue = (row) => this.getTypes(row).length > 0;
  isExactDuplicate = (row, other) => this.table.hashPrefixes[row] === this.table.hashPrefixes[other];
  // Whether the label is flagged, or differs from the prediction.
  hasSuggestion = (row) => this.isFlagged(row) || ![NONE, this.table.labels[row]].includes(this.table.predictedLabels[row]);

  // Returns the entries of `table.issueTypes` that apply to `row`.
  getTypes(row) {
    return this.table.issueTypes.filter(({ key }) => this.rowsByType[key].has(row));
  }

  // Returns the queue's `rows` for `issueType` (or "all") and `label`. The first `issueCount` of them have an issue.
  filterQueue(issueType, label = NONE) {
    const { queue, labelQueue, issueTypes, labels } = this.table;
    const rows = { all: queue, label: labelQueue }[issueType] ?? issueTypes.find(({ key }) => key === issueType).rows;
    const hasLabel = (row) => label === NONE || labels[row] === label;
    const issueRows = rows.subarray(0, issueType === "all" ? this.issueCount : this.rowsByType[issueType].size);
    return { rows: rows.filter(hasLabel), issueCount: issueRows.filter(hasLabel).length };
  }

  // Returns the nearest neighbors of `row` within its label (`classIndex` 0) or its suggested label (1), if computed.
  getSimilarRows(row, classIndex) {
    if (!this.#queryIndexByRow.has(row)) return [];
    const { similarRows, queryRows } = this.table.images;
    const neighborCount = similarRows.length / queryRows.length / 2;
    const start = (2 * this.#queryIndexByRow.get(row) + classIndex) * neighborCount;
    return [...similarRows.subarray(start, start + neighborCount)].filter((other) => other !== NONE);
  }

  // Returns `[tag, explanation]` pairs. `groupReason` is the pair for the row's duplicate group, or null.
  getReasons(row, groupReason) {
    const { table } = this;
    const probability = table.errorProbability.getValue(row);
    const probabilityText = probability === null ? "" : ` The probability that the label is wrong is ${formatPercent(100 * probability)}.`;
    const explainers = {
      label: () => `Models that did not train on it predict another class.${probabilityText}`,
      leak: () => {
        const [leakIndex] = this.leaksByRow.get(row);
        const location = `${LEAK_SUBJECTS[table.leakTypes[leakIndex]]} is in “${table.leakSetNames[leakIndex]}”`;
        return `${location}, which inflates the accuracy measured there. Drop it here to remove the leak.`;
      },
      outlier: () => "It has low similarity to the rest of the dataset. Drop it if it belongs to none of the classes.",
      quality: () => `It is ${table.qualityIssueNames[table.qualityIssues[row]].replace("_", "-")}, compared with the rest of the dataset. Drop it if it is unrecognizable.`,
    };
    const reasons = this.getTypes(row).filter(({ key }) => key in explainers).map(({ key, singular }) => [singular, explainers[key]()]);
    if (groupReason) reasons.push(groupReason);
    if (this.hasIssue(row)) return reasons;
    if (table.appliedChoices[row] !== NONE) return [["reviewed", "The study has applied a decision to it."], ...reasons];
    if (table.predictedLabels[row] === NONE) return [["not checked", "No valid model held it out."], ...reasons];
    return [["not flagged", `The models predict ${this.hasSuggestion(row) ? "another class" : "its label"}.${probabilityText}`], ...reasons];
  }
}
