// The searchable class picker dialog.

import { NONE } from "./decisions.js";
import { createElement, getElement } from "./dom.js";
import { searchRows } from "./rows.js";
import { table } from "./table.js";

const MAX_OPTIONS = 60;
const DIGIT_COUNT = 10;
const [dialog, searchInput, optionList] = ["picker", "picker-search", "picker-list"].map(getElement);
// Auto-repeats of the key that opened the dialog must neither type nor choose an option.
let isOpeningKeyHeld = false;

// If all class names are numbers, a digit selects the class of that name. Otherwise 1 to 9 and 0 select up to ten classes in order.
function assignDigitShortcuts() {
  if (table.classes.every((name) => /^\d+$/.test(name))) {
    return new Map(table.classes.map((name, label) => [name, label]).filter(([name]) => name.length === 1));
  }
  if (table.classes.length > DIGIT_COUNT) return new Map();
  return new Map(table.classOrder.map((label, index) => [String((index + 1) % DIGIT_COUNT), label]));
}

export const labelByDigit = assignDigitShortcuts();
const digitByLabel = new Map([...labelByDigit].map(([digit, label]) => [label, digit]));

const getHighlightedOption = () => optionList.querySelector("[aria-selected=true]");

// The focus stays in the search field, and Enter chooses the highlighted option.
function highlightOption(highlightedOption) {
  for (const option of optionList.children) option.ariaSelected = String(option === highlightedOption);
  searchInput.setAttribute("aria-activedescendant", highlightedOption?.id ?? "");
  highlightedOption?.scrollIntoView({ block: "nearest" });
}

// Opens the dialog, and calls `onPick` with the chosen class index. `includeAll` adds "All classes", whose index is NONE.
export function pickClass(title, onPick, { includeAll = false } = {}) {
  function createOption(label) {
    const digit = includeAll ? "" : (digitByLabel.get(label) ?? "");
    const onclick = () => {
      dialog.close();
      onPick(label);
    };
    const properties = { id: `picker-option-${label}`, className: "decision-control", role: "option", tabIndex: -1, onclick, value: digit };
    const name = createElement("bdi", {}, table.classes[label] ?? "All classes");
    return createElement("button", properties, name, digit && createElement("kbd", {}, digit));
  }
  function renderOptions() {
    const matches = searchRows(table.classes, table.classOrder, searchInput.value);
    const labels = matches.slice(0, MAX_OPTIONS);
    if (includeAll && !searchInput.value) labels.unshift(NONE);
    optionList.replaceChildren(...labels.map(createOption));
    highlightOption(searchInput.value.trim() ? optionList.firstChild : null);
    getElement("picker-note").value = !matches.length ? "No class matches." : matches.length > MAX_OPTIONS ? "Type to search the other classes." : "";
  }
  getElement("picker-title").textContent = title;
  searchInput.value = "";
  searchInput.oninput = renderOptions;
  renderOptions();
  isOpeningKeyHeld = true;
  dialog.showModal();
  optionList.scrollTop = 0;
  // An on-screen keyboard would cover a short list.
  if (table.classes.length > DIGIT_COUNT || !matchMedia("(pointer: coarse)").matches) searchInput.focus();
}

dialog.onkeydown = (event) => {
  if (!dialog.open) return; // the focus leaves a closed dialog only on the next frame
  isOpeningKeyHeld &&= event.repeat;
  if (isOpeningKeyHeld) return event.preventDefault();
  const isForCloseButton = event.target.matches(".close") && ["Enter", " "].includes(event.key);
  if (event.isComposing || isForCloseButton || ["Tab", "Shift", "Escape"].includes(event.key)) return;
  searchInput.focus();
  const highlightedOption = getHighlightedOption();
  const isSearchText = searchInput.value || table.classes.some((name) => name.includes(event.key));
  const shortcutOption = !isSearchText && [...optionList.children].find(({ value }) => value === event.key);
  if (shortcutOption) shortcutOption.click();
  else if (event.key === "Enter") highlightedOption?.click();
  else if (event.key === "ArrowDown") highlightOption(highlightedOption?.nextSibling ?? optionList.firstChild);
  else if (event.key === "ArrowUp") highlightOption(highlightedOption?.previousSibling ?? optionList.lastChild);
  else return;
  event.preventDefault();
};
