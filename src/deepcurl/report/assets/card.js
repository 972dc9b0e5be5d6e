// The review card: one row of a list at full size, with its decision controls. The queue and the viewer each have one.

import { confirmEmptiedGroups, confirmHiddenRows, confirmOverwrites } from "./confirmation.js";
import { DROP, NONE } from "./decisions.js";
import { createElement, replaceContent } from "./dom.js";
import { createFigures, describeChoice, formatRowName, MAX_GROUP_FIGURES } from "./figures.js";
import { formatCount, formatInteger, formatPercent } from "./format.js";
import { createImageButton, isDisplayable } from "./images.js";
import { pickClass } from "./picker.js";
import { duplicates, findPendingIndex, hasOtherIssue } from "./progress.js";
import { sortRows } from "./rows.js";
import { decisions, issues } from "./state.js";
import { table } from "./table.js";
import { isInView } from "./visibility.js";

const MAX_COMPARISON_IMAGES = 4;
let easiestRowsByLabel;

const createClassName = (label) => createElement("bdi", {}, table.classes[label]);
const createProbability = (percent) => createElement("small", {}, percent === NONE ? "" : `probability: ${formatPercent(percent)}`);
const isKeyboardClick = (event) => event.isTrusted && !event.detail;

// Returns the easiest issue-free rows of `label` other than `row`: the fallback when `row` has no nearest neighbors.
function findTypicalRows(label, row) {
  const [difficulty] = table.scores;
  easiestRowsByLabel ??= Map.groupBy(sortRows([difficulty, difficulty], false).filter(isDisplayable), (other) => table.labels[other]);
  const isClean = (other) => other !== row && table.predictedLabels[other] === label && !issues.hasIssue(other);
  return (easiestRowsByLabel.get(label) ?? []).values().filter(isClean).take(MAX_COMPARISON_IMAGES).toArray();
}

function setSelected(row, isSelected) {
  decisions.commitChange(`${formatRowName(row)} ${isSelected ? "selected" : "deselected"}`, { selections: [[row, isSelected]] });
}

export function createCheckbox(row) {
  const onchange = ({ target }) => setSelected(row, target.checked);
  return createElement("input", { type: "checkbox", checked: decisions.selectedRows.has(row), ariaLabel: `Select ${table.ids[row]}`, onchange });
}

// `classIndex` is 0 if `label` is the row's label, and 1 if it is the suggested label.
function createComparison(card, label, classIndex) {
  const similarRows = issues.getSimilarRows(card.row, classIndex);
  const rows = (similarRows.length ? similarRows : findTypicalRows(label, card.row)).slice(0, MAX_COMPARISON_IMAGES);
  const heading = createElement("small", {}, similarRows.length ? "Most similar in " : "Typical of ", createElement("b", {}, createClassName(label)));
  const buttons = rows.map((row, index) => createImageButton(row, (event) => card.onview(rows, index, event.currentTarget)));
  return rows.length ? createElement("div", { className: "comparison" }, heading, ...buttons) : "";
}

function createReason(row, [tag, text]) {
  const className = tag === "resolved" ? "tag positive" : issues.hasIssue(row) ? "tag negative" : "tag";
  return createElement("p", {}, createElement("b", { className }, tag), " ", text);
}

export class Card {
  rows = [];
  index = 0; // into `rows`
  formatPosition = () => `${formatInteger(this.index + 1)} of ${formatInteger(this.rows.length)}`;
  onmove = () => {};
  // Called with a list of rows, an index into it and the button, when the user activates an image.
  onview = () => {};
  #figureLimit = MAX_GROUP_FIGURES;

