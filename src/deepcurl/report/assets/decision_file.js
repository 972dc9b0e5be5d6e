// Writes and reads decisions.csv, in the format of docs/decisions.md.

import { escapeFormula, formatCell, formatCsv, parseRecords } from "./csv.js";
import { DROP, NONE } from "./decisions.js";
import { ExampleIndex, formatHex, parseFingerprint } from "./fingerprints.js";
import { findRowOfPath } from "./rows.js";

const COLUMN_ALIASES = {
  id: ["id"],
  action: ["action", "decision"],
  label: ["label", "newlabel"],
  source_label: ["sourcelabel"],
  decided_at: ["decidedat"],
  fingerprint: ["fingerprint"],
};
const CRC32_POLYNOMIAL = 0xedb88320;
const ISO_TIME_PATTERN = /^\d{4}-\d\d-\d\d/;

// The CRC-32 that ends a fingerprint cell. It shows whether the action or label was edited after saving.
function computeChecksum(action, label) {
  let crc = -1;
  for (const byte of new TextEncoder().encode(`${action}:${label}`)) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? CRC32_POLYNOMIAL : 0);
  }
  return formatHex(~crc, 8);
}

// Returns every decision, including those that the study has, and an `undo` line for each saved one since undone.
export function writeDecisions(decisions) {
  const { table, choices, times } = decisions;
  const examples = new ExampleIndex(table);
  const getCells = (row) => {
    const { id, sourceLabel, fingerprint } = examples.getReference(row);
    const action = decisions.getAction(row) ?? "undo";
    const label = action === "relabel" ? table.classes[choices[row]] : "";
    const time = times.has(row) ? new Date(times.get(row)).toISOString() : "";
    const labelCells = [label, sourceLabel].map((name) => name && formatCell(name, table.numericClasses));
    return [formatCell(id, table.numericIds), action, ...labelCells, time, `${fingerprint}-${computeChecksum(action, label)}`];
  };
  return formatCsv([Object.keys(COLUMN_ALIASES), ...decisions.getRowsToSave().map(getCells)]);
}

// Removes what spreadsheets and operating systems change: Unicode form, white space, case, slashes and number format.
const normalizeCell = (text) =>
  text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ").trim().replaceAll("\\", "/").replace(/^(-?)0*(\d+)(?:[.,]0{1,2})?$/, "$1$2");

// Returns a function from a cell to its index in `names`. An exact name takes precedence over another name's escaped
// form, and a normalized spelling must match only one name.
function createNameLookup(names, isNumeric) {
  const indexes = new Map([...names.map((name, index) => [escapeFormula(name), index]), ...names.map((name, index) => [name, index])]);
  let normalizedIndexes;
  return (text) => {
    if (indexes.has(text)) return indexes.get(text);
    normalizedIndexes ??= Map.groupBy(names.keys(), (index) => normalizeCell(names[index]));
    const matches = normalizedIndexes.get(isNumeric && /e/i.test(text) ? String(Number(text)) : normalizeCell(text));
    return matches?.length === 1 ? matches[0] : undefined;
  };
}

function throwLineError(line, problem) {
  throw new Error(`row ${line.rowNumber}: ${problem}`);
}

class DecisionFileReader {
  constructor(table, savedAt) {
    Object.assign(this, { table, savedAt, examples: new ExampleIndex(table) });
    this.findId = findRowOfPath.bind(null, createNameLookup(table.ids, table.numericIds));
    this.findClass = createNameLookup(table.classes, table.numericClasses);
  }

  // Returns `{ row, choice, time }`, or null if the line's example was removed or its source label has changed.
  readLine(line) {
    const { table } = this;
    const action = normalizeCell(line.action);
    if (!["keep", "relabel", "drop", "undo"].includes(action)) throwLineError(line, `the action “${line.action}” is not keep, relabel or drop`);
    const timeCell = line.decided_at.trim();
    let time = !timeCell ? this.savedAt : ISO_TIME_PATTERN.test(timeCell) ? Date.parse(timeCell) : NaN;
    if (Number.isNaN(time)) throwLineError(line, `decided_at “${timeCell}” is not an ISO 8601 time`);
    const fingerprintCell = line.fingerprint.trim().toLowerCase();
    const [fingerprint, checksum] = [fingerprintCell.slice(0, -9), fingerprintCell.slice(-8)];
    if (fingerprintCell && !parseFingerprint(fingerprint)) throwLineError(line, `the fingerprint “${fingerprintCell}” is malformed`);

    const isOtherVersion = fingerprint && parseFingerprint(fingerprint).dataset !== table.datasetKey;
    const row = isOtherVersion ? this.#findByFingerprint(line, fingerprint, action) : this.#findById(line, fingerprint, time);
    if (row === NONE) return null;
    const choice = this.#readChoice(line, action, row);
    const hasSameChoice = checksum === computeChecksum(action, action === "relabel" ? table.classes[choice] : "");
    const hasSameExample = isOtherVersion || fingerprint === this.examples.getReference(row).fingerprint;
    if (fingerprint && !(hasSameChoice && hasSameExample)) time = Math.max(this.savedAt, time + 1);
    return { row, choice, time };
  }

  #findByFingerprint(line, fingerprint, action) {
    const { ids, classes } = this.table;
    const sourceLabel = classes[this.findClass(line.source_label)];
    const row = this.examples.findRow({ id: ids[this.findId(line.id)] ?? line.id, sourceLabel, fingerprint });
    return row !== NONE && (action === "undo" || sourceLabel === this.examples.getSourceLabel(row)) ? row : NONE;
  }

  #findById(line, fingerprint, time) {
    if (!fingerprint && time < this.table.renumberedAt) {
      throwLineError(line, "it has no fingerprint, and the dataset's row numbers have changed since the file was saved");
    }
    return this.findId(line.id) ?? throwLineError(line, `this study has no id “${line.id}”`);
  }

  #readChoice(line, action, row) {
    if (action === "drop" || action === "undo") return action === "drop" ? DROP : NONE;
    const label = line.label.trim() ? (this.findClass(line.label) ?? throwLineError(line, `there is no class “${line.label}”`)) : null;
    if (action === "relabel") return label ?? throwLineError(line, "relabel needs a class in the column label");
    const sourceLabel = this.table.sourceLabels[row];
    if ((label ?? sourceLabel) !== sourceLabel) throwLineError(line, `keep means the label “${this.table.classes[sourceLabel]}”, not “${line.label}”`);
    return sourceLabel;
  }
}

// Returns the file's latest `{ choice, time }` by row, and how many lines no longer apply to any example. `savedAt` is
// the file's modification time. An error names the row as a spreadsheet numbers it.
export function readDecisions(table, text, savedAt) {
  const lines = parseRecords(text, COLUMN_ALIASES, ["id", "action"]);
  if (!lines) throw new Error("it needs a header row with the columns id, action and label");
  const reader = new DecisionFileReader(table, savedAt);
  const byRow = new Map();
  let unmatchedCount = 0;
  for (const line of lines.filter(({ action, label }) => action.trim() || label.trim())) {
    const decision = reader.readLine(line);
    if (!decision) {
      unmatchedCount++;
      continue;
    }
    const { row, choice, time } = decision;
    const previous = byRow.get(row);
    if (previous?.time === time && previous.choice !== choice) throwLineError(line, `“${line.id}” has another decision in an earlier row`);
    if (!previous || time > previous.time) byRow.set(row, { choice, time });
  }
  return { byRow, unmatchedCount };
}
