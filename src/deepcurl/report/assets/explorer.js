// The sortable, filterable table of all examples.

import { createCheckbox } from "./card.js";
import { createElement, getElement, preserveFocus, replaceContent } from "./dom.js";
import { describeChoice } from "./figures.js";
import { formatCount, formatInteger, formatPercent } from "./format.js";
import { createImageButton } from "./images.js";
import { searchRows, sortRows } from "./rows.js";
import { selectRows } from "./selection.js";
import { readFilters, writeFilters } from "./session.js";
import { decisions, issues } from "./state.js";
import { table } from "./table.js";
import { openViewer } from "./viewer.js";

const ROWS_PER_PAGE = 50;
const STATUS_PREDICATES = {
  issues: issues.hasIssue,
  ...Object.fromEntries(table.issueTypes.map(({ key }) => [key, (row) => issues.rowsByType[key].has(row)])),
  decided: decisions.isDecided,
  selected: (row) => decisions.selectedRows.has(row),
};
const [labelFilter, predictionFilter, statusFilter] = ["label-filter", "prediction-filter", "status-filter"].map(getElement);
const [sortSelect, directionSelect, searchInput, tableBody] = ["sort", "direction", "search", "table-body"].map(getElement);
// The first option of each `select` accepts every row. `createPredicate` takes the selected value.
const FILTERS = [
  { title: "Label", select: labelFilter, createPredicate: (value) => (row) => table.labels[row] === Number(value) },
  { title: "Prediction", select: predictionFilter, createPredicate: (value) => (row) => table.predictedLabels[row] === Number(value) },
  { title: "Show", select: statusFilter, createPredicate: (value) => STATUS_PREDICATES[value] },
];
const [difficulty, ...otherScores] = table.scores;
const defaultScores = table.wrongLabels === null ? [difficulty] : [difficulty, table.errorProbability];
const scores = [...defaultScores, ...otherScores];
let sortedRows = [];
let matchingRows = [];
let pageStart = 0; // index into `matchingRows`

const getSortScore = () => scores[sortSelect.value];
const getScoreTitle = (score) => (score === table.errorProbability ? "label error probability" : score.title);
const getVisibleScores = () => (getElement("show-all-scores").checked ? scores : [...new Set([...defaultScores, getSortScore()])]);

function applySort() {
  const extremes = getSortScore().high === "neither" ? ["highest", "lowest"] : ["hardest", "easiest"];
  for (const [index, extreme] of extremes.entries()) directionSelect.options[index].text = `${extreme} first`;
  sortedRows = sortRows([getSortScore(), difficulty], directionSelect.value === "hard");
  applyFilters();
}

function updateMatchingRows() {
  const activeFilters = FILTERS.filter(({ select }) => select.selectedIndex > 0).map((filter) => ({ ...filter, isMatch: filter.createPredicate(filter.select.value) }));
  const foundRows = searchRows(table.ids, sortedRows, searchInput.value);
  matchingRows = foundRows.filter((row) => activeFilters.every(({ isMatch }) => isMatch(row)));
  if (pageStart >= matchingRows.length) pageStart = 0;
  renderFilterNotice(foundRows.length, activeFilters.filter(({ isMatch }) => !foundRows.every(isMatch)));
}

// `foundCount` rows match the search, and each of `excludingFilters` hides at least one of them.
function describeHiddenRows(foundCount, excludingFilters) {
  const [query, hiddenCount] = [searchInput.value.trim(), foundCount - matchingRows.length];
  if (!foundCount) return `No ID contains “${query}”.`;
  const names = excludingFilters.map(({ title, select }) => `“${title}: ${select.selectedOptions[0].text}”`);
  const filters = `${names.length > 1 ? "filters" : "filter"} ${new Intl.ListFormat("en").format(names)}`;
  if (!query) return matchingRows.length ? "" : `No ${table.itemName} matches the ${filters}.`;
  if (!hiddenCount) return "";
  const rows = formatCount(hiddenCount, matchingRows.length ? `more ${table.itemName}` : table.itemName);
  return `${rows} ${hiddenCount > 1 ? "match" : "matches"} “${query}”, but ${hiddenCount > 1 ? "are" : "is"} hidden by the ${filters}.`;
}

function renderFilterNotice(foundCount, excludingFilters) {
  const message = describeHiddenRows(foundCount, excludingFilters);
  const onclick = () => {
    for (const { select } of excludingFilters) select.selectedIndex = 0;
    applyFilters();
    searchInput.focus(); // the button is now hidden
  };
  const textContent = excludingFilters.length > 1 ? "Clear these filters" : "Clear this filter";
  Object.assign(getElement("clear-filters"), { textContent, onclick, hidden: !excludingFilters.length });
  getElement("filter-notice").hidden = !message;
  getElement("filter-message").value = message;
}

function storeFilters() {
  writeFilters("explorer", {
    label: table.classes[labelFilter.value],
    prediction: table.classes[predictionFilter.value],
    status: statusFilter.value,
    score: getSortScore().title,
    direction: directionSelect.value,
    search: searchInput.value,
    showAllScores: getElement("show-all-scores").checked,
  });
}

function restoreFilters() {
  const { label, prediction, status, score, direction, search = "", showAllScores = false } = readFilters("explorer");
  const selectValue = (select, value) => {
    select.value = value;
    if (select.selectedIndex < 0) select.selectedIndex = 0;
  };
  selectValue(labelFilter, table.classes.indexOf(label));
  selectValue(predictionFilter, table.classes.indexOf(prediction));
  selectValue(statusFilter, status);
  selectValue(sortSelect, scores.findIndex(({ title }) => title === score));
  selectValue(directionSelect, direction);
  searchInput.value = search;
  getElement("show-all-scores").checked = showAllScores;
}

