// The action bar at the bottom of the window: the last change, and bulk actions on the selection.

import { confirmEmptiedGroups, confirmHiddenRows, confirmOverwrites } from "./confirmation.js";
import { formatCell, formatCsv } from "./csv.js";
import { DROP, NONE } from "./decisions.js";
import { downloadCsv, getElement } from "./dom.js";
import { formatCount, formatInteger } from "./format.js";
import { pickClass } from "./picker.js";
import { sortRows } from "./rows.js";
import { decisions, issues } from "./state.js";
import { table } from "./table.js";

const actionBar = getElement("action-bar");
const getSelectedRows = () => [...decisions.selectedRows];

function setRowsSelected(rows, isSelected) {
  const selections = Array.from(rows, (row) => [row, isSelected]);
  decisions.commitChange(`${formatCount(selections.length, table.itemName)} ${isSelected ? "selected" : "deselected"}`, { selections });
}

export const selectRows = (rows) => setRowsSelected(rows, true);

// Sets each row's choice to `getChoice(row)` and deselects it. Rows that the user excludes in a confirmation stay selected.
function decideRows(rows, description, getChoice) {
  function commitChoices(choices) {
    const selections = choices.map(([row]) => [row, false]);
    decisions.commitChange(`${formatCount(choices.length, table.itemName)} ${description}`, { choices, selections });
  }
  confirmOverwrites(rows.map((row) => [row, getChoice(row)]), (choices) => confirmEmptiedGroups(choices, commitChoices));
}

// Downloads the scores of the selected rows as CSV, hardest first.
function exportScores() {
  const [difficulty] = table.scores;
  const formatId = (row) => (row === NONE ? "" : formatCell(table.ids[row], table.numericIds));
  const formatClass = (label) => (label === NONE ? "" : formatCell(table.classes[label], table.numericClasses));
  const formatValue = (value) => (value === null ? "" : Number(value.toPrecision(7)));
  const columns = [
    ["id", formatId],
    ["label", (row) => formatClass(table.labels[row])],
    ["label_issue", (row) => (difficulty.codes[row] ? issues.isFlagged(row) : "")],
    ["suggested_label", (row) => formatClass(issues.isFlagged(row) ? table.suggestedLabels[row] : NONE)],
    ["copy_of", (row) => formatId(table.representatives[row] === row ? NONE : table.representatives[row])],
    ...[table.errorProbability, ...table.scores].map((score) => [score.title, (row) => formatValue(score.getValue(row))]),
  ];
  const rows = sortRows([difficulty, table.errorProbability], true).filter((row) => decisions.selectedRows.has(row));
  const header = columns.map(([name]) => formatCell(name));
  downloadCsv("deepcurl-selection.csv", formatCsv([header, ...rows.map((row) => columns.map(([, getCell]) => getCell(row)))]));
}

// "suggested" leaves the rows without a suggestion selected.
const SELECTION_ACTIONS = {
  keep: () => decideRows(getSelectedRows(), "kept", (row) => table.labels[row]),
  suggested: () => decideRows(getSelectedRows().filter(issues.hasSuggestion), "relabeled as suggested", (row) => table.suggestedLabels[row]),
  relabel: () => pickClass("Relabel the selection as", (label) => decideRows(getSelectedRows(), `labeled ${table.classes[label]}`, () => label)),
  drop: () => decideRows(getSelectedRows(), "dropped", () => DROP),
  clear: () => setRowsSelected(getSelectedRows(), false),
  export: exportScores,
};

// Runs the action `name` for a keyboard shortcut, which can be pressed while the selected rows are out of view.
export function confirmSelectionAction(name) {
  const rows = name === "suggested" ? getSelectedRows().filter(issues.hasSuggestion) : getSelectedRows();
  confirmHiddenRows({ keep: "Keep", drop: "Drop" }[name] ?? "Relabel", rows, document, SELECTION_ACTIONS[name]);
}

function renderActionBar({ description } = {}) {
  const selectedCount = decisions.selectedRows.size;
  if (description) getElement("last-change").value = description;
  getElement("selection").hidden = !selectedCount;
  getElement("selected-count").value = `${formatInteger(selectedCount)} selected`;
  getElement("selection-suggested").disabled = !decisions.selectedRows.values().some(issues.hasSuggestion);
  getElement("undo").disabled = !decisions.canUndo;
  actionBar.hidden = !getElement("last-change").value && !selectedCount;
}

for (const [name, action] of Object.entries(SELECTION_ACTIONS)) getElement(`selection-${name}`).onclick = action;
// The scroll padding uses this height, so that the bar never covers a focused element.
new ResizeObserver(() => document.documentElement.style.setProperty("--action-bar-height", `${actionBar.offsetHeight}px`)).observe(actionBar);
decisions.addListener(renderActionBar);
renderActionBar();
