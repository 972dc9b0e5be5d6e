// DOM helpers. User-supplied text is inserted only as text nodes and properties, never as markup.

const DOWNLOAD_URL_MILLISECONDS = 60_000;

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const getControls = (parent) => [...parent.querySelectorAll("button, input")];

// Calls `update`, which may replace the controls in `parent`, then focuses the control at the previously focused index.
export function preserveFocus(parent, update) {
  const focusedIndex = getControls(parent).indexOf(document.activeElement);
  update();
  getControls(parent)[focusedIndex]?.focus({ preventScroll: true });
}

// Returns a function that focuses `control`, or after a re-render the control at the same index of its container.
export function saveFocus(control) {
  const parent = control.closest("[id], [data-part], body");
  const index = getControls(parent).indexOf(control);
  return () => (control.isConnected ? control : (getControls(parent)[index] ?? getControls(parent)[0]))?.focus({ preventScroll: true });
}

// Like `parent.replaceChildren`, but preserves the keyboard focus.
export const replaceContent = (parent, children) => preserveFocus(parent, () => parent.replaceChildren(...children));

// Lets the close button and the backdrop close each dialog.
export function attachCloseHandlers() {
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.querySelector(".close").onclick = () => dialog.close();
    // Only a click on the backdrop targets the dialog itself.
    dialog.onclick = ({ target }) => {
      if (target === dialog) dialog.close();
    };
  }
}

export function downloadCsv(fileName, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_MILLISECONDS);
}
