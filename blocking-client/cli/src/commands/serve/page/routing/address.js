// The address: which queues it matches as it is typed.

import { onSubmit } from "../actions.js";
import { ApiError, request } from "../api.js";
import { element, find, say, suggest } from "../dom.js";
import { onArrival, parameter, remember } from "../places.js";
import { allQueues, draw, listedQueue, onDraw, queueReference, serially, spelling, state } from "../store.js";
import { count, sentence, someOf } from "../words.js";
import { showSending } from "./parts.js";
import { send } from "./receipt.js";

/** @import {Fanout, Queue} from "../api.js" */

/** @type {Record<string, {example: string, meaning: string}>} */
const KINDS = {
  direct: { example: "a queue's name", meaning: "Reaches exactly one queue." },
  topic: { example: "such as orders.eu", meaning: "Reaches every queue whose name starts with these whole segments." },
  fanout: { example: "a fan-out's name", meaning: "Reaches every queue that is bound to the fan-out." },
};

/** An address that matches nothing makes the server list the queues afresh, so not every key asks. */
const PAUSE_MS = 120;
let pause = 0;

const input = find("#address", HTMLInputElement);
const verdict = element("#matches");

/** The names of the queues that the address matches. @type {Set<string>} */
export let matches = new Set();

/** What was chosen from a list, until the text is edited: a field can't hold every name. @type {string | null} */
let picked = null;

const kind = () => find("#kinds :checked", HTMLInputElement).value;
const typed = () => picked ?? input.value;
const isBlank = () => picked === null && input.value.trim() === "";

function address() {
  const text = typed();
  if (kind() === "direct") return { direct: queueReference(text) };
  if (kind() === "topic") return { topic: text.trim() };
  return { fanout: state.fanouts?.some(({ name }) => name === text) ? { name: text } : text.trim() };
}

/** @param {Queue[]} queues @param {string} words @param {import("../dom.js").Tone} tone */
function showMatches(queues, words, tone) {
  matches = new Set(queues.map((queue) => queue.name));
  say(verdict, words, tone);
  element("#view-route").classList.remove("asking");
  draw();
}

/** @param {{queues: Queue[], remark: string | null}} answer */
function describe({ queues, remark }) {
  const found = `${count(queues.length, "queue matches", "queues match")}: ${someOf(queues.map(spelling))}`;
  if (remark) return queues.length ? `${found}. ${sentence(remark)}` : sentence(remark);
  return queues.length ? found : "No queue matches.";
}

/** The server would ask a direct address's queue whether it exists, which keeps one that expires alive. */
async function findMatches() {
  const listed = kind() === "direct" && listedQueue(typed());
  return listed ? { queues: [listed], remark: null } : request("POST", "preview", { address: address() });
}

const preview = serially(async () => {
  if (isBlank() || !state.queues) return;
  const asked = kind() + typed();
  const answer = await findMatches().catch((error) => error);
  // If more was typed meanwhile, another run follows.
  if (asked !== kind() + typed()) return;
  if (!(answer instanceof ApiError)) {
    showMatches(answer.queues, describe(answer), answer.queues.length ? "found" : "");
  } else if (answer.isOutage || answer.isUnanswered) {
    showMatches([], "What matches is not known just now.", "");
  } else {
    // Half of a name is no mistake.
    const isUnfinished = answer.code.startsWith("missing") || /[.:]$/.test(asked);
    showMatches([], sentence(answer), isUnfinished ? "" : "bad");
  }
});

function offerNames() {
  const fanouts = kind() === "fanout" ? (state.fanouts ?? []) : [];
  const names = kind() === "direct" ? allQueues().map(spelling) : fanouts.map(({ name }) => name);
  suggest(element("#address-names"), names, input.value);
}

function onChange() {
  const { example = "", meaning = "" } = KINDS[kind()] ?? {};
  input.placeholder = example;
  remember({ kind: kind(), address: typed() });
  offerNames();
  say(element("#route-note"), "");
  clearTimeout(pause);
  element("#view-route").classList.add("asking");
  if (isBlank()) return showMatches([], meaning, "");
  pause = setTimeout(preview, PAUSE_MS);
  draw();
}

/** @param {string} newKind @param {string} text */
function setAddress(newKind, text) {
  find(`#kinds [value=${Object.hasOwn(KINDS, newKind) ? newKind : "topic"}]`, HTMLInputElement).checked = true;
  input.value = text;
  picked = text || null;
  onChange();
}

/** @param {string} newKind @param {string} text */
function pick(newKind, text) {
  setAddress(newKind, text);
  showSending();
  input.focus();
}

/** @param {Queue} queue */
export const pickQueue = (queue) => pick("direct", spelling(queue));

/** @param {Fanout} fanout */
export const pickFanout = (fanout) => pick("fanout", fanout.name);

onSubmit(element("#route"), element("#route-note"), () => send(address(), find("#body", HTMLTextAreaElement).value));

input.addEventListener("input", () => {
  picked = null;
  onChange();
});
input.addEventListener("focus", offerNames);
element("#kinds").addEventListener("change", onChange);
onArrival("route", () => setAddress(parameter("kind"), parameter("address")));

// What matches can change with each listing.
let previewed = state.queues;
onDraw("route", () => {
  if (previewed !== state.queues) preview();
  previewed = state.queues;
});
