// Suppresses double clicks, double taps and key repeats on `.decision-control` buttons. After a decision the next image
// appears under the same pointer and focus, so a repeated event would decide it before the user sees it.

const DOUBLE_TAP_MILLISECONDS = 400;
const DOUBLE_TAP_PIXELS = 30;
let previousPress = null;
let isDoubleTap = false;

// Safari does not count taps in `detail`.
function detectDoubleTap(press) {
  const isNear = () => Math.hypot(press.clientX - previousPress.clientX, press.clientY - previousPress.clientY) < DOUBLE_TAP_PIXELS;
  isDoubleTap = press.pointerType === "touch" && press.timeStamp - previousPress?.timeStamp < DOUBLE_TAP_MILLISECONDS && isNear();
  previousPress = press;
}

// The second click may also land on a dialog that the first one opened, and must not dismiss it.
function suppressRepeatedClick(event) {
  const isRepeated = event.detail > 1 || (event.detail === 1 && isDoubleTap);
  if (!isRepeated || !(event.target.closest(".decision-control, .close, .card .image-box") || event.target.matches("dialog"))) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}

// A clicked button would keep the focus, and Space or Enter would activate it again.
function releaseFocus({ detail, target }) {
  if (detail) target.closest(".decision-control")?.closest("[tabindex='-1']:not(button)")?.focus({ preventScroll: true });
}

function suppressKeyRepeat(event) {
  if (event.repeat && ["Enter", " "].includes(event.key) && event.target.closest("button, input[type=checkbox]")) event.preventDefault();
}

addEventListener("pointerdown", detectDoubleTap, true);
addEventListener("mousedown", suppressRepeatedClick, true);
addEventListener("click", suppressRepeatedClick, true);
addEventListener("click", releaseFocus, true);
addEventListener("keydown", suppressKeyRepeat, true);
