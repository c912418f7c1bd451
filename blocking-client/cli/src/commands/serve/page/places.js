// Which view is shown, and of what. All of that is in the URL's fragment, as in `#/letters?name=orders.dead`.

const VIEWS = /** @type {const} */ (["queues", "queue", "dead", "letters", "check", "route"]);

/** @typedef {typeof VIEWS[number]} View */

function parse() {
  const [, path, query] = /^#\/(\w*)\??(.*)/.exec(location.hash) ?? [];
  return { view: VIEWS.find((view) => view === path) ?? "queues", query: new URLSearchParams(query) };
}

export const currentView = () => parse().view;

/** @param {string} name */
export const parameter = (name) => parse().query.get(name) ?? "";

/** Empty parameters are left out. @param {View} view @param {Record<string, string>} [parameters] */
export function linkTo(view, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== ""));
  return `#/${view}${query.size ? "?" : ""}${query}`;
}

/** This view, with some parameters changed. @param {Record<string, string>} changes */
export const linkWith = (changes) => linkTo(currentView(), { ...Object.fromEntries(parse().query), ...changes });

/** Notes in the URL what is shown already, with no step in the history. @param {Record<string, string>} changes */
export const remember = (changes) => history.replaceState(null, "", linkWith(changes));

/** Runs now if this is the view, and whenever a link leads to it. @param {View} view @param {() => void} arrive */
export function onArrival(view, arrive) {
  const check = () => currentView() === view && arrive();
  addEventListener("hashchange", check);
  check();
}
