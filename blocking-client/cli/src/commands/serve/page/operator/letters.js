// The dead letters in one queue: searching them, and replaying or dropping the chosen ones. A change names each letter
// by its key, so it never takes one that arrived after the question was asked.

import { shownDepth } from "../depths.js";
import { element, find, setText } from "../dom.js";
import { currentView, linkTo, linkWith, onArrival, parameter, remember } from "../places.js";
import { onDraw, state } from "../store.js";
import { clock, count, digits, someOf } from "../words.js";
import { choice, chooseAll, offer } from "./choice.js";
import { confirm, onChange, tell } from "./confirm.js";
import { clearGroups, showGroups } from "./groups.js";
import { causeOf } from "./message.js";
import { addReading, obstacleToLooking, work } from "./reading.js";

/** @import {Group, Letter} from "../api.js" */

const FEW = 50;
const MANY = 200;
const UNKNOWN = {
  text:
    "This queue is not known to hold dead letters. A look goes through all its messages, " +
    "and in a quorum queue may replace each by a copy.",
  isWarning: true,
};

const text = find("#search input", HTMLInputElement);
const more = element("#more-letters");
/** The queue and the text that the groups on the page are for. */
let grouped = "";

const subject = () => JSON.stringify([parameter("name"), parameter("text")]);
const search = () => ({ text: parameter("text"), group: parameter("group") || null });

/** @param {AbortSignal} signal */
async function read(signal) {
  /** @type {{total: number, groups: Group[], timed_out: boolean}} */
  const summary = await work("/dead/summary", { text: parameter("text") }, signal);
  showGroups(summary);
  grouped = subject();
  const wanted = parameter("many") ? MANY : FEW;
  const { messages, timed_out } = await work("/dead/list", { ...search(), count: wanted }, signal);
  const { group } = search();
  const total = group ? (summary.groups.find(({ key }) => key === group)?.count ?? 0) : summary.total;
  offer(messages, total);
  more.hidden = messages.length !== FEW || total <= FEW || wanted === MANY;

  const share = messages.length < total ? `The oldest ${digits(messages.length)} of ` : "";
  const found = total
    ? share + count(total, "letter")
    : parameter("text") || group
      ? "No letter matched"
      : "No letters";
  const cut = summary.timed_out || timed_out ? " Time ran out before the end of the queue, so there may be more." : "";
  return `${found} at ${clock()}.${cut}`;
}

const look = addReading({
  view: "letters",
  read,
  obstacle: () => obstacleToLooking() ?? (state.queues?.get(parameter("name"))?.holds_dead_letters ? null : UNKNOWN),
  clear(error) {
    offer([], 0);
    more.hidden = true;
    if (error || grouped !== subject()) clearGroups();
  },
});

/**
 * The keys of the letters that the look counted. They are the oldest, so any further ones have arrived since.
 * @param {number} total
 */
async function keysOfAll(total) {
  tell("Counting the letters…");
  /** @type {{keys: string[], at_limit: boolean, timed_out: boolean}} */
  const { keys, at_limit, timed_out } = await work("/dead/keys", search());
  return { keys: keys.slice(0, total), isPart: keys.length < total && (at_limit || timed_out) };
}

/** What is chosen, and how to say so. Null if that is nothing, or if the view has changed meanwhile. */
async function chosen() {
  const [{ letters, hasUnshown, total }, place] = [choice(), location.hash];
  const { keys, isPart } = hasUnshown ? await keysOfAll(total) : { keys: letters.map(({ key }) => key), isPart: false };
  tell(keys.length ? "" : letters.length ? "These letters are no longer there." : "Choose some letters first.");
  if (keys.length === 0 || place !== location.hash) return null;

  const distinct = (/** @type {(letter: Letter) => string | null} */ pick) => [
    ...new Set(letters.flatMap((letter) => pick(letter) ?? [])),
  ];
  const causes = someOf(distinct((letter) => `“${causeOf(letter).slice(0, 120)}”`));
  const facts = [
    `${hasUnshown ? "Those that are shown" : "They"} failed with ${causes}.`,
    hasUnshown && `Only ${digits(letters.length)} of them are shown.`,
    isPart && "These are the oldest that match. Do it again for the rest.",
  ];
  const queues = distinct((letter) => letter.queue);
  const origins = queues.length ? `${hasUnshown ? ", such as" : ":"} ${someOf(queues)}` : "";
  const hasStrays = letters.some((letter) => letter.queue === null);
  return { keys, facts, origins, hasStrays, amount: count(keys.length, "letter") };
}

/** @param {"replay" | "drop"} verb @param {string} done @param {{keys: string[], to?: string}} body */
async function takeOut(verb, done, body) {
  const name = parameter("name");
  tell(`Working on ${count(body.keys.length, "letter")} of ${name}…`);
  // The server stops the work if the page goes, and nothing would tell how far it got.
  const askFirst = (/** @type {Event} */ event) => event.preventDefault();
  addEventListener("beforeunload", askFirst);
  try {
    const { removed, timed_out } = await work(`/dead/${verb}`, body);
    chooseAll(false);
    const why = timed_out ? "Time ran out, and the rest stay." : "Someone else has taken the others, or holds them.";
    if (removed === body.keys.length) tell(`${done} ${count(removed, "letter")} of ${name}.`, "good");
    else tell(`${done} ${digits(removed)} of ${count(body.keys.length, "letter")} of ${name}. ${why}`, "bad");
  } finally {
    removeEventListener("beforeunload", askFirst);
    // Even after a failure, some may have left.
    if (currentView() === "letters" && name === parameter("name")) look();
  }
}

onChange(element("#replay"), async () => {
  const letters = await chosen();
  if (!letters) return;
  const { keys, amount, origins, hasStrays } = letters;
  const facts = [
    ...letters.facts,
    `Each goes back to the queue that it came from${origins}.`,
    hasStrays && "Not every letter says which queue that is. One whose queue can't be found stays here.",
    `It leaves ${parameter("name")} only once its copy is confirmed.`,
  ];
  const answer = await confirm({ title: `Replay ${amount}?`, facts, verb: "Replay", asksForTarget: true });
  if (!answer) return;
  const to = state.queues?.has(answer.target) ? answer.target : answer.target.trim();
  await takeOut("replay", "Replayed", to ? { keys, to } : { keys });
});

onChange(element("#drop"), async () => {
  const letters = await chosen();
  if (!letters) return;
  const { keys, amount } = letters;
  const facts = [`${amount} of ${parameter("name")} will be lost.`, ...letters.facts];
  if (await confirm({ title: `Drop ${amount}?`, facts, verb: "Drop", destroys: true })) {
    await takeOut("drop", "Dropped", { keys });
  }
});

element("#search").addEventListener("submit", (event) => {
  event.preventDefault();
  if (text.value.trim() === parameter("text")) look();
  else location.assign(linkWith({ text: text.value.trim(), group: "", many: "" }));
});

more.addEventListener("click", async () => {
  remember({ many: "yes" });
  await look();
  (element("#letters").children[FEW]?.querySelector("input") ?? text).focus();
});

onArrival("letters", () => (text.value = parameter("text")));

onDraw("letters", () => {
  const name = parameter("name");
  const depth = shownDepth(state.queues?.get(name));
  setText(element("#view-letters h2"), name || "No queue is named");
  setText(element("#letter-count"), depth === null ? "" : count(depth, "dead letter"));
  find("#to-queue", HTMLAnchorElement).href = linkTo("queue", { name });
});
