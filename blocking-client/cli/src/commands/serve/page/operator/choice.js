// Which of the dead letters on the page are chosen.

import { clone, element, find, setText } from "../dom.js";
import { digits } from "../words.js";
import { messageRow } from "./message.js";

/** @import {Letter, Message} from "../api.js" */

const all = find("#choose-all", HTMLInputElement);

/** @type {{box: HTMLInputElement, letter: Letter}[]} */
let rows = [];
/** How many match the search, shown or not. */
let total = 0;

/** The ticked letters, whether those that match but are not shown are chosen too, and how many match. */
export const choice = () => ({
  letters: rows.filter(({ box }) => box.checked).map(({ letter }) => letter),
  hasUnshown: all.checked && total > rows.length,
  total,
});

function show() {
  const chosen = all.checked ? total : choice().letters.length;
  all.indeterminate = !all.checked && chosen > 0;
  setText(element("#choose-all + span"), `All ${digits(total)}`);
  setText(element("#chosen"), chosen ? `${digits(chosen)} chosen` : "None chosen");
  for (const button of element("#choice").querySelectorAll("button")) button.ariaDisabled = String(chosen === 0);
}

/** @param {boolean} isChosen */
export function chooseAll(isChosen) {
  for (const { box } of rows) box.checked = isChosen;
  all.checked = isChosen;
  show();
}

/** A letter that was ticked stays so. @param {Message[]} messages @param {number} matching */
export function offer(messages, matching) {
  const ticked = choice().letters.map(({ key }) => key);
  rows = [];
  total = Math.max(matching, messages.length);
  element("#letters").replaceChildren();
  for (const [index, message] of messages.entries()) {
    const row = messageRow(message, index);
    row.prepend(clone("#tick"));
    const box = find("input", HTMLInputElement, row);
    box.ariaLabel = `Choose letter ${index + 1}`;
    // Letters that are alike have one key, so each tick is used once.
    const tick = ticked.indexOf(message.letter?.key ?? "");
    box.checked = tick >= 0;
    if (box.checked) ticked.splice(tick, 1);
    if (message.letter) rows.push({ box, letter: message.letter });
    element("#letters").append(row);
  }
  all.checked = total > 0 && choice().letters.length === total;
  if (rows.length === 0 && element("#choice").contains(document.activeElement)) element("#view-letters h2").focus();
  element("#choice").hidden = rows.length === 0;
  show();
}

all.addEventListener("change", () => chooseAll(all.checked));
element("#letters").addEventListener("change", () => {
  all.checked = choice().letters.length === total;
  show();
});
