// The entry point of the prediction page: the views, the pages of tiles, the keys and browser storage.

import { NONE } from "./decisions.js";
import { attachCloseHandlers, createElement, downloadCsv, getElement, replaceContent } from "./dom.js";
import { formatCount, formatInteger } from "./format.js";
import { setImageDirectory } from "./images.js";
import { LabelChoices } from "./label_choices.js";
import { labelByDigit, pickClass } from "./picker.js";
import { createTile, getConfidencePercent, hasIssue, updateTile } from "./prediction_tiles.js";
import { openStore } from "./store.js";
import { table } from "./table.js";

const PAGE_SIZE = 24;
const ACTION_BY_KEY = { a: "accept", k: "keep", r: "relabel", c: "clear" };
const STEP_BY_KEY = { arrowleft: -1, arrowright: 1 };
const [tileList, minConfidence, storageWarning] = ["predictions", "min-confidence", "storage-warning"].map(getElement);
const queue = [...table.queue];
const labels = new LabelChoices(table, (changedRows) => {
  store?.appendEntries(labels.createEntries(changedRows)).catch(showStorageWarning);
  getElement("save-notice").hidePopover();
  renderChoices();
});
// A view's rows are listed when it is opened, so that a tile stays in place after a choice.
const views = [
  { key: "all", title: "All", listRows: () => queue },
  { key: "undecided", title: "Undecided", listRows: () => queue.filter((row) => !labels.isDecided(row)) },
  ...table.issueTypes
    .filter(({ rows }) => rows.length)
    .map(({ key, plural, rows }) => ({ key, title: plural[0].toUpperCase() + plural.slice(1), listRows: () => [...rows] })),
];
let [view, predictedClass, rows, index, store] = [views.find(({ key }) => key === "label") ?? views[0], NONE, [], 0, null];

const getPageStart = () => index - (index % PAGE_SIZE);
const getPageRows = () => rows.slice(getPageStart(), getPageStart() + PAGE_SIZE);
const getCurrentTile = () => tileList.children[index % PAGE_SIZE];
const isAcceptable = (row) => !labels.isDecided(row) && table.labels[row] === NONE && !hasIssue(row);
const listConfidentRows = () => rows.filter((row) => isAcceptable(row) && getConfidencePercent(row) >= minConfidence.valueAsNumber);
const acceptRows = (acceptedRows) => labels.setChoices(acceptedRows.map((row) => [row, table.predictedLabels[row]]));

function showStorageWarning() {
  storageWarning.hidden = false;
}

function renderButton(id, count, text) {
  Object.assign(getElement(id), { disabled: !count, textContent: text });
}

function renderChoices() {
  const [pageRows, decidedCount] = [getPageRows(), queue.filter(labels.isDecided).length];
  pageRows.forEach((row, offset) => updateTile(tileList.children[offset], labels.choices[row], getPageStart() + offset === index));
  const createViewButton = (other) => {
    const properties = { name: other.key, ariaPressed: String(other === view), onclick: () => showView(other, predictedClass) };
    return createElement("button", properties, other.title, createElement("small", {}, formatInteger(other.listRows().length)));
  };
  replaceContent(getElement("issue-types"), views.map(createViewButton));
  const [pageCount, confidentCount] = [pageRows.filter(isAcceptable).length, listConfidentRows().length];
  renderButton("accept-page", pageCount, `Accept ${formatInteger(pageCount)} on this page`);
  renderButton("accept-confident", confidentCount, `Accept ${formatInteger(confidentCount)} with a confidence of at least`);
  getElement("decided-count").value = `${formatInteger(decidedCount)} of ${formatCount(queue.length, table.itemName)} decided`;
  getElement("undo").disabled = !labels.canUndo;
  getElement("save").disabled = !decidedCount;
}

function renderPage() {
  const start = getPageStart();
  tileList.replaceChildren(...getPageRows().map((row, offset) => createTile(row, (action) => applyAction(action, start + offset))));
  getElement("empty-view").hidden = rows.length > 0;
  getElement("page-number").value = rows.length ? `Page ${formatInteger(start / PAGE_SIZE + 1)} of ${formatInteger(Math.ceil(rows.length / PAGE_SIZE))}` : "";
  getElement("previous-page").disabled = !start;
  getElement("next-page").disabled = start + PAGE_SIZE >= rows.length;
  renderChoices();
}

