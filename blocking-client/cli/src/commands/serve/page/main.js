// The page as a whole: showing the view that the URL names, asking for the token, telling of an outage, and polling.

import "./operator/dead-queues.js";
import "./operator/findings.js";
import "./operator/letters.js";
import "./operator/overview.js";
import "./operator/queue.js";
import "./routing/fanouts.js";
import "./routing/parts.js";
import { onSubmit } from "./actions.js";
import { hasToken, setToken, takeTokenFromLink } from "./api.js";
import { refreshDepths } from "./depths.js";
import { element, find, say, setText } from "./dom.js";
import { currentView, parameter } from "./places.js";
import { draw, onDraw, refresh, state } from "./store.js";
import { sentence } from "./words.js";

const POLL_MS = 2000;

/** @type {Record<string, string>} */
const TROUBLES = { unreachable: "Server unreachable", broker_unavailable: "Broker away" };

const login = element("#login");
const loginNote = element("#login-note");
const token = find("#token", HTMLInputElement);
const views = element("#views");

const isLockedOut = () => state.problem?.code === "unauthorized";
const shownView = () => element(`#view-${currentView()}`);
const focusTitle = () => element("h2", shownView()).focus({ preventScroll: true });

function showView() {
  for (const view of views.children) view.toggleAttribute("hidden", view !== shownView());
  const { tab, title } = shownView().dataset;
  for (const link of element("#tabs").children) link.ariaCurrent = link.id === `tab-${tab}` ? "page" : null;
  document.title = [parameter("name"), title, "harebell"].filter(Boolean).join(" · ");
}

function showLogin() {
  const wasLockedOut = !login.hidden;
  login.hidden = !isLockedOut();
  views.hidden = element("#tabs").hidden = isLockedOut();
  if (isLockedOut() === wasLockedOut) return;
  if (wasLockedOut) focusTitle();
  else token.focus();
}

function showHealth() {
  const { status, queues, problem } = state;
  views.classList.toggle("stale", problem !== null);
  const trouble = isLockedOut() ? "Locked" : problem && (TROUBLES[problem.code] ?? "Not up to date");
  const health = element("#health");
  setText(health, trouble ?? (!queues ? "Connecting" : status?.demo ? "In-memory demo" : "Connected"));
  health.className = `health ${isLockedOut() ? "" : problem ? "bad" : queues ? "good" : ""}`;
  setText(element("#namespace"), status && status.namespace !== "default" ? `namespace ${status.namespace}` : "");

  const advice = `${queues ? "What is shown may be out of date. " : ""}This page keeps trying.`;
  setText(element("#outage"), problem && !isLockedOut() ? `${sentence(problem)} ${advice}` : "");
}

onDraw("always", showLogin);
onDraw("always", showHealth);

async function tryToken() {
  await refresh();
  const isRefused = isLockedOut() && hasToken();
  say(loginNote, isRefused ? "The server does not take this token. It may have restarted." : "", "bad");
}

onSubmit(login, loginNote, async () => {
  setToken(token.value);
  await tryToken();
  if (isLockedOut()) token.select();
  else token.value = "";
});

/** A listing that is slow to make is asked for less often, to spare the broker. */
async function keepPolling(/** @type {() => Promise<void>} */ poll, /** @type {() => boolean} */ isWanted) {
  for (;;) {
    const start = performance.now();
    if (!document.hidden && isWanted()) await poll();
    const pause = state.problem ? POLL_MS : Math.max(POLL_MS, 4 * (performance.now() - start));
    await new Promise((resolve) => setTimeout(resolve, Math.min(pause, 30_000)));
  }
}

// A new link that is pasted into this tab differs only in its fragment too, so the page is not loaded again.
addEventListener("hashchange", () => {
  takeTokenFromLink();
  const isAnotherView = shownView().hidden;
  showView();
  draw();
  if (isAnotherView) {
    scrollTo(0, 0);
    focusTitle();
  }
  tryToken();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());

takeTokenFromLink();
showView();
draw();
views.hidden = !hasToken();
keepPolling(tryToken, () => !isLockedOut());
keepPolling(refreshDepths, () => state.problem === null);
