// How many messages are ready. The management API's counts are some seconds old, so the queues that are on the page are
// also asked. That counts as a use, so a queue that expires is never asked.

import { request } from "./api.js";
import { draw, onDraw, serially, state } from "./store.js";

/** @import {QueueStatus} from "./api.js" */

const MAX_DEPTHS = 500;
/** After this long the management API has caught up with a count. */
const COUNT_LIFE_MS = 10_000;
/** The broker logs each refusal as an error, so it is not soon asked again. */
const REFUSAL_LIFE_MS = 60_000;

/** @type {Map<string, {ready: number | null, time: number}>} */
const answers = new Map();
/** The queues that the last drawing showed. @type {Set<string>} */
const shown = new Set();
/** The queues that this page is going through, whose messages are not ready meanwhile. @type {string[]} */
const inHand = [];
let hasFailed = false;

/** @param {QueueStatus | undefined} queue */
const mayAsk = (queue) => queue && !queue.expires && !queue.exclusive && !queue.down && !state.problem;

/** The best count that there is already, for sorting and sums. @param {QueueStatus} queue */
export const knownDepth = (queue) => (mayAsk(queue) ? answers.get(queue.name)?.ready : null) ?? queue.ready;

/** The same, for a queue that is being drawn: its count is kept exact. @param {QueueStatus | undefined} queue */
export function shownDepth(queue) {
  if (!queue) return null;
  shown.add(queue.name);
  if (mayAsk(queue) && !answers.has(queue.name) && !inHand.includes(queue.name) && !hasFailed) refreshDepths();
  return knownDepth(queue);
}

function forgetOldAnswers() {
  for (const [name, { ready, time }] of answers) {
    const isOld = performance.now() - time > (ready === null ? REFUSAL_LIFE_MS : COUNT_LIFE_MS);
    if (isOld || !state.queues?.has(name)) answers.delete(name);
  }
}

export const refreshDepths = serially(async () => {
  forgetOldAnswers();
  const names = [...shown].filter((name) => mayAsk(state.queues?.get(name)) && answers.get(name)?.ready !== null);
  if (names.length === 0) return;
  try {
    for (let start = 0; start < names.length; start += MAX_DEPTHS) {
      const queues = names.slice(start, start + MAX_DEPTHS).map((name) => ({ name }));
      const { depths } = await request("POST", "depths", { queues });
      for (const [index, { name }] of queues.entries()) {
        if (!inHand.includes(name)) answers.set(name, { ready: depths[index].ready, time: performance.now() });
      }
    }
    hasFailed = false;
  } catch {
    // The management API's counts stand in, and an outage is told by the listing.
    answers.clear();
    hasFailed = true;
  }
  draw();
});

/** Counts again after a change to these queues, whatever the broker refused before. @param {string[]} names */
export function recount(names) {
  for (const name of names) if (answers.get(name)?.ready === null) answers.delete(name);
  return refreshDepths();
}

/**
 * Keeps a queue's count as it is until the work on its messages is over, and then counts again.
 * @template T @param {string} name @param {Promise<T>} work
 */
export function holdingCount(name, work) {
  inHand.push(name);
  return work.finally(() => {
    inHand.splice(inHand.indexOf(name), 1);
    recount([name]);
  });
}

// Every view that shows a depth imports this module, so this comes before it draws.
onDraw("always", () => shown.clear());
