// A queue's counts and marks, wherever they are shown.

import { knownDepth, shownDepth } from "../depths.js";
import { element, label, setContent, setText } from "../dom.js";
import { linkTo } from "../places.js";
import { state } from "../store.js";
import { digits } from "../words.js";

/** @import {QueueStatus} from "../api.js" */

/** @param {QueueStatus} queue */
export const holderOf = (queue) => state.queues?.get(queue.dead_letter_queue ?? "");

/** Whether messages wait for a consumer that is not there. @param {QueueStatus} queue */
export const isUnattended = (queue) =>
  queue.consumers === 0 && !queue.holds_dead_letters && queue.type !== "stream" && Boolean(knownDepth(queue));

/** @param {QueueStatus[]} queues @param {(queue: QueueStatus) => number | null} figure */
export const sum = (queues, figure) => queues.reduce((total, queue) => total + (figure(queue) ?? 0), 0);

/** @param {Element} target @param {number | null} figure */
export function setFigure(target, figure) {
  setText(target, figure === null ? "–" : digits(figure));
  target.classList.toggle("none", !figure);
}

/** @param {QueueStatus} queue */
function marks(queue) {
  const all = [
    queue.down && label("mark alarm", "down"),
    queue.type && queue.type !== "classic" && label("mark", queue.type),
    queue.holds_dead_letters && label("mark", "dead letters"),
    queue.expires && label("mark", "expires"),
    queue.exclusive && label("mark", "exclusive"),
  ];
  return all.flatMap((mark) => (mark ? [" ", mark] : []));
}

/** @param {ParentNode} parent @param {QueueStatus} queue */
export function showFigures(parent, queue) {
  setContent(element(".marks", parent), marks(queue));
  setFigure(element(".ready", parent), shownDepth(queue));
  setFigure(element(".unacked", parent), queue.unacked);
  setFigure(element(".consumers", parent), queue.consumers);
  element(".consumers", parent).classList.toggle("warning", isUnattended(queue));

  const holder = holderOf(queue);
  const letters = shownDepth(holder);
  const link = linkTo("letters", { name: holder?.name ?? "" });
  const shown = letters ? label("bad", digits(letters), link) : label("none", letters === 0 ? "0" : "–");
  if (letters) shown.ariaLabel = `${digits(letters)} dead letters of ${queue.name}`;
  setContent(element(".dead", parent), [shown]);
}
