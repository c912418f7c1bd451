// The queues that hold dead letters, and how many there are in all.

import { knownDepth, shownDepth } from "../depths.js";
import { clone, element, label, setText } from "../dom.js";
import { List } from "../list.js";
import { linkTo } from "../places.js";
import { allQueues, draw, onDraw, state, whyUnloaded } from "../store.js";
import { digits, someOf } from "../words.js";
import { setFigure, sum } from "./figures.js";

/** @import {QueueStatus} from "../api.js" */

const holders = () => allQueues().filter((queue) => queue.holds_dead_letters);

/** @type {List<QueueStatus>} */
const list = new List({
  list: element("#holders"),
  more: element("#more-holders"),
  refuge: element("#view-dead h2"),
  step: 50,
  key: (queue) => queue.name,
  create({ name }) {
    const row = clone("#holder-row");
    element("p", row).prepend(label("name", name, linkTo("letters", { name })));
    /** @param {QueueStatus} queue */
    const update = (queue) => {
      const sources = queue.dead_letter_queue_of;
      setText(element(".quiet", row), sources.length ? ` from ${someOf(sources)}` : "");
      setFigure(element(".figure", row), shownDepth(queue));
    };
    return { element: row, update };
  },
  onGrow: draw,
});

onDraw("dead", () => {
  const queues = holders().sort((one, other) => (knownDepth(other) ?? 0) - (knownDepth(one) ?? 0));
  list.draw(queues);
  setText(
    element("#no-holders"),
    !state.queues ? whyUnloaded() : queues.length ? "" : "There is no dead-letter queue.",
  );
});

onDraw("always", () => {
  const total = sum(holders(), knownDepth);
  setText(element("#dead-badge"), total ? digits(total) : "");
});
