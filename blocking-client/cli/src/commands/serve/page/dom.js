// Drawing. Text only ever becomes text nodes, and elements are kept across redraws, so that focus and typing survive.

/** @typedef {"" | "good" | "bad" | "found"} Tone */

/** Characters that show nothing, or that reorder or break the text around them. */
const INVISIBLE = /([\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u;

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [parent]
 * @returns {T}
 */
export function find(selector, type, parent = document) {
  const found = parent.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @param {string} selector @param {ParentNode} [parent] */
export const element = (selector, parent) => find(selector, HTMLElement, parent);

/** @param {string} template */
export const clone = (template) => element("*", document.importNode(find(template, HTMLTemplateElement).content, true));

/** @param {string} className @param {...(string | Node)} content */
export function span(className, ...content) {
  const made = document.createElement("span");
  made.className = className;
  made.append(...content);
  return made;
}

/** @param {string} character */
const codeOf = (character) => `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;

/** Text with its invisible characters spelled out, so that no name can pass for another. @param {string} text */
export const visible = (text) =>
  text.split(INVISIBLE).map((part, index) => (index % 2 ? span("control", codeOf(part)) : part));

/** The same, for text whose line breaks and tabs are its layout. @param {string} text */
export const visibleLines = (text) =>
  text.split(/(\r?\n|\t)/).flatMap((part, index) => (index % 2 ? [part] : visible(part)));

/**
 * Leaves the same words alone, or a live region would be read out again.
 * @param {Element} target
 * @param {string} text
 */
export function setText(target, text) {
  const content = span("", ...visible(text));
  if (target.textContent !== content.textContent) target.replaceChildren(...content.childNodes);
}

/** @param {Element} note @param {string} text @param {Tone} [tone] */
export function say(note, text, tone = "") {
  note.className = `note ${tone}`;
  setText(note, text);
}

/** Offers the first few names that hold what has been typed. @param {Element} list @param {string[]} names */
export function suggest(list, names, typed = "") {
  const offered = names.filter((name) => name.includes(typed.trim()) && !INVISIBLE.test(name)).slice(0, 20);
  list.replaceChildren(...offered.map((name) => new Option("", name)));
}

/** @param {string} className @param {string} text @param {string} [link] */
export function label(className, text, link) {
  const made =
    link === undefined ? span(className) : Object.assign(document.createElement("a"), { className, href: link });
  made.append(...visible(text));
  return made;
}

/** Leaves the same content alone, and with it the focus. @param {Element} target @param {(string | Node)[]} content */
export function setContent(target, content) {
  const fresh = span("", ...content);
  if (!fresh.isEqualNode(target.firstChild)) target.replaceChildren(fresh);
}
