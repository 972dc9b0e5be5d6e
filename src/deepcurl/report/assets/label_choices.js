// The labels that the user chose on the prediction page, and the file that saves them.

import { formatCell, formatCsv } from "./csv.js";
import { NONE } from "./decisions.js";

export class LabelChoices {
  #history = [];

  // `onChange` receives the rows whose choice has changed.
  constructor(table, onChange) {
    Object.assign(this, { table, onChange, choices: new Int32Array(table.ids.length).fill(NONE) });
  }

  get canUndo() {
    return this.#history.length > 0;
  }

  isDecided = (row) => this.choices[row] !== NONE;

  // `changes` are `[row, class index]` pairs, which are undone together. NONE clears a choice.
  setChoices(changes) {
    const previous = changes.filter(([row, label]) => this.choices[row] !== label).map(([row]) => [row, this.choices[row]]);
    if (!previous.length) return;
    this.#history.push(previous);
    this.#applyChanges(changes);
  }

  // Returns the rows that were restored.
  undoChange() {
    const changes = this.#history.pop() ?? [];
    this.#applyChanges(changes);
    return changes.map(([row]) => row);
  }

  #applyChanges(changes) {
    for (const [row, label] of changes) this.choices[row] = label;
    this.onChange(changes.map(([row]) => row));
  }

  // The content is part of the key, because the next batch may reuse an id such as a row index.
  #getKey = (row) => `${this.table.contentHashes[row]} ${this.table.ids[row]}`;

  // Returns what browser storage keeps of `rows`. A class is stored by name, since its index can change between runs.
  createEntries(rows) {
    return rows.map((row) => [this.#getKey(row), this.table.classes[this.choices[row]] ?? null]);
  }

  // A later entry replaces an earlier one.
  restoreEntries(entries) {
    const [nameByKey, labelByName] = [new Map(entries), new Map(this.table.classes.map((name, label) => [name, label]))];
    this.choices = this.choices.map((_, row) => labelByName.get(nameByKey.get(this.#getKey(row))) ?? NONE);
  }

  // Returns labels.csv: every row of the source with its chosen label, or else with the one that it had, if any.
  formatLabelFile() {
    const { classes, numericClasses, numericIds, sourceGroups, sourceIds, sourceLabels, sourceRows, sourceSplits } = this.table;
    const labels = [...sourceLabels];
    for (const [row, label] of this.choices.entries()) if (label !== NONE) labels[sourceRows[row]] = classes[label];
    // `./` keeps a spreadsheet from evaluating a path, and unlike an apostrophe leaves it valid.
    const columns = {
      id: sourceIds.map((id) => formatCell(numericIds ? id : id.replace(/^(?=[=+\-@\t\r])/, "./"), numericIds)),
      label: labels.map((name) => name && formatCell(name, numericClasses)),
    };
    if (sourceGroups.some(Boolean)) columns.group = sourceGroups.map((name) => name && formatCell(name));
    if (sourceSplits.length) columns.split = sourceSplits.map((name) => formatCell(name));
    return formatCsv([Object.keys(columns), ...sourceIds.map((_, index) => Object.values(columns).map((cells) => cells[index]))]);
  }
}
