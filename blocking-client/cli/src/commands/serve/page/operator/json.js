// JSON laid out for reading. Only white space changes: parsing and printing it again would round a long number, reorder
// keys and drop one that is repeated.

import { span, visible } from "../dom.js";

const TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:]+/g;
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

/** @param {string} text @returns {(string | Node)[] | null} Null if it is not JSON. */
export function formatJson(text) {
  if (!isJson(text)) return null;
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  const tokens = text.match(TOKEN) ?? [];
  return tokens.map((token, index) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (token === "{" || token === "[" || token === ",") return token + newLine();
    if (token === "}" || token === "]") return newLine() + token;
    if (token === ":") return ": ";
    if (!token.startsWith('"')) return span("json-value", token.replace(/\s/g, ""));
    return span(tokens[index + 1] === ":" ? "json-key" : "json-text", ...visible(token));
  });
}
