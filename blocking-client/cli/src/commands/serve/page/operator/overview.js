// Every queue with its counts, the fullest first.

import { knownDepth } from "../depths.js";
import { clone, element, find, label, setText } from "../dom.js";
import { List } from "../list.js";
import { linkTo, linkWith, onArrival, parameter, remember } from "../places.js";
import { allQueues, draw, isUnlisted, onDraw, state, whyUnloaded } from "../store.js";
import { digits } from "../words.js";
import { holderOf, isUnattended, setFigure, showFigures, sum } from "./figures.js";

/** @import {QueueStatus} from "../api.js" */

/** What each column sorts by, the largest first. Equals stay in the order of their names. */
const ORDERS = /** @type {Record<string, (queue: QueueStatus) => number | null | undefined>} */ ({
  name: () => 0,
  ready: knownDepth,
  unacked: (queue) => queue.unacked,
  consumers: (queue) => queue.consumers,
  dead(queue) {
    const holder = holderOf(queue);
    return holder && knownDepth(holder);
  },
});

const filter = find("#overview-filter", HTMLInputElement);
const opening = element("#open-queue");
let deepest = 0;

/** @param {QueueStatus} queue */
function queueRow({ name }) {
  const row = clone("#overview-row");
  element("th", row).prepend(label("name", name, linkTo("queue", { name })));
  /** @param {QueueStatus} queue */
  const update = (queue) => {
    showFigures(row, queue);
    row.style.setProperty("--share", String((knownDepth(queue) ?? 0) / (deepest || 1)));
  };
  return { element: row, update };
}

/** @type {List<QueueStatus>} */
const list = new List({
  list: element("#overview tbody"),
  more: element("#more-overview"),
  refuge: element("#view-queues h2"),
  step: 50,
  key: (queue) => queue.name,
  create: queueRow,
  onGrow: draw,
});

/** @param {QueueStatus[]} queues */
function showTotals(queues) {
  const dead = queues.filter((queue) => queue.holds_dead_letters);
  const live = queues.filter((queue) => !queue.holds_dead_letters);
  const totals = {
    ready: sum(live, knownDepth),
    unacked: sum(live, (queue) => queue.unacked),
    unattended: queues.filter(isUnattended).length,
    dead: sum(dead, knownDepth),
  };
  for (const [name, total] of Object.entries(totals)) setFigure(element(`#total-${name}`), state.queues && total);
}

/** @param {QueueStatus[]} queues */
function sorted(queues) {
  const order = Object.hasOwn(ORDERS, parameter("sort")) ? parameter("sort") : "ready";
  for (const column of Object.keys(ORDERS)) {
    const heading = element(`#by-${column}`);
    heading.ariaSort = column !== order ? null : order === "name" ? "ascending" : "descending";
    find("a", HTMLAnchorElement, heading).href = linkWith({ sort: column });
  }
  const rank = (/** @type {QueueStatus} */ queue) => ORDERS[order]?.(queue) ?? -1;
  return queues.toSorted((one, other) => rank(other) - rank(one));
}

onDraw("queues", () => {
  const all = allQueues();
  const part = filter.value.trim().toLowerCase();
  const kept = all.filter((queue) => queue.name.toLowerCase().includes(part));
  deepest = kept.reduce((most, queue) => Math.max(most, knownDepth(queue) ?? 0), 0);
  list.draw(sorted(kept));
  showTotals(kept);

  element("#overview").hidden = kept.length === 0;
  setText(element("#overview-count"), state.queues ? (part && `${digits(kept.length)} of `) + digits(all.length) : "");
  const empty = all.length ? "No name has that in it." : "No queues yet. Create one under Routing.";
  setText(element("#no-overview"), !state.queues ? whyUnloaded() : kept.length ? "" : empty);
  opening.hidden = !isUnlisted();
});

opening.addEventListener("submit", (event) => {
  event.preventDefault();
  location.assign(linkTo("queue", { name: find("input", HTMLInputElement, opening).value.trim() }));
});

filter.addEventListener("input", () => {
  remember({ filter: filter.value });
  draw();
});
onArrival("queues", () => (filter.value = parameter("filter")));
