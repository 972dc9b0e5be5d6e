// Keyboard shortcuts. A decision key ignores auto-repeat, and acts only on an image that is in view.

import { getElement } from "./dom.js";
import { labelByDigit } from "./picker.js";
import { queueCard } from "./review.js";
import { confirmSelectionAction } from "./selection.js";
import { decisions } from "./state.js";
import { isViewerOpen, openViewer, viewerCard } from "./viewer.js";
import { findVisibleRows, intersectsViewport } from "./visibility.js";

const DECISION_KEYS = { k: "keep", s: "suggested", r: "relabel", d: "drop" };
const CARD_KEYS = { ...DECISION_KEYS, x: "select" };
const MOVE_KEYS = { arrowleft: "previous", arrowright: "next" };
const HINT_MILLISECONDS = 2500;
let hintTimeout;
let lastChangedRows = [];

const getActiveCard = () => (isViewerOpen() ? viewerCard : queueCard);
const isAnyRowVisible = (rows) => !findVisibleRows().isDisjointFrom(new Set(rows));

function showOutOfViewHint() {
  getElement("hint").showPopover();
  clearTimeout(hintTimeout);
  hintTimeout = setTimeout(() => getElement("hint").hidePopover(), HINT_MILLISECONDS);
}

// Moves the active card to a row whose decision was undone, and returns all such rows.
function undoChange() {
  const [card, rows] = [getActiveCard(), decisions.undoChange()];
  const rowSet = new Set(rows);
  const index = rows.length ? card.rows.findIndex((row) => rowSet.has(row)) : -1;
  if (index >= 0) card.setIndex(index);
  return rows;
}

function handleUndoKey() {
  if (!getActiveCard().isImageInView() && !isAnyRowVisible(lastChangedRows)) {
    if (decisions.canUndo) showOutOfViewHint();
    return;
  }
  const rows = undoChange();
  if (rows.length && !isAnyRowVisible(rows)) openViewer(rows, 0, document.activeElement);
}

// Returns the function that `event` calls, or a falsy value to leave the key to the browser.
function getKeyAction(event) {
  const [key, card] = [event.key.toLowerCase(), getActiveCard()];
  const requireImageInView = (action) => action && (card.isImageInView() ? action : showOutOfViewHint);
  if (document.querySelector("dialog[open]:not(#viewer)") || event.target.closest("#filters, #image-directory")) return null;
  if (event.defaultPrevented || event.altKey) return null;
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey && !event.repeat && handleUndoKey;
  if (key in MOVE_KEYS) {
    const isListInView = card === viewerCard || intersectsViewport(queueCard.root) || intersectsViewport(getElement("tiles"));
    return isListInView && !event.shiftKey && !event.target.closest(".scroll, .figure-frame, nav") && card.actions[MOVE_KEYS[key]];
  }
  if (event.repeat) return null;
  if (key === "u") return handleUndoKey;
  if (labelByDigit.has(key)) return requireImageInView(() => card.decideRow(labelByDigit.get(key)));
  if (!event.shiftKey) return requireImageInView(card.actions[CARD_KEYS[key]]);
  return card === queueCard && decisions.selectedRows.size && key in DECISION_KEYS && (() => confirmSelectionAction(DECISION_KEYS[key]));
}

document.onkeydown = (event) => {
  const action = getKeyAction(event);
  if (!action) return;
  event.preventDefault();
  action();
};
getElement("undo").onclick = undoChange;
decisions.addListener(({ choices, selections }) => {
  if (choices.length || selections.length) lastChangedRows = [...choices, ...selections].map(([row]) => row);
});
