// Image elements. An image index below the row count is a row. The test images of the leaks follow, in leak order.

import { createElement, getElement } from "./dom.js";
import { table } from "./table.js";

const ASPECT_RATIO_SCALE = 1000; // must match images.py
const MAX_PIXELATED_WIDTH = 48;
const { spriteColumns, spriteSlots, aspectRatios, largeImages, rootUrls } = table.images;
const hasImages = table.itemName === "image";

// Whether the image has a thumbnail, or the study shows ids instead of images.
export const isDisplayable = (imageIndex) => !hasImages || spriteSlots[imageIndex] > 0;

// The page contains no absolute path, so the user can type the image directory. Only the browser stores it.
const DIRECTORY_KEY = `deepcurl ${table.studyKey} image directory`;
const encodePath = (path) => path.split("/").filter(Boolean).map(encodeURIComponent).join("/");
let imageDirectory = "";
try {
  imageDirectory = getElement("image-directory").value = localStorage.getItem(DIRECTORY_KEY) ?? "";
} catch {} // storage is blocked

export function setImageDirectory(directory) {
  imageDirectory = directory.trim();
  try {
    localStorage.setItem(DIRECTORY_KEY, imageDirectory);
  } catch {} // storage is blocked: the value lasts until the page is closed
}

// Returns the candidate URLs of the source file of `row`, in order of preference.
function getSourceUrls(row) {
  const path = encodePath(table.ids[row] ?? "");
  if (!path) return [];
  const typedUrl = `file:///${encodePath(imageDirectory.replaceAll("\\", "/")).replace(/^(\w)%3A/, "$1:")}/`;
  return (imageDirectory ? [typedUrl, ...rootUrls] : rootUrls).map((rootUrl) => rootUrl + path);
}

// Overlays `thumbnail` with the first URL that loads. A square image may be resized, so it keeps the thumbnail's aspect ratio.
function overlayImage(thumbnail, [src, ...fallbackUrls]) {
  if (!src) return;
  const image = createElement("img", { alt: "", src, onerror: () => overlayImage(thumbnail, fallbackUrls) });
  image.onload = () => {
    const aspectRatio = image.naturalWidth / image.naturalHeight;
    if (aspectRatio !== 1) thumbnail.style.setProperty("--aspect-ratio", aspectRatio);
    if (image.naturalWidth > MAX_PIXELATED_WIDTH) image.style.imageRendering = "auto";
    thumbnail.classList.remove("missing");
    thumbnail.append(image);
  };
}

// Returns an element that fills its `.image-box`. `isLarge` loads the embedded large image or the source file.
export function createImage(imageIndex, { isLarge = false } = {}) {
  if (!hasImages) return createElement("code", { className: "id-placeholder" }, table.ids[imageIndex] ?? table.leakIds[imageIndex - table.ids.length]);
  const slot = (spriteSlots[imageIndex] ?? 0) - 1;
  const aspectRatio = aspectRatios[imageIndex] / ASPECT_RATIO_SCALE || 1;
  const thumbnail = createElement("span", {
    className: `thumbnail ${slot < 0 ? "missing" : `sprite-${Math.floor(slot / spriteColumns ** 2)}`}`,
    style: `--x:${slot % spriteColumns};--y:${Math.floor(slot / spriteColumns) % spriteColumns};--aspect-ratio:${aspectRatio}`,
  });
  if (isLarge || slot < 0) {
    const base64 = largeImages[imageIndex];
    overlayImage(thumbnail, base64 ? [`data:image/jpeg;base64,${base64}`] : getSourceUrls(imageIndex));
  }
  return thumbnail;
}

export function createImageButton(row, onclick) {
  const title = `${table.ids[row]} (${table.classes[table.labels[row]]})`;
  return createElement("button", { className: "image-box", value: row, title, ariaLabel: `View ${title}`, onclick }, createImage(row));
}
