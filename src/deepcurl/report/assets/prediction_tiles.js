// The tile of one new example: its image, prediction, issues and buttons.

import { NONE } from "./decisions.js";
import { createElement, getElement } from "./dom.js";
import { formatPercent } from "./format.js";
import { createImage } from "./images.js";
import { table } from "./table.js";

const CONFIDENCE_SCALE = 1000; // must match prediction_page.py
const hasImages = table.itemName === "image";
const issueRows = Object.fromEntries(table.issueTypes.map(({ key, rows }) => [key, new Set(rows)]));

export const getConfidencePercent = (row) => (100 * table.confidence[row]) / CONFIDENCE_SCALE;
export const hasIssue = (row) => Object.values(issueRows).some((rows) => rows.has(row));
const createClassName = (label) => createElement("bdi", {}, table.classes[label]);

function createImageBox(imageIndex, title) {
  const onclick = () => {
    if (!hasImages) return;
    getElement("enlarged").querySelector(".image-box").replaceChildren(createImage(imageIndex, { isLarge: true }));
    getElement("enlarged").showModal();
  };
  const properties = { className: "image-box", title, ariaLabel: `View ${title}`, onclick };
  return createElement("button", properties, createImage(imageIndex, { isLarge: true }));
}

function createIssueLines(row) {
  const [duplicateId, duplicateImage] = [table.duplicateIds[row], table.duplicateImages[row]];
  const lines = [
    issueRows.label?.has(row) && ["The label is probably wrong"],
    issueRows.outlier.has(row) && ["Outlier"],
    table.qualityIssues[row] && [`Low quality: ${table.qualityIssues[row].replace("_", "-")}`],
    duplicateId && [hasImages ? createImageBox(duplicateImage, duplicateId) : "", `Duplicate of ${duplicateId}`],
  ];
  return lines.filter(Boolean).map((children) => createElement("div", { className: "issue" }, ...children));
}

// `onAction` receives "accept", "keep" or "relabel".
export function createTile(row, onAction) {
  const [id, label] = [table.ids[row], table.labels[row]];
  const createButton = (action, text) => createElement("button", { name: action, onclick: () => onAction(action) }, text);
  const confidence = createElement("small", { title: "Confidence" }, formatPercent(getConfidencePercent(row)));
  return createElement(
    "li",
    {},
    createImageBox(row, id),
    hasImages ? createElement("code", { className: "file-name", title: id }, id) : "",
    createElement("div", { className: "prediction" }, createElement("b", {}, createClassName(table.predictedLabels[row])), confidence),
    label === NONE ? "" : createElement("small", { className: "given" }, "Given label: ", createClassName(label)),
    ...createIssueLines(row),
    createElement("div", { className: "choice" }),
    createElement(
      "div",
      { className: "controls" },
      createButton("accept", "Accept"),
      label === NONE || label === table.predictedLabels[row] ? "" : createButton("keep", "Keep"),
      createButton("relabel", "Other…"),
    ),
  );
}

// `choice` is a class index, or NONE.
export function updateTile(tile, choice, isCurrent) {
  tile.ariaCurrent = String(isCurrent);
  tile.classList.toggle("decided", choice !== NONE);
  tile.querySelector(".choice").replaceChildren(...(choice === NONE ? [] : ["✓ ", createClassName(choice)]));
}
