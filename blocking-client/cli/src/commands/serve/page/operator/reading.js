// What is read once for each visit to a view, and again on request. It is never polled, and a late answer is dropped.

import { ApiError, pathOf, request } from "../api.js";
import { holdingCount } from "../depths.js";
import { element, say, setText } from "../dom.js";
import { parameter } from "../places.js";
import { isUnlisted, onDraw, state, whyUnloaded } from "../store.js";
import { clock, sentence } from "../words.js";

/** @typedef {(signal: AbortSignal) => Promise<string>} Read Shows what it reads, and gives a note on that. */
/** @typedef {{text: string, isWarning?: boolean}} Obstacle A warning can be overruled. */

/**
 * @param {object} options
 * @param {import("../places.js").View} options.view It has the elements `.reading` and `.again`.
 * @param {Read} options.read
 * @param {(error?: unknown) => void} options.clear Takes away what was shown.
 * @param {() => Obstacle | null} [options.obstacle] Why not to read unasked, if there is a reason.
 * @returns {(how?: Read) => Promise<void>} Reads again.
 */
export function addReading({ view, read, clear, obstacle = () => null }) {
  const note = element(`#view-${view} .reading p`);
  const again = element(`#view-${view} .again`);
  const verb = again.textContent;
  let current = new AbortController();
  /** @type {"due" | "begun" | "awaiting recovery"} */
  let phase = "due";
  let wasTroubled = false;
  /** An outage can fall between two polls, so one more try follows the next listing in any case. */
  let listingAtFailure = state.queues;
  let hasRetried = false;

  async function run(how = read) {
    current.abort();
    const { signal } = (current = new AbortController());
    phase = "begun";
    setText(again, verb);
    say(note, "Reading…");
    try {
      say(note, await how(signal));
      hasRetried = false;
    } catch (error) {
      if (signal.aborted) return;
      const isPassing =
        error instanceof ApiError && (error.isOutage || error.isUnanswered || error.code === "unauthorized");
      if (isPassing) phase = "awaiting recovery";
      listingAtFailure = state.queues;
      say(note, isPassing ? `At ${clock()}: ${sentence(error)}` : sentence(error), "bad");
      clear(error);
    }
  }

  onDraw(view, () => {
    const hasRecovered = !state.problem && (wasTroubled || (!hasRetried && state.queues !== listingAtFailure));
    wasTroubled = state.problem !== null;
    if (phase === "awaiting recovery" && hasRecovered) {
      phase = "due";
      hasRetried = true;
    }
    if (phase !== "due") return;
    const reason = state.queues || isUnlisted() ? obstacle() : { text: whyUnloaded() };
    if (!reason) return void run();
    say(note, reason.text);
    setText(again, reason.isWarning ? "Look anyway" : verb);
  });

  addEventListener("hashchange", () => {
    current.abort();
    phase = "due";
    hasRetried = false;
    clear();
  });
  again.addEventListener("click", () => run());
  return run;
}

/**
 * Has the server work on the messages of the queue that the URL names.
 * @param {string} action @param {object} [body] @param {AbortSignal} [signal]
 */
export function work(action, body, signal) {
  const name = parameter("name");
  return holdingCount(name, request("POST", pathOf("queues", name, action), body, signal));
}

/** Why not to look into the queue that the URL names. @returns {Obstacle | null} */
export function obstacleToLooking() {
  if (isUnlisted()) {
    const text = "The queue's settings are not known, so no look was taken. If it expires, a look puts that off.";
    return { text, isWarning: true };
  }
  const queue = state.queues?.get(parameter("name"));
  if (!queue) return { text: "There is no such queue." };
  if (queue.down) return { text: "The queue is down: its node is away, or most of its replicas are." };
  const text = "This queue is deleted once it is unused. A look counts as a use and puts that off, so none was taken.";
  return queue.expires ? { text, isWarning: true } : null;
}
