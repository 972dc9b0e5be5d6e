// The image viewer: a card in a modal dialog, which navigates the list that it was opened from.

import { Card } from "./card.js";
import { getElement, saveFocus } from "./dom.js";

const [dialog, backButton] = [getElement("viewer"), getElement("viewer-back")];
let restoreFocus;
// The list and index to return to, after an image inside the viewer has opened another list.
let previousList = null;

export const viewerCard = new Card(dialog.querySelector(".card"));
export const isViewerOpen = () => dialog.open;

function setPreviousList(list) {
  previousList = list;
  backButton.hidden = !list;
}

// `opener` is the control that gets the focus when the viewer closes.
export function openViewer(rows, index, opener) {
  if (dialog.open) {
    if (rows !== viewerCard.rows) setPreviousList(previousList ?? [viewerCard.rows, viewerCard.index]);
    return viewerCard.showRows(rows, index);
  }
  restoreFocus = saveFocus(opener);
  setPreviousList(null);
  viewerCard.showRows(rows, index);
  dialog.showModal();
  viewerCard.root.focus({ preventScroll: true });
  dialog.scrollTop = 0;
}

viewerCard.onview = openViewer;
backButton.onclick = () => {
  viewerCard.showRows(...previousList);
  setPreviousList(null);
  viewerCard.root.focus({ preventScroll: true });
};
dialog.onclose = () => {
  if (dialog.open) return; // reopened before this event was dispatched
  viewerCard.showRows([], 0);
  restoreFocus();
};
