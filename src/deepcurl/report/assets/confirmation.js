// Confirmation dialogs for error-prone changes. Each function calls `onConfirm` immediately if no confirmation is needed,
// and never if the user cancels. `choices` are `[row, choice]` pairs.

import { createElement, getElement } from "./dom.js";
import { formatCount, formatInteger } from "./format.js";
import { duplicates } from "./progress.js";
import { decisions } from "./state.js";
import { table } from "./table.js";
import { findVisibleRows } from "./visibility.js";

const { itemName } = table;
const CANCEL = ["Cancel", () => {}];

// `options` are `[label, callback]` pairs. The first is the safe default, and gets the focus.
function askUser(title, message, options) {
  const [dialog, buttons] = [getElement("confirmation"), getElement("confirmation-options")];
  function createButton([label, callback], index) {
    const onclick = () => {
      dialog.close();
      buttons.replaceChildren();
      callback();
    };
    return createElement("button", { className: index ? "decision-control" : "decision-control primary", onclick }, label);
  }
  getElement("confirmation-title").textContent = title;
  getElement("confirmation-message").textContent = message;
  buttons.replaceChildren(...options.map(createButton));
  dialog.showModal();
  buttons.firstChild.focus();
}

// Asks if any of `rows` is not visible in `root`. `verb` names the action.
export function confirmHiddenRows(verb, rows, root, onConfirm) {
  const hiddenCount = new Set(rows).difference(findVisibleRows(root)).size;
  if (!hiddenCount) return onConfirm();
  const action = `${verb} ${formatCount(rows.length, itemName)}`;
  askUser(`${action}?`, `${formatCount(hiddenCount, `${itemName} is`, `${itemName}s are`)} out of view.`, [CANCEL, [action, onConfirm]]);
}

// `onConfirm` receives the accepted choices. `canSkip` offers to apply only those that overwrite no decision.
export function confirmOverwrites(choices, onConfirm, { canSkip = true } = {}) {
  const safeChoices = choices.filter(([row, choice]) => !decisions.isDecided(row) || decisions.choices[row] === choice);
  const overwriteCount = choices.length - safeChoices.length;
  if (!overwriteCount) return onConfirm(choices);
  const replaceOption = [`Replace ${formatCount(overwriteCount, "decision")}`, () => onConfirm(choices)];
  const skipOption = [`Apply to the other ${formatInteger(safeChoices.length)} only`, () => onConfirm(safeChoices)];
  const message = `${formatCount(overwriteCount, `${itemName} already has`, `${itemName}s already have`)} a different decision.`;
  askUser("Replace earlier decisions?", message, canSkip && safeChoices.length ? [skipOption, replaceOption, CANCEL] : [CANCEL, replaceOption]);
}

// Asks if `choices` would drop every member of a duplicate group. `onConfirm` receives the accepted choices.
export function confirmEmptiedGroups(choices, onConfirm) {
  const lastMembers = new Set(duplicates.findLastMembers(choices));
  if (!lastMembers.size) return onConfirm(choices);
  const isSingleGroup = lastMembers.size === 1;
  const safeChoices = choices.filter(([row]) => !lastMembers.has(row));
  const groupText = isSingleGroup ? "a duplicate group" : `${formatInteger(lastMembers.size)} duplicate groups`;
  const dropOption = [choices.length === 1 ? "Drop it anyway" : `Drop all ${formatInteger(choices.length)}`, () => onConfirm(choices)];
  const keepOption = [isSingleGroup ? "Keep one of the group" : "Keep one of each group", () => onConfirm(safeChoices)];
  const message = `No version of ${isSingleGroup ? `this ${itemName}` : `these ${itemName}s`} would remain in the export.`;
  askUser(`Drop the last ${itemName} of ${groupText}?`, message, safeChoices.length ? [keepOption, dropOption, CANCEL] : [CANCEL, dropOption]);
}
