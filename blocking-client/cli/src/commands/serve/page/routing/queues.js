// The list of queues, and the row that shows a queue wherever it is.

import { shownDepth } from "../depths.js";
import { clone, element, setText, span, visible } from "../dom.js";
import { allQueues, spelling, state } from "../store.js";
import { digits } from "../words.js";
import { matches, pickQueue } from "./address.js";
import { addPanel } from "./panel.js";

/** @import {Queue} from "../api.js" */

/** @param {Queue} queue */
const isLit = (queue) => matches.has(queue.name);

/**
 * Where not all of a list fits, what matches comes first.
 * @template {Queue} T @param {T[]} queues @param {number} limit
 */
export function litFirst(queues, limit) {
  if (queues.length <= limit || matches.size === 0) return queues;
  return [...queues.filter(isLit), ...queues.filter((queue) => !isLit(queue))];
}

/** @param {string} template @param {Queue} queue */
export function queueRow(template, queue) {
  const row = clone(template);
  const text = spelling(queue);
  const cut = text.startsWith(`${queue.namespace}:`) ? queue.namespace.length + 1 : 0;
  element(".name", row).append(span("prefix", ...visible(text.slice(0, cut))), ...visible(text.slice(cut)));
  const depth = element(".depth", row);
  const figure = span("figure");
  depth.append(figure, span("unseen", " ready"));

  const update = () => {
    const ready = shownDepth(state.queues?.get(queue.name));
    row.classList.toggle("lit", isLit(queue));
    depth.classList.toggle("none", !ready);
    depth.title = ready === null ? "The broker has not told this queue's depth" : "Messages ready";
    setText(figure, ready === null ? "–" : digits(ready));
  };
  return { element: row, update };
}

addPanel({
  id: "queue",
  path: "queues",
  step: 50,
  whenEmpty: "No queues yet. Create one, such as orders.eu.",
  items: () => state.queues && allQueues(),
  label: spelling,
  create(queue) {
    const row = queueRow("#queue-row", queue);
    element(".name", row.element).addEventListener("click", () => pickQueue(queue));
    return row;
  },
  arrange(queues, limit) {
    const arranged = litFirst(queues, limit);
    setText(element("#queue-order"), arranged === queues ? "Name" : "Name, matches first");
    element("#queue-columns").hidden = element("#skip").hidden = queues.length === 0;
    return arranged;
  },
});
