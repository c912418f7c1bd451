// Sending a test message, and what became of each of its copies. A receipt with copies to retry stays until it is
// dismissed, whatever is sent later.

import { onPress } from "../actions.js";
import { ApiError, request } from "../api.js";
import { recount } from "../depths.js";
import { clone, element, say, setText } from "../dom.js";
import { List } from "../list.js";
import { spelling } from "../store.js";
import { clock, count, digits, sentence } from "../words.js";

/** @import {Copy, Published} from "../api.js" */

const note = element("#route-note");
const receipts = element("#receipts");

/** @param {Copy} copy */
function copyRow(copy) {
  const row = clone("#copy-row");
  setText(element(".name", row), spelling(copy.queue));
  setText(element(".id", row), copy.id);
  setText(element(".verdict", row), copy.confirmed ? "confirmed" : "not confirmed");
  element(".verdict", row).classList.add(copy.confirmed ? "good" : "bad");
  setText(element(".cause", row), copy.error ? sentence(copy.error) : "");
  return { element: row, update() {} };
}

/** @param {object} target The address, or what to retry. @param {string} body @returns {Promise<Published>} */
async function publish(target, body) {
  try {
    return await request("POST", "publish", { ...target, body });
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    if (error.published) return error.published;
    let why = `Not sent: ${error.message}`;
    if (error.isOutage) why = `Not sent: the broker was not available at ${clock()}`;
    if (error.isUnanswered) why = `It may have been sent: no answer came at ${clock()}. Look before you send it again`;
    throw new Error(why, { cause: error });
  }
}

/** @param {Published} published @param {string} body */
function addReceipt({ tag, copies }, body) {
  const receipt = clone("#receipt");
  const retry = element(".retry", receipt);
  const failed = () => copies.filter((copy) => !copy.confirmed);
  const confirmed = () => copies.filter((copy) => copy.confirmed);
  const drawCopies = () => list.draw([...failed(), ...confirmed()]);
  /** @type {List<Copy>} */
  const list = new List({
    list: element("ul", receipt),
    more: element(".more", receipt),
    refuge: element("#body"),
    step: 10,
    key: (copy) => `${copy.id} ${copy.error}`,
    create: copyRow,
    onGrow: drawCopies,
  });

  function show() {
    drawCopies();
    const isComplete = failed().length === 0;
    if (isComplete && document.activeElement === retry) element("#send").focus();
    element(".choices", receipt).hidden = isComplete;
    receipt.classList.toggle("complete", isComplete);
    const all = count(copies.length, "copy", "copies");
    if (isComplete) say(note, `Sent ${all} at ${clock()}.`, "good");
    else say(note, `${digits(confirmed().length)} of ${all} confirmed.`, "bad");
    recount(copies.map((copy) => copy.queue.name));
  }

  onPress(retry, note, async () => {
    const again = await publish({ retry: { tag, copies: failed() } }, body);
    copies = [...again.copies, ...confirmed()];
    show();
  });
  element(".dismiss", receipt).addEventListener("click", () => {
    element("#send").focus();
    receipt.remove();
  });
  setText(element(".tag", receipt), tag);
  setText(element(".time", receipt), clock());
  receipts.prepend(receipt);
  show();
}

/** @param {object} address @param {string} body */
export async function send(address, body) {
  for (const receipt of receipts.querySelectorAll(".complete")) receipt.remove();
  addReceipt(await publish({ address }, body), body);
}
