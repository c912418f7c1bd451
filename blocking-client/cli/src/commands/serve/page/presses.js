// Only a press that is meant reaches a button. The second click of a double-click and the repeats of a held key do not,
// whichever button is under the pointer or has the focus by then.

const PAUSE_MS = 600;
const NEAR_PX = 24;

/** The last press, unless something else was done since. A key has no spot. */
let last = /** @type {{time: number, spot: {x: number, y: number} | null} | null} */ (null);
let isKeyHeld = false;

/** What an action changes on the page may move another button into place, so the pause starts again at its end. */
export function restartPause() {
  if (last) last.time = Date.now();
}

/** @param {{x: number, y: number} | null} spot */
function isRepeat(spot) {
  if (!spot && isKeyHeld) return true;
  if (!last || Math.abs(Date.now() - last.time) >= PAUSE_MS) return false;
  return spot && last.spot ? Math.hypot(spot.x - last.spot.x, spot.y - last.spot.y) < NEAR_PX : spot === last.spot;
}

/** Enter and Space also arrive as a click, even Enter in a field. @param {MouseEvent} event */
function onClick(event) {
  const spot = event.detail === 0 ? null : { x: event.clientX, y: event.clientY };
  const isOnButton = event.target instanceof Element && event.target.closest("button:not(.more)");
  if (isOnButton && (event.detail > 1 || isRepeat(spot))) {
    event.preventDefault();
    event.stopPropagation();
  } else {
    last = { time: Date.now(), spot };
  }
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const isPress = event.key === "Enter" || event.key === " ";
  isKeyHeld = isPress && event.repeat;
  if (!isPress) last = null;
}

addEventListener("click", onClick, { capture: true });
addEventListener("keydown", onKey, { capture: true });
addEventListener("keyup", () => (isKeyHeld = false), { capture: true });
addEventListener("blur", () => (isKeyHeld = false));
addEventListener("input", () => (last = null), { capture: true });
