// What the panels of queues and of fan-outs share: a count, a filter, a form that creates, and a list.

import { onSubmit } from "../actions.js";
import { answerTo } from "../api.js";
import { element, find, say, setText } from "../dom.js";
import { List } from "../list.js";
import { draw, onDraw, refresh, whyUnloaded } from "../store.js";
import { digits } from "../words.js";

/** @import {Row} from "../list.js" */

/**
 * @template {{name: string}} T
 * @param {object} options
 * @param {"queue" | "fanout"} options.id What the ids of its elements are made from.
 * @param {string} options.path Where a new item is posted.
 * @param {number} options.step How many items are drawn at a time.
 * @param {string} options.whenEmpty
 * @param {() => T[] | null} options.items
 * @param {(item: T) => string} options.label
 * @param {(item: T) => Row<T>} options.create
 * @param {(items: T[], limit: number) => T[]} [options.arrange]
 */
export function addPanel({ id, path, step, whenEmpty, items, label, create, arrange = (items) => items }) {
  const filter = find(`#${id}-filter`, HTMLInputElement);
  const name = find(`#new-${id} input`, HTMLInputElement);
  const note = element(`#${id}-note`);
  /** @type {List<T>} */
  const list = new List({
    list: element(`#${id}s`),
    more: element(`#more-${id}s`),
    refuge: element(`#${id}s-title`),
    step,
    key: (item) => item.name,
    create,
    onGrow: draw,
  });

  const part = () => filter.value.trim().toLowerCase();
  const passes = (/** @type {T} */ item) => label(item).toLowerCase().includes(part());

  onDraw("route", () => {
    const all = items();
    const kept = all?.filter(passes) ?? [];
    list.draw(arrange(kept, list.limit));

    const share = part() ? `${digits(kept.length)} of ` : "";
    setText(element(`#${id}-count`), all ? share + digits(all.length) : "");
    const empty = all?.length ? "No name has that in it." : whenEmpty;
    setText(element(`#no-${id}s`), !all ? whyUnloaded() : kept.length ? "" : empty);
  });

  filter.addEventListener("input", draw);

  onSubmit(element(`#new-${id}`), note, async () => {
    const typed = name.value;
    const { status, answer } = await answerTo("POST", path, { name: typed.trim() });
    if (name.value === typed) name.value = "";
    if (!passes(answer)) filter.value = "";
    list.reveal(answer.name);
    if (status === 201) say(note, `Created ${label(answer)}.`, "good");
    else say(note, `${label(answer)} is there already.`);
    refresh();
  });
}
