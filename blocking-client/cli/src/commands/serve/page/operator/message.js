// One message: a line that opens to its body, properties and headers.

import { clone, element, find, setText, visibleLines } from "../dom.js";
import { count, moment } from "../words.js";
import { formatJson } from "./json.js";

/** @import {Bytes, Cause, Message} from "../api.js" */

const PREVIEW_LENGTH = 200;

/** @param {Bytes} bytes */
const textOf = (bytes) => (typeof bytes === "string" ? bytes : `Base64: ${bytes.$base64}`);

/** What can be read of a body that is not UTF-8, if that is most of it, as with Latin-1. @param {Bytes} body */
function readablePart(body) {
  if (typeof body === "string") return null;
  const bytes = atob(body.$base64);
  const unreadable = /[^\t\n\r -~]/g;
  return (bytes.match(unreadable)?.length ?? 0) < bytes.length / 3 ? bytes.replace(unreadable, "·") : null;
}

/** @param {Cause} cause */
export const causeOf = ({ error, reason }) => error ?? (reason ? `The broker's reason: ${reason}` : "No cause given");

/** A body can have more parts than a call takes arguments. @param {Element} target @param {(string | Node)[]} parts */
function fill(target, parts) {
  for (const part of parts) target.append(part);
}

/** @param {HTMLElement} section @param {Record<string, unknown>} fields */
function showFields(section, fields) {
  for (const [name, value] of Object.entries(fields)) {
    const field = clone("#field");
    setText(element("dt", field), name);
    const json = typeof value === "string" ? null : formatJson(JSON.stringify(value));
    fill(element("dd", field), json ?? visibleLines(String(value)));
    element("dl", section).append(field);
  }
  section.hidden = Object.keys(fields).length === 0;
}

/** @param {Message} message */
function history({ exchange, routing_key, redelivered, letter }) {
  const { error, handler, reason, attempts, queue, time } = letter ?? {};
  const fields = { error, handler, reason, attempts, "from queue": queue, died: time ? moment(time) : null };
  const address = { exchange: textOf(exchange) || "(default)", "routing key": textOf(routing_key), redelivered };
  return { ...Object.fromEntries(Object.entries(fields).filter(([, value]) => (value ?? null) !== null)), ...address };
}

/** @param {HTMLElement} row @param {Message} message */
function showContent(row, message) {
  const { body, body_size, body_cut, properties, headers } = message;
  const json = typeof body === "string" ? formatJson(body, body_cut) : null;
  fill(element("pre", row), json ?? visibleLines(typeof body === "string" ? body : body.$base64));
  const form = json ? "JSON" : typeof body === "string" ? "text" : "not text, shown as Base64";
  setText(element(".form", row), `${count(body_size, "byte")}, ${form}${body_cut ? "; only the start is shown" : ""}`);
  const readable = readablePart(body);
  element(".readable", row).hidden = readable === null;
  fill(element(".readable pre", row), visibleLines(readable ?? ""));
  showFields(element(".history", row), history(message));
  showFields(element(".properties", row), properties ?? { fault: "They can't be decoded." });
  showFields(element(".headers", row), headers ?? {});
}

/** The content is drawn when it is first opened. @param {Message} message @param {number} index */
export function messageRow(message, index) {
  const row = clone("#message");
  const { body, letter, properties } = message;
  const id = /** @type {Bytes | undefined} */ (letter?.id ?? properties?.message_id);
  setText(element(".number", row), `${index + 1}`);
  setText(element(".title", row), id ? textOf(id) : "");
  setText(element(".aside", row), letter?.time ? moment(letter.time) : count(message.body_size, "byte"));
  const preview = readablePart(body) ?? textOf(body);
  setText(element(".preview", row), preview.slice(0, PREVIEW_LENGTH).replace(/\s+/g, " ") || "(empty)");
  setText(element(".cause", row), letter ? causeOf(letter).slice(0, PREVIEW_LENGTH).replace(/\s+/g, " ") : "");
  find("details", HTMLDetailsElement, row).addEventListener("toggle", () => showContent(row, message), { once: true });
  return row;
}
