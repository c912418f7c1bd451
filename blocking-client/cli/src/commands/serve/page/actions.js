// Running what a form or a button does, and telling how it failed in words that stay true once an outage is over.

import { ApiError } from "./api.js";
import { say } from "./dom.js";
import { restartPause } from "./presses.js";
import { clock, sentence } from "./words.js";

/** @param {unknown} error */
export function explain(error) {
  if (!(error instanceof ApiError && (error.isOutage || error.isUnanswered))) return sentence(error);
  const why = error.isOutage ? "the broker was not available" : "no answer came";
  return `At ${clock()} ${why}. This may or may not have been done.`;
}

/**
 * Runs one action of a form or button at a time, and tells how it went. Disabling the control would drop its focus.
 * @param {Element} control
 * @param {Element} note
 * @param {() => Promise<void>} action
 */
export async function attempt(control, note, action) {
  if (control.classList.contains("busy")) return;
  control.classList.add("busy");
  say(note, "");
  try {
    await action();
  } catch (error) {
    say(note, explain(error), "bad");
  } finally {
    control.classList.remove("busy");
    restartPause();
  }
}

/** @param {HTMLElement} button @param {Element} note @param {() => Promise<void>} action */
export function onPress(button, note, action) {
  button.addEventListener("click", () => attempt(button, note, action));
}

/** The note is about what the form held, so an edit clears it. @type {typeof onPress} */
export function onSubmit(form, note, action) {
  form.addEventListener("input", () => say(note, ""));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(form, note, action);
  });
}
