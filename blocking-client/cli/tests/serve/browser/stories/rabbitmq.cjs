// On RabbitMQ: hostile messages, a large choice, a look that is refused, true reasons, and a queue that comes back.

const assert = require("node:assert/strict");

const MARKUP = "<img src=x onerror=alert(1)>";

async function messagesStayText({ page, open, sees, look, onAPhone }) {
  await open("letters?name=work.dead");
  await sees("#groups .error", ["Any cause", MARKUP]);
  for (const index of [0, 1, 2]) await page.locator("summary").nth(index).click();
  await sees("pre", [
    `${MARKUP}U+001B[2J\nU+202Eend`,
    `{\n  "${MARKUP}": {},\n  "2": "\\"]",\n  "2": 1e400\n}`,
    "/wA=",
  ]);
  await sees(".message:first-child .headers dt", /^<img src=x/);
  assert.equal(await page.locator("main img").count(), 0);
  await onAPhone(() => look("hostile-letters"));
}

async function awkwardBodiesCanBeRead({ page, open, sees }) {
  await open("queue?name=awkward");
  await sees("pre", /^\{\n {2}"long": \[\n {4}"a b( b)+ ?$/);
  await page.locator("summary").first().click();
  for (const index of [1, 2]) await page.locator("summary").nth(index).click();
  await sees("pre", ['{\n  "marked": 1\n}', "Sm9z6SBNYXJ0aQ==", "Jos· Marti"]);
}

async function choosesMoreThanIsShown({ page, open, sees, click, cue }) {
  await open("letters?name=many.dead");
  await sees("#view-letters .reading p", /^The oldest 50 of 60 letters/);
  await page.getByLabel("All 60").check();
  await cue("another letter dies");
  await click("Drop…");
  await sees("dialog h2", ["Drop 60 letters?"]);
  await cue("another letter dies");
  await click("Drop");
  await sees("#letters .preview", ["late", "late"]);
}

async function anUnsafeLookIsRefused({ open, sees, look, click }) {
  await open("queue?name=limited");
  await sees("#view-queue .reading .bad", /no message was taken: .*delivery limit/);
  await look("refused");
  await click("Look by copy…");
  await click("Look by copy");
  await sees("pre", ["fragile"]);
}

async function tellsTheTrueReason({ page, open, sees, click }) {
  await open("route?kind=topic&address=work.dead");
  const reason = /topic skips dead-letter, retry and exclusive queues, so only a direct address reaches "work.dead"/;
  await sees("#matches", reason);
  await click("Send");
  await sees("#route-note", reason);
  await page.getByLabel("Delete front").click();
  await sees(".fanout .note", /while the exchange "amq.topic" is bound to it/);
}

/** The listing is held as it was, so only a fresh count can show the message. */
async function countsAQueueThatIsBack({ page, open, sees, click, cue }) {
  await open("route?kind=direct&address=phoenix");
  const listing = await (await page.waitForResponse("**/api/overview")).json();
  await page.route("**/api/overview", (route) => route.fulfill({ json: listing }));
  const isRefused = async (response) =>
    response.url().endsWith("depths") &&
    (await response.json()).depths.some(({ queue, ready }) => queue.name === "phoenix" && ready === null);
  await Promise.all([page.waitForResponse(isRefused), cue("delete the queue")]);
  await cue("create it again");
  await click("Send");
  await sees("#queues .lit .figure", ["1"]);
  await page.unrouteAll({ behavior: "ignoreErrors" });
}

module.exports = async (verbs) => {
  const parts = [
    messagesStayText,
    awkwardBodiesCanBeRead,
    choosesMoreThanIsShown,
    anUnsafeLookIsRefused,
    tellsTheTrueReason,
    countsAQueueThatIsBack,
  ];
  for (const part of parts) await part(verbs);
};
