// Asking before a change that can't be undone, and telling how it went. A failure stays until it is dismissed.

import { attempt } from "../actions.js";
import { ApiError } from "../api.js";
import { element, find, say, setText, visible } from "../dom.js";
import { clock, sentence } from "../words.js";

const dialog = find("#confirm", HTMLDialogElement);
const target = find("#confirm-target input", HTMLInputElement);
const outcome = element("#outcome p");

/**
 * @param {object} question
 * @param {string} question.title
 * @param {(string | false)[]} question.facts What goes, and what stays.
 * @param {string} question.verb
 * @param {boolean} [question.destroys]
 * @param {boolean} [question.asksForTarget]
 * @returns {Promise<{target: string} | null>} Null unless it is confirmed.
 */
export function confirm({ title, facts, verb, destroys = false, asksForTarget = false }) {
  say(outcome, "");
  setText(element("h2", dialog), title);
  element("ul", dialog).replaceChildren();
  for (const fact of facts) {
    if (fact)
      element("ul", dialog)
        .appendChild(document.createElement("li"))
        .append(...visible(fact));
  }
  setText(element("#confirm-yes"), verb);
  element("#confirm-yes").className = destroys ? "primary danger" : "primary";
  element("#confirm-target").hidden = !asksForTarget;
  target.value = dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    const answer = () => resolve(dialog.returnValue === "yes" ? { target: target.value } : null);
    dialog.addEventListener("close", answer, { once: true });
  });
}

/** @param {string} text @param {import("../dom.js").Tone} [tone] */
export const tell = (text, tone) => say(outcome, text, tone);

/** Runs a change, and tells of its failure. @param {HTMLElement} button @param {() => Promise<void>} change */
export function onChange(button, change) {
  // The server's words say how far the work got, so they are kept, with their time.
  const dated = (/** @type {unknown} */ error) => {
    if (!(error instanceof ApiError && error.isOutage)) throw error;
    tell(`This failed at ${clock()}. ${sentence(error)}`, "bad");
  };
  button.addEventListener("click", () => attempt(button, outcome, () => change().catch(dated)));
}

element("form", dialog).addEventListener("submit", (event) => {
  event.preventDefault();
  dialog.close("yes");
});
element("#confirm-no").addEventListener("click", () => dialog.close());
element("#outcome button").addEventListener("click", () => {
  say(outcome, "");
  element("#views > :not([hidden]) h2").focus({ preventScroll: true });
});
addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("a") && outcome.classList.contains("good")) say(outcome, "");
});
addEventListener("hashchange", () => dialog.close());
