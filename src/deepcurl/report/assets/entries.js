// Serializes choices for browser storage, independently of row indexes: a later run may have other rows, ids and
// classes, and decisions of its own.

import { DROP, getStudyTimes, NONE } from "./decisions.js";
import { ExampleIndex } from "./fingerprints.js";

const ID_HASH_RANGE = 2 ** 21;

function hashId(text) {
  let hash = 0x811c9dc5; // FNV-1a
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return (hash >>> 0) % ID_HASH_RANGE;
}

// An entry is a reference to an example, with `choice` (a class name, DROP or NONE), `time` and `isSaved`. These
// property names are stored. Legacy entries are arrays.
//
// `rowKeys` identify the selected rows and the rows of legacy entries. A key combines a row's content hash and id hash.
// It is negative if other rows have the same content, so that a deleted duplicate's key never matches a remaining one.
export class EntryCodec {
  #rowByKey = new Map();
  #rowByContent = new Map(); // NONE if several rows have the content
  #examples;
  #choiceByName;

  constructor(table) {
    this.table = table;
    this.#examples = new ExampleIndex(table);
    this.#choiceByName = new Map([[DROP, DROP], [NONE, NONE], ...table.classes.map((name, index) => [name, index])]);
    const contentHashes = new Uint32Array(table.hashPrefixes.buffer);
    contentHashes.forEach((hash, row) => this.#rowByContent.set(hash, this.#rowByContent.has(hash) ? NONE : row));
    this.rowKeys = Float64Array.from(contentHashes, (hash, row) => {
      const key = hash * ID_HASH_RANGE + hashId(table.ids[row]);
      this.#rowByKey.set(key, row);
      return this.#rowByContent.get(hash) === row ? key : -key;
    });
  }

  // Returns the row of `key`, or NONE. A positive key also matches by content alone, which follows a renamed file.
  findRow(key) {
    return this.#rowByKey.get(Math.abs(key)) ?? (key > 0 ? this.#rowByContent.get(Math.floor(key / ID_HASH_RANGE)) : NONE) ?? NONE;
  }

  #getChoiceName(choice) {
    return this.table.classes[choice] ?? choice;
  }

  // Returns an entry for each of `rows`, from a `Decisions` or from the `state` that `restoreState` returns.
  createEntries({ choices, times, savedRows }, rows) {
    return Array.from(rows, (row) => ({
      ...this.#examples.getReference(row),
      choice: this.#getChoiceName(choices[row]),
      time: times.get(row) ?? 0,
      isSaved: savedRows.has(row) || this.table.appliedChoices[row] !== NONE,
    }));
  }

  // Returns the `state` to assign to a `Decisions`: for each row, the later of the study's decision and its last entry.
  // An entry expires when the row's source label changes. `migratedEntries` replace the legacy entries, and must be stored.
  restoreState(entries) {
    const state = { choices: this.table.appliedChoices.slice(), times: getStudyTimes(this.table), savedRows: new Set() };
    const legacyChoices = this.#restoreLegacyChoices(entries.filter(Array.isArray), state.times);
    const lastEntries = new Map();
    for (const entry of entries.filter((entry) => !Array.isArray(entry))) {
      const row = this.#examples.findRow(entry);
      if (row === NONE) continue;
      legacyChoices.delete(row);
      if (entry.isSaved) state.savedRows.add(row);
      if (entry.time >= (lastEntries.get(row)?.time ?? 0)) lastEntries.set(row, entry);
    }
    for (const [row, { choice, time, sourceLabel }] of lastEntries) {
      const isValid = this.#choiceByName.has(choice) && sourceLabel === this.#examples.getSourceLabel(row);
      const isUnsavedUndo = choice === NONE && !state.savedRows.has(row); // it overrides no decision
      if (!isValid || isUnsavedUndo || time <= (state.times.get(row) ?? 0)) continue;
      state.choices[row] = this.#choiceByName.get(choice);
      state.times.set(row, time);
    }
    for (const [row, choice] of legacyChoices) {
      if (choice !== state.choices[row]) state.times.set(row, (state.times.get(row) ?? 0) + 1);
      state.choices[row] = choice;
    }
    return { state, migratedEntries: this.createEntries(state, legacyChoices.keys()) };
  }

  // A legacy entry has no time, but records the study's decision when it was created. A row's last entry applies, unless
  // the study has since received a decision that did not come from this browser.
  #restoreLegacyChoices(entries, studyTimes) {
    const { appliedChoices } = this.table;
    const [choices, supersededDecisions] = [new Map(), new Map()];
    for (const [key, choice, sourceLabel, earlierDecision, earlierRow, examplesHash, imageSize] of entries) {
      const isReencoded = examplesHash === this.table.examplesHash && (!imageSize || imageSize !== this.table.imageSize);
      const row = isReencoded && this.findRow(key) === NONE ? earlierRow : this.findRow(key);
      if (row === NONE) continue;
      const decision = this.#getChoiceName(appliedChoices[row]);
      const isLater = decision === NONE ? !studyTimes.has(row) : [decision, supersededDecisions.get(row)].includes(earlierDecision);
      const isValid = isLater && choice !== NONE && sourceLabel === this.#examples.getSourceLabel(row);
      choices.set(row, (isValid ? this.#choiceByName.get(choice) : null) ?? appliedChoices[row]);
      if (choice === decision) supersededDecisions.set(row, earlierDecision);
    }
    return choices;
  }
}
