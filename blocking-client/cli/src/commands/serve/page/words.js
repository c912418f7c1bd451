// Numbers, times and errors as text.

/** @param {unknown} error Or its text. */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  const capitalized = /^\w+:\/\//.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1);
  return capitalized + (/[.?]$/.test(text) ? "" : ".");
}

/** @param {number} number */
export const digits = (number) => number.toLocaleString("en");

/** @param {number} number @param {string} one */
export const count = (number, one, many = `${one}s`) => `${digits(number)} ${number === 1 ? one : many}`;

/** The first few. @param {string[]} names */
export const someOf = (names) =>
  names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${digits(names.length - 3)} more` : "");

/** The time of day, in the browser's zone. */
export const clock = () => new Date().toLocaleTimeString("en-GB");

/** In the browser's zone, and with its date unless that is today. @param {number} seconds Since 1970. */
export function moment(seconds) {
  const time = new Date(seconds * 1000);
  if (Number.isNaN(time.getTime())) return String(seconds);
  if (time.toDateString() === new Date().toDateString()) return time.toLocaleTimeString("en-GB");
  return time.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
}
