// The controls that save and load decisions.csv.

import { confirmEmptiedGroups } from "./confirmation.js";
import { decodeText } from "./csv.js";
import { readDecisions, writeDecisions } from "./decision_file.js";
import { downloadCsv, getElement } from "./dom.js";
import { formatCount, formatInteger } from "./format.js";
import { decisions } from "./state.js";
import { table } from "./table.js";

const saveButtons = document.querySelectorAll("[data-save]");
const [fileInput, loadStatus, saveNotice] = ["decision-file", "load-status", "save-notice"].map(getElement);
const getRows = (choices) => new Set(choices.map(([row]) => row));

// `skippedRows` are those whose drop the user declined.
function applyFile(fileName, { byRow, unmatchedCount }, skippedRows) {
  const acceptedByRow = new Map([...byRow].filter(([row]) => !skippedRows.has(row)));
  const supersededCount = decisions.mergeChoices(`${fileName} loaded`, acceptedByRow);
  loadStatus.value = [
    `Loaded ${formatCount(acceptedByRow.size - supersededCount, "decision")} from ${fileName}.`,
    supersededCount && `Ignored ${formatInteger(supersededCount)}: the example has a later decision.`,
    unmatchedCount && `Ignored ${formatInteger(unmatchedCount)}: the example was removed, or its source label has changed.`,
    skippedRows.size && `Ignored ${formatInteger(skippedRows.size)}: the example is the last of its duplicate group.`,
  ].filter(Boolean).join(" ");
}

async function loadFile(file) {
  try {
    const content = readDecisions(table, decodeText(new Uint8Array(await file.arrayBuffer())), file.lastModified);
    const choices = decisions.getLaterChoices(content.byRow);
    loadStatus.value = `Nothing was loaded from ${file.name}.`; // remains if the user cancels
    confirmEmptiedGroups(choices, (acceptedChoices) => applyFile(file.name, content, getRows(choices).difference(getRows(acceptedChoices))));
  } catch (error) {
    loadStatus.value = `Nothing was loaded from ${file.name}: ${error.message}.`;
  }
}

function saveFile() {
  downloadCsv("decisions.csv", writeDecisions(decisions));
  decisions.markSaved();
  saveNotice.showPopover();
}

function renderCounts() {
  const [decidedCount, undoneCount] = [decisions.countRows(decisions.isDecided), decisions.countRows(decisions.isUndone)];
  const newCount = decisions.countRows((row) => decisions.isDecided(row) && decisions.isNew(row));
  for (const button of saveButtons) button.disabled = !decidedCount && !undoneCount;
  getElement("decision-counts").value = [
    decidedCount && `${formatCount(decidedCount, "decision")}, ${newCount ? formatInteger(newCount) : "none"} new since the last run.`,
    undoneCount && `${formatCount(undoneCount, "saved decision")} undone.`,
  ].filter(Boolean).join(" ");
}

for (const button of saveButtons) button.onclick = saveFile;
getElement("load").onclick = () => fileInput.click();
fileInput.onchange = async () => {
  if (fileInput.files.length) await loadFile(fileInput.files[0]);
  fileInput.value = "";
};
decisions.addListener(({ choices }) => {
  renderCounts();
  if (choices.length) saveNotice.hidePopover();
});
renderCounts();