function applyFilters() {
  storeFilters();
  updateMatchingRows();
  showPage(0);
}

function showPage(startIndex) {
  pageStart = startIndex;
  renderTable();
  getElement("table-viewport").scrollTop = 0;
}

// Shows the rows with `label` and `prediction`, either of which may be NONE, and resets the other filters.
export function filterByClass(label, prediction) {
  labelFilter.value = label;
  predictionFilter.value = prediction;
  statusFilter.value = "all";
  searchInput.value = "";
  applyFilters();
}

function createScoreHeader(score) {
  const onclick = () => {
    const shouldReverse = score === getSortScore() && directionSelect.value === "hard";
    directionSelect.value = shouldReverse ? "easy" : "hard";
    sortSelect.value = scores.indexOf(score);
    applySort();
  };
  const title = `${score.meaning} ${score.high === "neither" ? "It is not monotonic in difficulty." : `High is ${score.high}.`}`;
  const className = score === getSortScore() ? "numeric sorted" : "numeric";
  return createElement("th", { className }, createElement("button", { title, onclick }, getScoreTitle(score)));
}

function formatScore(score, row) {
  const value = score.getValue(row);
  if (value === null) return "–";
  if (score === table.errorProbability) return formatPercent(100 * value);
  return Number.isInteger(value) && score !== difficulty ? String(value) : value.toPrecision(3);
}

// `index` is an index into `matchingRows`.
function createTableRow(index) {
  const row = matchingRows[index];
  const createCell = (className, ...content) => createElement("td", { className }, ...content);
  const imageButton = createImageButton(row, (event) => openViewer(matchingRows, index, event.currentTarget));
  const issueNames = issues.getTypes(row).map(({ singular }) => singular);
  return createElement(
    "tr",
    {},
    createCell("preview", createElement("div", {}, createElement("label", {}, createCheckbox(row)), imageButton)),
    createCell("id", table.ids[row]),
    createCell("label", table.classes[table.labels[row]]),
    createCell("suggested", issues.hasSuggestion(row) ? table.classes[table.suggestedLabels[row]] : ""),
    createCell("status", decisions.isDecided(row) ? createElement("b", {}, describeChoice(row)) : issueNames.join(", ")),
    ...getVisibleScores().map((score) => createElement("td", { className: "numeric", title: getScoreTitle(score) }, formatScore(score, row))),
  );
}

function renderTable() {
  const pageEnd = Math.min(pageStart + ROWS_PER_PAGE, matchingRows.length);
  const fixedHeaders = ["", "ID", "Label", "Suggested", "Issue or decision"].map((name) => createElement("th", {}, name));
  replaceContent(getElement("table-header"), [...fixedHeaders, ...getVisibleScores().map(createScoreHeader)]);
  replaceContent(tableBody, Array.from({ length: pageEnd - pageStart }, (_, offset) => createTableRow(pageStart + offset)));
  const range = `${formatInteger(pageStart + 1)}–${formatInteger(pageEnd)} of ${formatInteger(matchingRows.length)}`;
  getElement("page-range").value = pageEnd ? range : "No matches";
  getElement("previous-page").disabled = !pageStart;
  getElement("next-page").disabled = pageEnd >= matchingRows.length;
  getElement("select-all").disabled = !pageEnd;
}

function renderChange({ choices, selections }) {
  const changedRows = new Set([...choices, ...selections].map(([row]) => row));
  // The change is empty when another tab's choices have been restored.
  if (!changedRows.size || ["decided", "selected"].includes(statusFilter.value)) {
    updateMatchingRows();
    return renderTable();
  }
  preserveFocus(tableBody, () => {
    for (const [offset, tableRow] of [...tableBody.children].entries()) {
      if (changedRows.has(matchingRows[pageStart + offset])) tableRow.replaceWith(createTableRow(pageStart + offset));
    }
  });
}

for (const select of [labelFilter, predictionFilter]) select.append(...table.classOrder.map((label) => new Option(table.classes[label], label)));
statusFilter.options[1].after(...table.issueTypes.filter(({ rows }) => rows.length).map(({ key, plural }) => new Option(plural, key)));
sortSelect.append(...scores.map((score, index) => new Option(getScoreTitle(score), index)));
sortSelect.onchange = directionSelect.onchange = applySort;
labelFilter.onchange = predictionFilter.onchange = statusFilter.onchange = searchInput.oninput = applyFilters;
getElement("show-all-scores").onchange = () => {
  storeFilters();
  renderTable();
};
// The browser scrolls only a focused control into view, which leaves the rest of its row under the sticky header.
// A re-render also moves the focus, but without a `relatedTarget`, and must not scroll.
tableBody.addEventListener("focusin", ({ target, relatedTarget }) => {
  if (relatedTarget && target.matches(":focus-visible")) target.closest("tr").scrollIntoView({ block: "nearest" });
});
getElement("previous-page").onclick = () => showPage(pageStart - ROWS_PER_PAGE);
getElement("next-page").onclick = () => showPage(pageStart + ROWS_PER_PAGE);
getElement("select-all").onclick = () => selectRows(matchingRows);
decisions.addListener(renderChange);
restoreFilters();
applySort();
