// One queue: its counts, its first messages, and purging or deleting it.

import { ApiError, pathOf, request } from "../api.js";
import { element, find, setText } from "../dom.js";
import { currentView, linkTo, parameter, remember } from "../places.js";
import { isUnlisted, onDraw, refresh, spelling, state } from "../store.js";
import { clock, count, digits, someOf } from "../words.js";
import { confirm, onChange, tell } from "./confirm.js";
import { showFigures } from "./figures.js";
import { messageRow } from "./message.js";
import { addReading, obstacleToLooking, work } from "./reading.js";

/** @import {Message} from "../api.js" */

const FEW = 20;
const MANY = 200;

const view = element("#view-queue");
const messages = element("#messages");
const more = element("#more-messages");
const byCopy = element("#by-copy");

/** @param {string} name */
const isShown = (name) => currentView() === "queue" && name === parameter("name");
const isStream = () => state.queues?.get(parameter("name"))?.type === "stream";

/** @param {AbortSignal} signal */
async function peek(signal, by_copy = false) {
  const wanted = parameter("many") ? MANY : FEW;
  /** @type {{messages: Message[], at_limit: boolean, timed_out: boolean}} */
  const answer = await work("/peek", { count: wanted, by_copy }, signal);
  messages.replaceChildren(...answer.messages.map(messageRow));
  messages.querySelector("details")?.setAttribute("open", "");
  more.hidden = answer.messages.length !== FEW || wanted === MANY;
  byCopy.hidden = !by_copy;
  if (answer.messages.length === 0) return `No message was ready at ${clock()}.`;
  const which = `${answer.at_limit || answer.timed_out ? "The first " : ""}${count(answer.messages.length, "message")}`;
  if (isStream()) return `${which} at ${clock()}.`;
  return `${which} at ${clock()}. They stay in the queue, ${by_copy ? "as copies" : "marked as redelivered"}.`;
}

const look = addReading({
  view: "queue",
  read: peek,
  obstacle: obstacleToLooking,
  clear(error) {
    messages.replaceChildren();
    more.hidden = true;
    byCopy.hidden = !(error instanceof ApiError && error.code === "needs_copies");
  },
});

more.addEventListener("click", async () => {
  remember({ many: "yes" });
  await look();
  (messages.children[FEW]?.querySelector("summary") ?? element("h2", view)).focus();
});

onChange(byCopy, async () => {
  const facts = [
    "Each message is replaced by a confirmed copy, so none is lost.",
    "Its delivery count and its time to live start again.",
    "If the queue has consumers, the order of the messages may change.",
  ];
  const title = `Look into ${parameter("name")} by copy?`;
  if (await confirm({ title, facts, verb: "Look by copy" })) await look((signal) => peek(signal, true));
});

/** @param {number | null} unacked It may be some seconds old. */
const held = (unacked) => `any messages that consumers hold${unacked ? `, about ${digits(unacked)}` : ""}`;

/** The queue with its exact counts, unless the view has changed meanwhile. */
async function freshQueue() {
  const name = parameter("name");
  /** @type {{ready: number, consumers: number}} */
  const { ready, consumers } = await request("GET", pathOf("queues", name));
  if (!isShown(name)) return null;
  const { unacked = null, dead_letter_queue_of: sources = [] } = state.queues?.get(name) ?? {};
  const loss =
    ready === 0 && consumers === 0
      ? "No message is ready, unless this is a quorum queue that has no leader just now. Any that are will be lost."
      : `${count(ready, "ready message")} will be lost.`;
  return { name, unacked, sources, consumers, loss };
}

onChange(element("#purge"), async () => {
  const queue = await freshQueue();
  if (!queue) return;
  const { name, loss, unacked } = queue;
  const facts = [loss, "So will any that arrive before you confirm.", `The queue stays, with ${held(unacked)}.`];
  if (!(await confirm({ title: `Purge ${name}?`, facts, verb: "Purge", destroys: true }))) return;
  const { removed } = await work("/purge");
  tell(`Purged ${count(removed, "message")} from ${name}.`, "good");
  if (isShown(name)) look();
});

onChange(element("#delete-queue"), async () => {
  const queue = await freshQueue();
  if (!queue) return;
  const { name, loss, unacked, consumers, sources } = queue;
  const facts = [
    loss,
    (consumers > 0 || Boolean(unacked)) && `So will ${held(unacked)}.`,
    consumers > 0 && `${count(consumers, "consumer")} will be cancelled.`,
    sources.length > 0 && `The dead letters of ${someOf(sources)} will have nowhere to go.`,
    "The queue and its bindings will be gone.",
  ];
  if (!(await confirm({ title: `Delete ${name}?`, facts, verb: "Delete", destroys: true }))) return;
  const { removed } = await request("DELETE", pathOf("queues", name));
  tell(`Deleted ${name}, with ${count(removed, "ready message")}.`, "good");
  await refresh();
  if (isShown(name)) location.replace(linkTo("queues"));
});

onDraw("queue", () => {
  const name = parameter("name");
  const queue = state.queues?.get(name);
  setText(element("h2", view), name || "No queue is named");
  for (const part of [".tiles", ".marks"]) element(part, view).hidden = !queue;
  element(".choices", view).hidden = !queue && !isUnlisted();
  if (queue) showFigures(view, queue);
  find("#to-letters", HTMLAnchorElement).href = linkTo("letters", { name });
  const sending = find("#to-sending", HTMLAnchorElement);
  sending.hidden = !queue;
  if (queue) sending.href = linkTo("route", { kind: "direct", address: spelling(queue) });
  element("#purge").hidden = element("#to-letters").hidden = isStream();
  setText(element("#to-letters"), queue?.holds_dead_letters ? "Group, replay or drop" : "Read as dead letters");
});
