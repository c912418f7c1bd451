// The settings that would lose messages, as `harebell check` finds them.

import { request } from "../api.js";
import { clone, element, label } from "../dom.js";
import { List } from "../list.js";
import { linkTo } from "../places.js";
import { clock, count } from "../words.js";
import { addReading } from "./reading.js";

/** @typedef {{queue: string, problem: string, fix: string}} Finding */

/** @type {Finding[]} */
let findings = [];

/** What is in backquotes is the name of a setting. @param {string} text */
const withCode = (text) => text.split(/`([^`]+)`/).map((part, index) => label(index % 2 ? "setting" : "", part));

/** @type {List<Finding>} */
const list = new List({
  list: element("#findings"),
  more: element("#more-findings"),
  refuge: element("#view-check h2"),
  step: 50,
  key: (finding) => JSON.stringify(finding),
  create({ queue, problem, fix }) {
    const card = clone("#finding");
    element("h3", card).append(label("name", queue, linkTo("queue", { name: queue })));
    element(".problem", card).append(...withCode(problem));
    element(".fix", card).append(...withCode(fix));
    return { element: card, update() {} };
  },
  onGrow: () => list.draw(findings),
});

addReading({
  view: "check",
  async read(signal) {
    ({ findings } = await request("GET", "findings", undefined, signal));
    list.draw(findings);
    return `${findings.length ? count(findings.length, "finding") : "Nothing found"} at ${clock()}.`;
  },
  clear: () => list.draw([]),
});
