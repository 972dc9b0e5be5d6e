// The entry point: attaches handlers and images to the elements that the templates render.

import { NONE } from "./decisions.js";
import { attachCloseHandlers, getElement } from "./dom.js";
import { filterByClass } from "./explorer.js";
import {} from "./files.js";
import {} from "./gestures.js";
import { createImageButton, setImageDirectory } from "./images.js";
import {} from "./keyboard.js";
import { showQueue } from "./review.js";
import { decisions } from "./state.js";
import { openViewer } from "./viewer.js";

for (const link of document.querySelectorAll("a[data-issue-type]")) {
  link.onclick = () => showQueue(link.dataset.issueType, Number(link.dataset.label ?? NONE));
}
for (const link of document.querySelectorAll("a[data-class]")) {
  link.onclick = () => filterByClass(link.dataset.class, link.dataset.prediction ?? NONE);
}
for (const cell of document.querySelectorAll("[data-rows]")) {
  const rows = JSON.parse(cell.dataset.rows);
  cell.append(...rows.map((row, index) => createImageButton(row, (event) => openViewer(rows, index, event.currentTarget))));
}
for (const frame of document.querySelectorAll(".figure-frame")) frame.onclick = () => frame.classList.toggle("zoomed");
attachCloseHandlers();
getElement("image-directory").onchange = ({ target }) => {
  setImageDirectory(target.value);
  decisions.notifyListeners();
};
document.body.classList.add("ready");
