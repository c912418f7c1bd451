// The causes of a queue's dead letters, each a link that narrows the list to it.

import { clone, element, find, setText } from "../dom.js";
import { linkWith, parameter } from "../places.js";
import { digits, moment } from "../words.js";
import { causeOf } from "./message.js";

/** @import {Group} from "../api.js" */

const list = element("#groups");

/** @param {Group} group */
function details({ handler, first, last }) {
  const times = first && last && (first === last ? moment(last) : `${moment(first)} to ${moment(last)}`);
  return [handler && `handler ${handler}`, times].filter(Boolean).join(", ");
}

/** @param {string} key @param {number} count @param {string} cause */
function groupRow(key, count, cause, more = "") {
  const row = clone("#group");
  const link = find("a", HTMLAnchorElement, row);
  link.href = linkWith({ group: key, many: "" });
  link.ariaCurrent = key === parameter("group") ? "true" : null;
  setText(element(".figure", row), digits(count));
  setText(element(".error", row), cause);
  setText(element(".quiet", row), more);
  return row;
}

/** @param {{total: number, groups: Group[]}} summary */
export function showGroups({ total, groups }) {
  const hadFocus = list.contains(document.activeElement);
  const rows = groups.map((group) => groupRow(group.key, group.count, causeOf(group), details(group)));
  list.replaceChildren(groupRow("", total, "Any cause"), ...rows);
  if (hadFocus) element(list.querySelector("[aria-current]") ? "[aria-current]" : "a", list).focus();
}

export const clearGroups = () => list.replaceChildren();
