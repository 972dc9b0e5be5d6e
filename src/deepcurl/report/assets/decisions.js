// The user's decisions and selection, with undo history. A row's choice is the index of its correct class, DROP, or NONE.

export const NONE = -1;
export const DROP = -2;

// Returns the time of the study's stored decision, in milliseconds since the epoch, for each row that has one.
export const getStudyTimes = (table) => new Map(Array.from(table.decidedRows, (row, index) => [row, Number(table.decidedTimes[index])]));

export class Decisions {
  selectedRows = new Set();
  savedRows = new Set(); // rows that a saved file has a line for; a run may have read it since this page was written
  #studyTimes;
  #undoStack = [];
  #listeners = [];

  constructor(table) {
    this.table = table;
    this.choices = table.appliedChoices.slice();
    this.#studyTimes = getStudyTimes(table);
    this.times = new Map(this.#studyTimes); // of each row's last change
  }

  // `listener` is called with `{ choices, selections, description }` after every change.
  addListener(listener) {
    this.#listeners.push(listener);
  }

  // Applies one undoable change. `choices` are `[row, choice]` pairs, and `selections` are `[row, isSelected]` pairs.
  // `times` maps a row to the time of its choice, which defaults to the current time.
  commitChange(description, { choices = [], selections = [], times }) {
    choices = choices.filter(([row, choice]) => this.choices[row] !== choice || times?.has(row));
    selections = selections.filter(([row, isSelected]) => this.selectedRows.has(row) !== isSelected);
    if (!choices.length && !selections.length) return;
    this.#undoStack.push({
      choices: choices.map(([row]) => [row, this.choices[row]]),
      selections: selections.map(([row, isSelected]) => [row, !isSelected]),
      description,
    });
    this.#applyChange({ choices, selections, description, times });
  }

  // Returns a `[row, choice]` pair for each `{ choice, time }` in `byRow` that is later than the row's last change.
  getLaterChoices(byRow) {
    return [...byRow].filter(([row, { time }]) => time > (this.times.get(row) ?? 0)).map(([row, { choice }]) => [row, choice]);
  }

  // Applies the `{ choice, time }` of each row in `byRow` as one change. Returns how many a later choice supersedes.
  mergeChoices(description, byRow) {
    const choices = this.getLaterChoices(byRow);
    this.commitChange(description, { choices, times: new Map(choices.map(([row]) => [row, byRow.get(row).time])) });
    return [...byRow].filter(([row, { choice }]) => choice !== this.choices[row]).length;
  }

  // Records that a file with the lines of `getRowsToSave` was saved. Listeners receive the rows as `newlySavedRows`.
  markSaved() {
    const newlySavedRows = this.getRowsToSave().filter((row) => !this.savedRows.has(row));
    for (const row of newlySavedRows) this.savedRows.add(row);
    this.#applyChange({ choices: [], selections: [], newlySavedRows });
  }

  getRowsToSave() {
    return [...this.choices.keys().filter((row) => this.isDecided(row) || this.isUndone(row))];
  }

  // Reverts the last change, and returns the rows whose choices it had set.
  undoChange() {
    const inverse = this.#undoStack.pop();
    if (!inverse) return [];
    this.#applyChange({ ...inverse, description: `Undone: ${inverse.description}` });
    return inverse.choices.map(([row]) => row);
  }

  // Sends an empty change, on which every view renders again.
  notifyListeners() {
    this.#applyChange({ choices: [], selections: [] });
  }

  #applyChange(change) {
    const now = Date.now();
    for (const [row, choice] of change.choices) {
      this.choices[row] = choice;
      // A change is later than the decision that it replaces, even if another machine's clock dated that one.
      this.times.set(row, change.times?.get(row) ?? Math.max(now, (this.times.get(row) ?? 0) + 1));
    }
    for (const [row, isSelected] of change.selections) {
      if (isSelected) this.selectedRows.add(row);
      else this.selectedRows.delete(row);
    }
    for (const listener of this.#listeners) listener(change);
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  isDecided = (row) => this.choices[row] !== NONE;
  // Whether the row's choice differs from the one that the study has applied.
  isNew = (row) => this.choices[row] !== this.table.appliedChoices[row];
  // Whether the row has no choice now, while the study has or may have a decision for it.
  isUndone = (row) =>
    !this.isDecided(row) && (this.isNew(row) || (this.savedRows.has(row) && this.times.get(row) > (this.#studyTimes.get(row) ?? 0)));

  countRows(predicate) {
    let count = 0;
    for (let row = 0; row < this.choices.length; row++) if (predicate(row)) count++;
    return count;
  }

  // Returns "keep", "relabel", "drop" or null. "keep" always means the source label, even after an applied relabel.
  getAction(row) {
    const choice = this.choices[row];
    if (choice === NONE) return null;
    if (choice === DROP) return "drop";
    return choice === this.table.sourceLabels[row] ? "keep" : "relabel";
  }

  // Returns the expected number of wrong labels among the undecided rows.
  estimateRemainingErrors() {
    const { wrongLabels, errorProbability } = this.table;
    let reviewedErrors = 0;
    for (let row = 0; row < this.choices.length; row++) if (this.isNew(row)) reviewedErrors += errorProbability.getValue(row) ?? 0;
    return Math.max(0, wrongLabels - reviewedErrors);
  }
}