  constructor(root) {
    this.root = root;
    // By the `data-part` of the control that triggers the action.
    this.actions = {
      keep: () => this.decideRow(table.labels[this.row]),
      suggested: () => this.#acceptSuggestion(),
      relabel: () => pickClass("Relabel as", (label) => this.decideRow(label)),
      drop: () => this.decideRow(DROP),
      clear: () => this.#clearDecision(),
      select: () => setSelected(this.row, !decisions.selectedRows.has(this.row)),
      previous: () => this.setIndex(this.index - 1),
      next: () => this.setIndex(this.index + 1),
      "show-group": () => this.#showEntireGroup(),
      "drop-group": () => this.#dropGroup(),
    };
    for (const [name, action] of Object.entries(this.actions)) {
      const control = this.getPart(name);
      control.onclick = (event) => {
        // A focused button can be scrolled out of view. Enter or Space then only scrolls back to its image.
        if (control.matches(".decision-control") && isKeyboardClick(event) && !this.isImageInView()) this.revealImage();
        else action();
      };
    }
    decisions.addListener(() => this.#renderCard());
  }

  get row() {
    return this.rows[this.index];
  }

  getPart(name) {
    return this.root.querySelector(`[data-part=${name}]`);
  }

  isImageInView() {
    return !this.root.hidden && isInView(this.root.querySelector(".image-box"));
  }

  revealImage() {
    if (!this.root.hidden && !this.isImageInView()) this.root.querySelector(".image-box").scrollIntoView({ block: "nearest" });
  }

  showRows(rows, index) {
    this.rows = rows;
    this.setIndex(index);
  }

  // `index` is clamped to the bounds of `rows`.
  setIndex(index) {
    this.index = Math.max(0, Math.min(index, this.rows.length - 1));
    this.#figureLimit = MAX_GROUP_FIGURES;
    this.#renderCard();
    this.onmove();
  }

  // Moves to the first pending row at or after `startIndex`.
  showPendingRow(startIndex = this.index) {
    const index = findPendingIndex(this.rows, startIndex);
    if (index >= 0) this.setIndex(index);
  }

  decideRow(choice) {
    const { row } = this;
    confirmEmptiedGroups([[row, choice]], (choices) => this.#commitChoices(`${formatRowName(row)} ${describeChoice(row, choice)}`, choices));
  }

  // Drops every duplicate of `member`, a row of this card's group.
  keepOnlyMember(member, event) {
    const imageBox = event.currentTarget.closest("figure").firstChild;
    if (isKeyboardClick(event) && !isInView(imageBox)) return imageBox.scrollIntoView({ block: "nearest" });
    const rowsToDrop = duplicates.getDuplicates(member).filter((row) => !duplicates.isDropped(row));
    const description = `${formatRowName(member)} kept, ${formatCount(rowsToDrop.length, "duplicate")} dropped`;
    const commitDrops = (drops) => this.#commitChoices(description, [...drops, [member, this.#getKeepChoice(member)]]);
    const confirmDrops = () => confirmOverwrites(rowsToDrop.map((row) => [row, DROP]), commitDrops, { canSkip: false });
    confirmHiddenRows("Drop", rowsToDrop, this.root, confirmDrops);
  }

  // "keep" also confirms the label, so a member with issues that this card does not show stays undecided.
  #getKeepChoice(member) {
    if (decisions.choices[member] >= 0) return decisions.choices[member];
    const needsReview = member !== this.row && (hasOtherIssue(member) || issues.hasSuggestion(member));
    return needsReview && table.appliedChoices[member] !== DROP ? table.appliedChoices[member] : table.labels[member];
  }

  #acceptSuggestion() {
    const suggestedLabel = table.suggestedLabels[this.row];
    if (suggestedLabel !== NONE) this.decideRow(suggestedLabel);
  }

  #dropGroup() {
    const rows = duplicates.getMembers(this.row).filter((row) => !duplicates.isDropped(row));
    const commitDrops = (choices) => this.#commitChoices(`${formatCount(choices.length, table.itemName)} dropped`, choices);
    confirmOverwrites(rows.map((row) => [row, DROP]), (choices) => confirmEmptiedGroups(choices, commitDrops));
  }

  // Restores the study's applied decision, which may be a drop.
  #clearDecision() {
    const { row } = this;
    const description = `decision on ${formatRowName(row)} cleared`;
    confirmEmptiedGroups([[row, table.appliedChoices[row]]], (choices) => decisions.commitChange(description, { choices }));
  }

  #commitChoices(description, choices) {
    const nextIndex = this.index + 1;
    decisions.commitChange(description, { choices });
    this.showPendingRow(nextIndex);
    this.revealImage();
  }

  #showEntireGroup() {
    this.#figureLimit = Infinity;
    this.#renderCard();
  }

  #renderFigures() {
    const members = [this.row, ...duplicates.getDuplicates(this.row)];
    const figures = createFigures(this, members.slice(0, this.#figureLimit));
    this.getPart("figures").dataset.columns = figures.length > 6 ? 4 : Math.min(figures.length, 3);
    replaceContent(this.getPart("figures"), figures);
    this.getPart("group").hidden = members.length === 1;
    this.getPart("group-size").value = `Group of ${formatInteger(members.length)}`;
    this.getPart("show-group").hidden = members.length <= this.#figureLimit;
    this.getPart("drop-group").disabled = members.every(duplicates.isDropped);
  }

  #renderLabels() {
    const { row } = this;
    const [label, suggestedLabel] = [table.labels[row], table.suggestedLabels[row]];
    const alternative = suggestedLabel === NONE ? ["–"] : [createClassName(suggestedLabel), createProbability(table.suggestedPercent[row])];
    this.getPart("label").replaceChildren(createClassName(label), createProbability(table.labelPercent[row]));
    this.getPart("alternative-title").textContent = issues.hasSuggestion(row) ? "Suggested" : "Next most probable";
    this.getPart("alternative").replaceChildren(...alternative);
    this.getPart("alternative").classList.toggle("accent", issues.hasSuggestion(row));
    this.getPart("label-name").textContent = table.classes[label];
    this.getPart("alternative-name").textContent = table.classes[suggestedLabel] ?? "";
    this.getPart("suggested").disabled = suggestedLabel === NONE;
    const comparisons = [label, suggestedLabel].map((other, classIndex) => (other === NONE ? "" : createComparison(this, other, classIndex)));
    replaceContent(this.getPart("comparisons"), comparisons);
  }

  #renderCard() {
    const { row } = this;
    this.root.hidden = row === undefined;
    if (this.root.hidden) return;
    this.#renderFigures();
    this.#renderLabels();
    const reasons = issues.getReasons(row, duplicates.getReason(row, issues.leaksByRow));
    this.getPart("reasons").replaceChildren(...reasons.map((reason) => createReason(row, reason)));
    this.getPart("position").value = this.formatPosition();
    this.getPart("decision").value = describeChoice(row);
    this.getPart("clear").hidden = !decisions.isNew(row);
    this.getPart("select").checked = decisions.selectedRows.has(row);
    this.getPart("previous").disabled = !this.index;
    this.getPart("next").disabled = this.index + 1 >= this.rows.length;
  }
}
