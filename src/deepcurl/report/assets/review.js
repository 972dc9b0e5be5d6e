// The review queue: its card, the current page of tiles, and the progress indicators.

import { Card, createCheckbox } from "./card.js";
import { NONE } from "./decisions.js";
import { createElement, getElement, replaceContent } from "./dom.js";
import { describeChoice } from "./figures.js";
import { formatCount, formatInteger } from "./format.js";
import { createImageButton } from "./images.js";
import { pickClass } from "./picker.js";
import { findPendingIndex, isPending } from "./progress.js";
import { selectRows } from "./selection.js";
import { readFilters, writeFilters } from "./session.js";
import { decisions, issues } from "./state.js";
import { table } from "./table.js";
import { openViewer, viewerCard } from "./viewer.js";

const TILES_PER_PAGE = 24;
export const queueCard = new Card(getElement("queue-card"));
// The first `issueCount` rows of the filtered queue have an issue.
let filter = { issueType: "all", label: NONE, issueCount: 0 };

const getPageStart = () => queueCard.index - (queueCard.index % TILES_PER_PAGE);
const getPageRows = () => queueCard.rows.slice(getPageStart(), getPageStart() + TILES_PER_PAGE);
const getPendingIssueRows = () => queueCard.rows.slice(0, filter.issueCount).filter(isPending);

// `issueType` may be "all", and `label` may be NONE.
export function showQueue(issueType, label) {
  const { rows, issueCount } = issues.filterQueue(issueType, label);
  filter = { issueType, label, issueCount };
  writeFilters("queue", { issueType, className: table.classes[label] });
  for (const button of getElement("issue-types").children) button.ariaPressed = String(button.value === issueType);
  getElement("queue-class").firstElementChild.textContent = table.classes[label] ?? "All classes";
  queueCard.showRows(rows, findPendingIndex(rows, 0));
}

// Returns the CSS class and the status text of the tile of `row`.
function getTileStatus(row) {
  if (!isPending(row)) {
    const action = decisions.getAction(row);
    const text = action === "relabel" ? `now ${table.classes[decisions.choices[row]]}` : describeChoice(row);
    return [action ?? "keep", text || "resolved"];
  }
  const issueTypes = issues.getTypes(row);
  const issueType = issueTypes.find(({ key }) => key === filter.issueType) ?? issueTypes[0];
  if (issueType && issueType.key !== "label") return ["", issueType.singular];
  return issues.hasSuggestion(row) ? ["", `→ ${table.classes[table.suggestedLabels[row]]}`] : ["unflagged", "not flagged"];
}

function createTile(row, offset) {
  const index = getPageStart() + offset;
  const showRow = () => {
    queueCard.setIndex(index);
    queueCard.root.scrollIntoView({ block: "nearest" });
    queueCard.revealImage();
  };
  const [className, status] = getTileStatus(row);
  const labelName = table.classes[table.labels[row]];
  const caption = [createCheckbox(row), createElement("bdi", {}, labelName), createElement("small", {}, status)];
  return createElement(
    "li",
    { className, ariaCurrent: String(index === queueCard.index) },
    createImageButton(row, showRow),
    createElement("label", { title: `${labelName}: ${status}` }, ...caption),
  );
}

function describeRemainingErrors() {
  if (table.wrongLabels < 0.5) return ""; // also if it is null; the headline then has an upper bound or no estimate
  const count = decisions.estimateRemainingErrors();
  return count < 0.5 ? "Probably no wrong label is left" : `About ${formatCount(count, "wrong label")} probably left`;
}

function getNotice(pendingCount) {
  if (!queueCard.rows.length) return "No issue of this type is left to review.";
  if (findPendingIndex(queueCard.rows, queueCard.index) < 0) return "Everything here is decided. Save the decisions, and run again.";
  if (pendingCount) return "";
  const status = filter.issueCount ? "Every issue here is decided: save the decisions and run again, or continue." : "No issues were found here.";
  return `${status} The labels with the highest error probability follow.`;
}

function formatQueuePosition(index) {
  if (index < filter.issueCount) return `${formatInteger(index + 1)} of ${formatInteger(filter.issueCount)}`;
  return `Additional candidate ${formatInteger(index - filter.issueCount + 1)}`;
}

function renderQueue() {
  const { issueCount } = filter;
  const pendingCount = getPendingIssueRows().length;
  const decidedCount = issueCount - pendingCount;
  Object.assign(getElement("progress"), { max: issueCount || 1, value: decidedCount, hidden: !issueCount });
  getElement("decided-count").value = issueCount ? `${formatInteger(decidedCount)} of ${formatCount(issueCount, "issue")} decided` : "";
  getElement("remaining-errors").value = describeRemainingErrors();
  getElement("notice").value = getNotice(pendingCount);
  getElement("queue").hidden = !queueCard.rows.length;
  getElement("queue-previous").disabled = !getPageStart();
  getElement("queue-next").disabled = getPageStart() + TILES_PER_PAGE >= queueCard.rows.length;
  getElement("select-pending").textContent = `Select all ${formatInteger(pendingCount)} undecided`;
  getElement("select-pending").hidden = !pendingCount;
  replaceContent(getElement("tiles"), Array.from(getPageRows(), createTile));
}

function createFilterButton(issueType, name, rowCount) {
  const onclick = () => showQueue(issueType, filter.label);
  return createElement("button", { value: issueType, onclick }, name, createElement("small", {}, formatInteger(rowCount)));
}

const listedTypes = table.issueTypes.filter(({ key, rows }) => rows.length || key === "label");
getElement("issue-types").append(
  createFilterButton("all", "all issues", issues.issueCount),
  ...listedTypes.map(({ key, plural, rows }) => createFilterButton(key, plural, rows.length)),
);
getElement("queue-class").onclick = () => pickClass("Review the class", (label) => showQueue(filter.issueType, label), { includeAll: true });
getElement("queue-previous").onclick = () => queueCard.setIndex(getPageStart() - TILES_PER_PAGE);
getElement("queue-next").onclick = () => queueCard.setIndex(getPageStart() + TILES_PER_PAGE);
getElement("select-page").onclick = () => selectRows(getPageRows());
getElement("select-pending").onclick = () => selectRows(getPendingIssueRows());
queueCard.formatPosition = () => formatQueuePosition(queueCard.index);
queueCard.onmove = renderQueue;
queueCard.onview = openViewer;

// While the viewer shows the queue, the queue's card follows it.
const isViewingQueue = () => viewerCard.rows === queueCard.rows;
const formatListPosition = viewerCard.formatPosition;
viewerCard.formatPosition = () => (isViewingQueue() ? formatQueuePosition(viewerCard.index) : formatListPosition());
viewerCard.onmove = () => {
  if (isViewingQueue()) queueCard.setIndex(viewerCard.index);
};
decisions.addListener(({ choices }) => {
  if (choices.length > 1) queueCard.showPendingRow();
  renderQueue();
});
const storedFilter = readFilters("queue");
const isStoredTypeListed = listedTypes.some(({ key }) => key === storedFilter.issueType);
showQueue(isStoredTypeListed ? storedFilter.issueType : "all", table.classes.indexOf(storedFilter.className)); // NONE if absent
