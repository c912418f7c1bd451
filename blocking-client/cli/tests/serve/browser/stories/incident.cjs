// Someone on call finds the dead letters in the demo, replays one customer's, drops others, and purges a queue.

const assert = require("node:assert/strict");

async function findsTheFullestQueue({ page, open, sees, look, onAPhone }) {
  await open("queues");
  await sees("#overview tbody tr:nth-child(-n+2) .name", ["payments.dead", "audit"]);
  await sees(".tiles dd", ["28", "0", "5", "27"]);
  await look("queues");
  await onAPhone(() => look("queues-phone"));

  await page.getByLabel("Filter by name").fill("PAY");
  await page.getByRole("link", { name: "Dead", exact: true }).click();
  await page.reload();
  await sees("#overview .name", ["payments", "payments.dead"]);
}

async function replaysOneCustomersLetters({ page, sees, look, click, onAPhone }) {
  await page.getByRole("link", { name: "24 dead letters of payments" }).click();
  await sees("#groups .figure", ["24", "12", "8", "4"]);
  await page.getByLabel("Search the letters").fill(" Ada ");
  await page.keyboard.press("Enter");
  await sees("#groups .figure", ["6", "4", "2"]);
  await page.getByRole("link", { name: "timed out" }).click();
  await page.reload();
  await sees("#letters .title", ["payment-4", "payment-8", "payment-16", "payment-20"]);

  await page.getByLabel("Choose letter 2").check();
  await page.getByLabel("Choose letter 3").check();
  await page.locator("summary").nth(1).click();
  await sees(".history dd", /the card issuer timed out,charge/);
  await sees("#letter-count", ["24 dead letters"]);
  await look("letters");
  await onAPhone(() => look("letters-phone"));

  await click("Replay…");
  await sees("dialog h2", ["Replay 2 letters?"]);
  await sees("dialog li", /came from: payments\./);
  await page.getByLabel("Or replay them all to this queue").fill("paymnets");
  await click("Replay");
  await sees("#outcome .bad", /no queue "paymnets"/);
  await sees("#chosen", ["2 chosen"]);
  await click("Replay…");
  await click("Replay");
  await sees("#outcome p", ["Replayed 2 letters of payments.dead."]);
  await sees("#letters .title", ["payment-4", "payment-20"]);
}

async function dropsACause({ page, open, sees, look, click }) {
  await open("dead");
  await sees("#holders .figure", ["22", "3"]);
  await look("dead-queues");
  await page.getByRole("link", { name: "payments.dead" }).click();
  await page.getByRole("link", { name: "read-only" }).click();
  await page.getByLabel("All 4").check();
  await click("Drop…");
  await sees("dialog li", ["4 letters of payments.dead will be lost.", "They failed with “the ledger is read-only”."]);
  await look("drop");
  const mayLeave = () => page.evaluate(() => dispatchEvent(new Event("beforeunload", { cancelable: true })));
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await page.route("**/dead/drop*", (route) => released.then(() => route.fallback()));
  await click("Drop");
  await sees("#outcome p", /^Working on 4 letters/);
  assert.equal(await mayLeave(), false);
  release();
  await sees("#groups .figure", ["18", "10", "8"]);
  assert.equal(await mayLeave(), true);
  await sees("#dead-badge", ["21"]);
}

async function readsAndPurges({ page, open, sees, look, click, onAPhone }) {
  await open("queue?name=payments");
  await sees("#messages .title", ["payment-8", "payment-16"]);
  await page.getByRole("link", { name: "Read as dead letters" }).click();
  await sees("#view-letters .reading p", /not known to hold dead letters/);
  await click("Look anyway");
  await sees("#groups .error", ["Any cause", "No cause given"]);
  await open("queue?name=audit");
  // A number of JavaScript's would lose the last digit of the order, and the zero of the total.
  const lines = ['"order": 9007199254740993,', '"customer": "grace",', '"total": 7.50,', '"items": [', '  "tea"', "]"];
  await sees("pre", [`{\n${lines.map((line) => `  ${line}\n`).join("")}}`]);
  await sees(".headers dd", /^grace,9007199254740993,/);
  await sees(".properties dd", /application\/json/);
  await look("queue");
  await onAPhone(() => look("queue-phone"));

  // Someone else's look hides the messages from the page's count, but not from the confirmation's.
  const depths = [{ queue: { name: "audit" }, ready: 0 }];
  await page.route("**/api/depths", (route) => route.fulfill({ json: { depths } }));
  await sees(".tiles .ready", ["0"]);
  await click("Purge…");
  await sees("dialog li:first-child", ["12 ready messages will be lost."]);
  await click("Cancel");
  await page.unrouteAll({ behavior: "ignoreErrors" });
  await page.reload();
  await sees("#view-queue .reading p", /^12 messages/);
  await click("Purge…");
  await click("Purge");
  await sees("#outcome p", ["Purged 12 messages from audit."]);
  await sees(".tiles .ready", ["0"]);
  await sees(".message", []);
}

async function readsAgainAfterAnOutageThatNoPollSaw({ page, open, sees }) {
  const error = { code: "broker_unavailable", message: "the peer closed the link" };
  await page.route("**/dead/summary*", (route) => route.fulfill({ status: 503, json: { error } }), { times: 1 });
  await Promise.all([page.waitForResponse("**/dead/summary*"), open("letters?name=shipping.failed")]);
  await sees("#view-letters .reading p", /^3 letters/);
}

async function followsAFinding({ page, sees, look, click }) {
  await page.getByRole("link", { name: "Check" }).click();
  await sees(".finding .name", ["shipping.failed"]);
  await sees(".finding .fix", /x-max-length/);
  await look("check");
  await page.getByRole("link", { name: "shipping.failed" }).click();
  await click("Delete…");
  await sees("dialog li", /^3 ready messages will be lost.*dead letters of shipping will have nowhere to go/);
  // The question is about one queue, so it does not outlast that queue's view.
  await page.goBack();
  await sees("dialog", []);
  assert.equal(await page.title(), "Check · harebell");
}

module.exports = async (verbs) => {
  const parts = [
    findsTheFullestQueue,
    replaysOneCustomersLetters,
    dropsACause,
    readsAndPurges,
    readsAgainAfterAnOutageThatNoPollSaw,
    followsAFinding,
  ];
  for (const part of parts) await part(verbs);
};
