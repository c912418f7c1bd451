// What the page knows, and how it keeps that fresh. An answer never replaces a newer one.

import { ApiError, request } from "./api.js";
import { currentView } from "./places.js";

/** @import {Fanout, Queue, QueueStatus, Status} from "./api.js" */

export const state = {
  /** @type {Status | null} */
  status: null,
  /** By name, and null until they have loaded. @type {Map<string, QueueStatus> | null} */
  queues: null,
  /** Only the view that routes keeps them fresh. @type {Fanout[] | null} */
  fanouts: null,
  /** Why these are not up to date. @type {ApiError | null} */
  problem: null,
};

/** @type {(() => void)[]} */
const painters = [];

/** @param {import("./places.js").View | "always"} view @param {() => void} paint */
export function onDraw(view, paint) {
  painters.push(() => (view === "always" || view === currentView()) && paint());
}

export function draw() {
  for (const paint of painters) paint();
}

/**
 * Runs a task one at a time. Calls that come during a run share the next one, so each sees what was done before it.
 * @param {() => Promise<void>} task Never fails.
 */
export function serially(task) {
  let running = Promise.resolve();
  let isQueued = false;
  return () => {
    if (!isQueued) {
      isQueued = true;
      running = running.then(() => {
        isQueued = false;
        return task();
      });
    }
    return running;
  };
}

/**
 * By namespace and name. The server's own namespace is the one of most interest.
 * @template {Queue} T @param {T[]} queues
 */
function inOrder(queues) {
  const rank = (/** @type {T} */ queue) => (queue.namespace === state.status?.namespace ? "" : queue.namespace);
  const compare = (/** @type {string} */ one, /** @type {string} */ other) => Number(one > other) - Number(one < other);
  return queues.toSorted((one, other) => compare(rank(one), rank(other)) || compare(one.name, other.name));
}

async function listQueues() {
  /** @type {{queues: QueueStatus[]}} */
  const { queues } = await request("GET", "overview");
  state.queues = new Map(inOrder(queues).map((queue) => [queue.name, queue]));
}

async function listFanouts() {
  /** @type {{exchanges: Fanout[]}} */
  const { exchanges } = await request("GET", "exchanges");
  state.fanouts = exchanges.map((fanout) => ({ ...fanout, queues: inOrder(fanout.queues) }));
}

export const refresh = serially(async () => {
  let outage = null;
  try {
    state.status = /** @type {Status} */ (await request("GET", "status"));
    const { reason } = state.status.broker;
    if (reason) state.problem = outage = new ApiError({ code: "broker_unavailable", message: reason });
    if (outage || !state.queues) draw();
    // The queues are listed even then: an alarm does not block the management API.
    const lists = await Promise.allSettled([listQueues(), currentView() === "route" && listFanouts()]);
    for (const list of lists) if (list.status === "rejected") throw list.reason;
    state.problem = outage;
  } catch (error) {
    state.problem =
      outage ?? (error instanceof ApiError ? error : new ApiError({ code: "internal", message: String(error) }));
  }
  draw();
});

export const allQueues = () => [...(state.queues?.values() ?? [])];

/** Whether the queues can't be listed, though the broker is there: a queue can then still be used by its name. */
export const isUnlisted = () => !state.queues && Boolean(state.problem?.code.startsWith("management_"));

/** What to say in place of a list that has not loaded. */
export const whyUnloaded = () => (state.problem ? "Not available just now." : "Loading…");

/** How a queue is typed: a bare name is in the server's namespace, which need not be `default`. @param {Queue} queue */
export function spelling({ name, namespace }) {
  const isBare = !name.startsWith(`${namespace}:`);
  return isBare && state.status?.namespace !== namespace ? `${namespace}:${name}` : name;
}

/** The listed queue that is meant by what is typed, even if its name breaks the rules. @param {string} text */
export function listedQueue(text) {
  const isMeant = (/** @type {Queue} */ queue) => [spelling(queue), `default:${queue.name}`].includes(text.trim());
  return allQueues().find((queue) => spelling(queue) === text) ?? allQueues().find(isMeant);
}

/** How the API is told of it. @param {string} text */
export function queueReference(text) {
  const queue = listedQueue(text);
  return queue ? { name: queue.name } : text.trim();
}
