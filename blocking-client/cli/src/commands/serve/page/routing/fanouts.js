// The list of fan-outs: each with its queues, and the controls that change it.

import { onPress, onSubmit } from "../actions.js";
import { pathOf, request } from "../api.js";
import { clone, element, find, say, setText, suggest } from "../dom.js";
import { List } from "../list.js";
import { allQueues, draw, listedQueue, queueReference, refresh, spelling, state } from "../store.js";
import { count } from "../words.js";
import { pickFanout } from "./address.js";
import { addPanel } from "./panel.js";
import { litFirst, queueRow } from "./queues.js";

/** @import {Fanout, Queue} from "../api.js" */

/** @param {Fanout} fanout @param {Queue} queue @param {Element} note */
function memberRow(fanout, queue, note) {
  const row = queueRow("#member-row", queue);
  const unbind = element(".unbind", row.element);
  unbind.ariaLabel = `Unbind ${spelling(queue)} from ${fanout.name}`;
  onPress(unbind, note, async () => {
    await request("POST", pathOf("exchanges", fanout.name, "/unbind"), { queue });
    say(note, `Unbound ${spelling(queue)}.`, "good");
    await refresh();
  });
  return row;
}

/** @param {Fanout} fanout @param {HTMLElement} form @param {Element} note @param {List<Queue>} members */
function setUpBinding(fanout, form, note, members) {
  const input = find("input", HTMLInputElement, form);
  input.ariaLabel = `Queue to bind to ${fanout.name}`;
  element(".bind", form).ariaLabel = `Bind to ${fanout.name}`;
  const offer = () => suggest(element("#queue-names"), allQueues().map(spelling), input.value);
  input.addEventListener("focus", offer);
  input.addEventListener("input", offer);
  onSubmit(form, note, async () => {
    const typed = input.value;
    await request("POST", pathOf("exchanges", fanout.name, "/bind"), { queue: queueReference(typed) });
    if (input.value === typed) input.value = "";
    say(note, `Bound ${typed.trim()}.`, "good");
    members.reveal(listedQueue(typed)?.name ?? typed.trim());
    refresh();
  });
}

/** @param {Fanout} fanout */
function fanoutCard(fanout) {
  const card = clone("#fanout-card");
  const note = element(".note", card);
  const size = element(".size", card);

  const title = element("h3 .name", card);
  setText(title, fanout.name);
  title.addEventListener("click", () => pickFanout(fanout));

  // It asks no question first: only an empty fan-out can be deleted, so nothing is lost.
  const remove = element(".delete", card);
  remove.ariaLabel = `Delete ${fanout.name}`;
  onPress(remove, note, async () => {
    await request("DELETE", pathOf("exchanges", fanout.name));
    say(element("#fanout-note"), `Deleted ${fanout.name}.`, "good");
    await refresh();
  });

  element(".rows", card).ariaLabel = `Queues of ${fanout.name}`;
  /** @type {List<Queue>} */
  const members = new List({
    list: element(".rows", card),
    more: element(".more", card),
    refuge: element("input", card),
    step: 10,
    key: (queue) => queue.name,
    create: (queue) => memberRow(fanout, queue, note),
    onGrow: draw,
  });
  setUpBinding(fanout, element("form", card), note, members);

  /** @param {Fanout} fresh */
  const update = ({ queues }) => {
    setText(size, queues.length ? count(queues.length, "queue") : "no queues");
    members.draw(litFirst(queues, members.limit));
  };
  return { element: card, update };
}

addPanel({
  id: "fanout",
  path: "exchanges",
  step: 20,
  whenEmpty: "No fan-outs yet. A fan-out is a named set of queues.",
  items: () => state.fanouts,
  label: (fanout) => fanout.name,
  create: fanoutCard,
});
