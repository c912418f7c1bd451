// JSON laid out for reading. Only white space changes: parsing and printing it again would round a long number, reorder
// keys and drop one that is repeated.

import { span, visible } from "../dom.js";

const TOKEN = /"(?:[^"\\]|\\.)*(?:"|\\?$)|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:]+/g;
const MAX_INDENT = 16;

/** @param {string} text */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Whether they start an object or an array. The last may have been cut in two. @param {string[]} tokens */
const startsAsJson = (tokens) =>
  ["{", "["].includes(tokens[0] ?? "") &&
  tokens.slice(0, -1).every((token) => "{}[],:".includes(token) || isJson(token));

/**
 * @param {string} text
 * @param {boolean} [isCut] Whether it is only the start of the text.
 * @returns {(string | Node)[] | null} Null if it is not JSON.
 */
export function formatJson(text, isCut = false) {
  // Programs on .NET often put a byte order mark first.
  const json = text.replace(/^\uFEFF/, "");
  const tokens = json.match(TOKEN) ?? [];
  if (!(isCut ? startsAsJson(tokens) : isJson(json))) return null;
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(Math.max(depth, 0), MAX_INDENT))}`;
  return tokens.map((token, index) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (token === "{" || token === "[" || token === ",") return token + newLine();
    if (token === "}" || token === "]") return newLine() + token;
    if (token === ":") return ": ";
    if (!token.startsWith('"')) return span("json-value", ...visible(token.replace(/\s/g, "")));
    return span(tokens[index + 1] === ":" ? "json-key" : "json-text", ...visible(token));
  });
}
