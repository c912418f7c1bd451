// A list that draws its first items, and more on request. A row is kept for as long as its item is.

import { setText } from "./dom.js";
import { digits } from "./words.js";

const ROWS_IN_VIEW = 5;

/** @param {Element | undefined} row */
const controlOf = (row) => /** @type {HTMLElement | null} */ (row?.querySelector("button, a"));

/** @template T */
export class List {
  /** @type {Map<string, Row<T>>} */
  #rows = new Map();
  #options;
  #limit;
  /** @type {string | null} */
  #revealed = null;

  /**
   * @param {object} options
   * @param {HTMLElement} options.list
   * @param {HTMLElement} options.more The button that shows more.
   * @param {HTMLElement} options.refuge Takes the focus from the last row to go.
   * @param {number} options.step
   * @param {(item: T) => string} options.key
   * @param {(item: T) => Row<T>} options.create
   * @param {() => void} options.onGrow Must draw the list again.
   */
  constructor(options) {
    this.#options = options;
    this.#limit = options.step;
    options.more.addEventListener("click", () => {
      const first = this.#limit;
      this.#limit += options.step;
      options.onGrow();
      (controlOf(options.list.children[first]) ?? (options.more.hidden ? options.refuge : null))?.focus();
    });
  }

  get limit() {
    return this.#limit;
  }

  /** Keeps an item in view from the next drawing on: at the top, if its place is far down. @param {string} key */
  reveal(key) {
    this.#revealed = key;
  }

  /** @param {T[]} items */
  draw(items) {
    const { list, more, refuge, step, key, create } = this.#options;
    const focused = document.activeElement;
    const place = [...list.children].findIndex((row) => row.contains(focused));

    const rows = new Map();
    const revealed = items.findIndex((item) => key(item) === this.#revealed);
    const lifted = revealed < ROWS_IN_VIEW ? [] : items.slice(revealed, revealed + 1);
    for (const item of [...lifted, ...items.filter((item) => item !== lifted[0])].slice(0, this.#limit)) {
      const row = this.#rows.get(key(item)) ?? create(item);
      row.update(item);
      row.element.classList.toggle("fresh", item === lifted[0]);
      rows.set(key(item), row);
    }
    for (const [name, row] of this.#rows) if (!rows.has(name)) row.element.remove();
    this.#rows = rows;
    let next = list.firstElementChild;
    for (const row of rows.values()) {
      if (row.element === next) next = row.element.nextElementSibling;
      else list.insertBefore(row.element, next);
    }

    const rest = items.length - rows.size;
    more.hidden = rest === 0;
    setText(more, rest > step ? `Show ${step} more of ${digits(rest)}` : `Show ${rest} more`);

    if (place < 0 || !(focused instanceof HTMLElement) || document.activeElement !== document.body) return;
    const neighbour = controlOf(list.children[Math.min(place, rows.size - 1)]);
    (focused.isConnected ? focused : (neighbour ?? refuge)).focus({ preventScroll: true });
  }
}

/**
 * @template T
 * @typedef {{element: HTMLElement, update: (item: T) => void}} Row
 */