function showView(newView, newClass) {
  [view, predictedClass] = [newView, newClass];
  rows = view.listRows().filter((row) => predictedClass === NONE || table.predictedLabels[row] === predictedClass);
  index = Math.max(0, rows.findIndex((row) => !labels.isDecided(row)));
  getElement("queue-class").firstChild.textContent = predictedClass === NONE ? "All classes" : `Predicted: ${table.classes[predictedClass]}`;
  renderPage();
}

function moveToIndex(newIndex) {
  const previousStart = getPageStart();
  index = Math.max(0, Math.min(newIndex, rows.length - 1));
  if (getPageStart() === previousStart) renderChoices();
  else renderPage();
  getCurrentTile()?.scrollIntoView({ block: "nearest" });
}

// `action` is a value of `ACTION_BY_KEY`, or a class index. A key advances to the next tile, and a click does not.
function applyAction(action, rowIndex, step = 0) {
  const row = rows[rowIndex];
  if (action === "relabel") return pickClass(`Label ${table.ids[row]}`, (label) => applyAction(label, rowIndex, step));
  const label = { accept: table.predictedLabels[row], keep: table.labels[row], clear: NONE }[action] ?? action;
  if (action === "keep" && label === NONE) return;
  labels.setChoices([[row, label]]);
  moveToIndex(action === "clear" ? rowIndex : rowIndex + step);
}

function undoChange() {
  const restoredRows = new Set(labels.undoChange());
  const restoredIndex = rows.findIndex((row) => restoredRows.has(row));
  if (restoredIndex >= 0) moveToIndex(restoredIndex);
}

function isCurrentTileInView() {
  const { top, bottom } = getCurrentTile().querySelector(".image-box").getBoundingClientRect();
  return bottom > 0 && top < getElement("action-bar").getBoundingClientRect().top;
}

// A key that chooses a label ignores auto-repeat, and first scrolls to a tile that is out of view.
function handleKey(event) {
  const isShortcut = !(event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented || event.target.matches("input"));
  if (!isShortcut || !rows.length || document.querySelector("dialog[open]")) return;
  const key = event.key.toLowerCase();
  const action = ACTION_BY_KEY[key] ?? labelByDigit.get(key);
  if (key in STEP_BY_KEY) moveToIndex(index + STEP_BY_KEY[key]);
  else if (event.repeat) return;
  else if (key === "u") undoChange();
  else if (action === undefined) return;
  else if (isCurrentTileInView()) applyAction(action, index, 1);
  else moveToIndex(index);
  event.preventDefault();
}

try {
  store = await openStore(table.studyKey);
  labels.restoreEntries(await store.readEntries());
} catch {
  showStorageWarning();
}
// Another tab may have added entries. After a failed write only this page has the choices, so they must not be replaced.
document.onvisibilitychange = async () => {
  if (document.hidden || !storageWarning.hidden) return;
  labels.restoreEntries(await store.readEntries());
  renderChoices();
};
document.onkeydown = handleKey;
attachCloseHandlers();
minConfidence.oninput = renderChoices;
getElement("queue-class").onclick = () => pickClass("Show one predicted class", (label) => showView(view, label), { includeAll: true });
getElement("previous-page").onclick = () => moveToIndex(getPageStart() - PAGE_SIZE);
getElement("next-page").onclick = () => moveToIndex(getPageStart() + PAGE_SIZE);
getElement("accept-page").onclick = () => acceptRows(getPageRows().filter(isAcceptable));
getElement("accept-confident").onclick = () => acceptRows(listConfidentRows());
getElement("undo").onclick = undoChange;
getElement("save").onclick = () => {
  downloadCsv("labels.csv", labels.formatLabelFile());
  getElement("save-notice").showPopover();
};
getElement("image-directory").onchange = ({ target }) => {
  setImageDirectory(target.value);
  renderPage();
};
showView(view, predictedClass);
document.body.classList.add("ready");
