// Tests whether images are visible in the viewport.

// Hit testing covers scrolling, clipping, dialogs and the fixed bars at once. Two thirds of the height must be visible.
export function isInView(element) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return [1 / 3, 2 / 3].every((fraction) => element.contains(document.elementFromPoint(left + width / 2, top + height * fraction)));
}

// The `value` of an image's button is its row.
export function findVisibleRows(root = document) {
  return new Set([...root.querySelectorAll("button.image-box")].filter(isInView).map(({ value }) => Number(value)));
}

export function intersectsViewport(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return top < innerHeight && bottom > 0;
}
