// The figures of a card: its row, the test image that it leaks into, and the members of its duplicate group.

import { DROP, NONE } from "./decisions.js";
import { createElement } from "./dom.js";
import { formatInteger } from "./format.js";
import { createImage } from "./images.js";
import { duplicates } from "./progress.js";
import { decisions, issues } from "./state.js";
import { table } from "./table.js";

export const MAX_GROUP_FIGURES = 8; // must match images.py

export const formatRowName = (row) => (table.numericIds ? `row ${table.ids[row]}` : table.ids[row]);

export function describeChoice(row, choice = decisions.choices[row]) {
  if (choice === NONE) return "";
  if (choice === DROP) return "dropped";
  return `${choice === table.sourceLabels[row] ? "kept as" : "relabeled as"} ${table.classes[choice]}`;
}

function formatFileSize(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 999_500 ? `${Number((bytes / 1e3).toPrecision(3))} kB` : `${Number((bytes / 1e6).toPrecision(3))} MB`;
}

// The element is empty if the source is unreadable. An image from an array has no file size.
function createSizes(row) {
  const { widths, heights, fileSizes } = table.duplicates;
  const sizes = [widths[row] && `${widths[row]} × ${heights[row]} px`, fileSizes[row] && formatFileSize(fileSizes[row])];
  return createElement("small", { className: "sizes" }, ...sizes.filter(Boolean).map((size) => createElement("span", {}, `${size} `)));
}

const createLabelName = (row) => createElement("bdi", {}, table.classes[table.labels[row]]);

function createFigure(imageIndex, id, onclick, ...caption) {
  const image = createImage(imageIndex, { isLarge: true });
  const imageBox = createElement("button", { className: "image-box", value: imageIndex, ariaLabel: `View ${id}`, onclick }, image);
  return createElement("figure", {}, imageBox, createElement("figcaption", {}, ...caption, createElement("code", {}, id)));
}

function createMemberFigure(card, member, onclick) {
  const isCurrent = member === card.row;
  const role = isCurrent ? "This one: " : issues.isExactDuplicate(card.row, member) ? "Identical: " : "Near-duplicate: ";
  const caption = createElement(isCurrent ? "b" : "span", {}, createElement("span", { className: "role" }, role), createLabelName(member));
  const figure = createFigure(member, formatRowName(member), onclick, caption);
  const badgeText = decisions.isDecided(member) ? describeChoice(member) : duplicates.isBest(member) ? "best" : "";
  const keepButton = createElement("button", { className: "decision-control", onclick: (event) => card.keepOnlyMember(member, event) }, "Keep this one");
  keepButton.title = `Keep ${formatRowName(member)} and drop the other ${formatInteger(duplicates.getMembers(member).length - 1)} of its group`;
  figure.className = decisions.getAction(member) ?? "";
  figure.firstChild.append(createElement("span", { className: "badge", hidden: !badgeText }, badgeText));
  figure.lastChild.append(createSizes(member));
  figure.append(createElement("div", { className: "controls" }, keepButton));
  return figure;
}

function createLeakFigure(leakIndex, onclick) {
  const caption = createElement("span", {}, `In “${table.leakSetNames[leakIndex]}”`);
  return createFigure(table.ids.length + leakIndex, table.leakIds[leakIndex], onclick, caption);
}

// `members` are the rows of the group to show, `card.row` first. The figure of a leak is second.
export function createFigures(card, members) {
  const { row } = card;
  const viewRow = (event) => card.onview(card.rows, card.index, event.currentTarget);
  const createViewHandler = (index) => (index ? (event) => card.onview(members, index, event.currentTarget) : viewRow);
  const [leakIndex] = issues.leaksByRow.get(row) ?? [];
  const leakFigures = leakIndex === undefined ? [] : [createLeakFigure(leakIndex, viewRow)];
  if (members.length > 1) {
    return members.map((member, index) => createMemberFigure(card, member, createViewHandler(index))).toSpliced(1, 0, ...leakFigures);
  }
  const caption = leakFigures.length ? [createElement("b", {}, "This one: ", createLabelName(row))] : [];
  return [createFigure(row, formatRowName(row), viewRow, ...caption), ...leakFigures];
}
