// Requests to the server, and the token that goes with each.

/**
 * @typedef {{name: string, namespace: string}} Queue
 * @typedef {Queue & {
 *   type: string | null, ready: number | null, unacked: number | null, consumers: number | null,
 *   dead_letter_queue: string | null, holds_dead_letters: boolean, dead_letter_queue_of: string[],
 *   expires: boolean, exclusive: boolean, down: boolean,
 * }} QueueStatus
 * @typedef {string | {$base64: string}} Bytes
 * @typedef {{error: string | null, handler: string | null, reason: string | null}} Cause
 * @typedef {Cause & {key: string, count: number, first: number | null, last: number | null}} Group
 * @typedef {Cause & {
 *   key: string, id: Bytes | null, queue: string | null, attempts: number | null, time: number | null,
 * }} Letter
 * @typedef {{
 *   body: Bytes, body_size: number, body_cut: boolean, exchange: Bytes, routing_key: Bytes, redelivered: boolean,
 *   properties: Record<string, unknown> | null, headers: Record<string, unknown> | null, letter?: Letter,
 * }} Message
 * @typedef {{name: string, queues: Queue[]}} Fanout
 * @typedef {{queue: Queue, id: string, confirmed: boolean, error: string | null}} Copy
 * @typedef {{tag: string, copies: Copy[]}} Published
 * @typedef {{namespace: string, demo: boolean, broker: {available: boolean, reason: string | null}}} Status
 */

const KEY = "harebell-token";
const PATIENCE_MS = 60_000;

export class ApiError extends Error {
  /** @param {{code: string, message: string, published?: Published}} error */
  constructor({ code, message, published }) {
    super(message);
    this.code = code;
    this.published = published;
  }

  /** Whether the request may have taken effect, with its answer lost. */
  get isUnanswered() {
    return this.code === "unreachable" || this.code === "repeated";
  }

  /** Whether it tells of a state that will pass. */
  get isOutage() {
    return this.code.endsWith("_unavailable");
  }
}

let token = "";
try {
  token = sessionStorage.getItem(KEY) ?? "";
} catch {
  // The browser forbids storage, so the token lasts until a reload.
}

export const hasToken = () => token !== "";

/** Kept for this tab and this origin, port included, which a cookie would not be. @param {string} text */
export function setToken(text) {
  token = text.trim();
  try {
    sessionStorage.setItem(KEY, token);
  } catch {
    // As above.
  }
}

/** Moves a token from the link into storage, and out of the address bar. */
export function takeTokenFromLink() {
  const given = /^#token=(.*)/.exec(location.hash)?.[1];
  if (given === undefined) return;
  history.replaceState(null, "", location.pathname);
  try {
    setToken(decodeURIComponent(given));
  } catch {
    setToken(given);
  }
}

/**
 * Keeps every digit of an integer that is too large for a number, as one in a header can be.
 * @param {string} _ @param {unknown} value @param {{source?: string}} [context]
 */
function exactly(_, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value) && context?.source;
  return isRounded ? /** @type {any} */ (JSON).rawJSON(context.source) : value;
}

/**
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<{status: number, answer: any}>} Unless the status is that of an error.
 */
export async function answerTo(method, path, body, signal) {
  if (!/^[!-~]+$/.test(token)) throw new ApiError({ code: "unauthorized", message: "the token is wrong" });
  let response, answer;
  try {
    response = await fetch(`api/${path}`, {
      method,
      headers: {
        Authorization: `Bearer ${token}`,
        "Content-Type": "application/json",
        "Harebell-Once": crypto.getRandomValues(new Uint32Array(4)).join("-"),
      },
      body: JSON.stringify(body),
      signal: AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), ...(signal ? [signal] : [])]),
    });
    answer = response.status === 204 ? null : JSON.parse(await response.text(), exactly);
  } catch {
    throw new ApiError({ code: "unreachable", message: "the server does not answer" });
  }
  if (response.ok) return { status: response.status, answer };
  throw new ApiError(answer?.error?.code ? answer.error : { code: "unreachable", message: `HTTP ${response.status}` });
}

/** @param {Parameters<typeof answerTo>} parts */
export const request = async (...parts) => (await answerTo(...parts)).answer;

/**
 * The name goes in the query, since a browser would drop `.` or `..` from a path.
 * @param {"exchanges" | "queues"} kind @param {string} name
 */
export const pathOf = (kind, name, action = "") => `${kind}/-${action}?name=${encodeURIComponent(name)}`;
