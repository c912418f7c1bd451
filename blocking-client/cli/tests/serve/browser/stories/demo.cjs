// The token, other sites, late answers and very many queues.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const http = require("node:http");

async function needsTheToken({ page, link, sees, look }) {
  const [bare, token] = link.split("#token=");
  await page.goto(bare);
  await sees("#login h2", ["This page needs a token"]);
  await page.getByLabel("Token", { exact: true }).fill("wrong");
  await page.keyboard.press("Enter");
  await sees("#login-note", /does not take this token/);
  await look("token");
  await page.getByLabel("Token", { exact: true }).fill(` ${token} `);
  await page.keyboard.press("Enter");
  await sees("#health", ["In-memory demo"]);

  await page.goto(`${bare}#token=outdated`);
  await sees("#login-note", /does not take this token/);
  await page.goto(link);
  await sees("#health", ["In-memory demo"]);
  assert.equal(await page.evaluate(() => location.href), bare);
  await page.reload();
  await sees("#health", ["In-memory demo"]);
}

async function looksRight({ page, open, sees, look, onAPhone }) {
  await open("route");
  await page.getByLabel("Address", { exact: true }).fill("orders.eu");
  await page.keyboard.press("Enter");
  await sees("#queues .lit .figure", ["1", "3", "1"]);
  await look("route");
  await onAPhone(() => look("route-phone"));
  await page.reload();
  await sees("#queues .lit .figure", ["1", "3", "1"]);
}

async function dropsALateAnswer({ page, sees }) {
  const address = page.getByLabel("Address", { exact: true });
  await page.evaluate(() => {
    const verdict = document.querySelector("#matches");
    window.verdicts = [];
    new MutationObserver(() => window.verdicts.push(verdict.textContent)).observe(verdict, { childList: true });
  });
  const isForAudit = (request) => request.url().endsWith("preview") && request.postData().includes("audit");
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await page.route("**/api/preview", async (route) => {
    if (isForAudit(route.request())) await released;
    await route.fallback();
  });
  await Promise.all([page.waitForRequest(isForAudit), address.fill("audit")]);
  await address.fill("mail");
  release();
  await sees("#queues .lit .name", ["mail.receipts"]);
  assert.deepEqual(await page.evaluate(() => window.verdicts), ["1 queue matches: mail.receipts"]);
}

/** The listing is padded on its way to the page, with queues that sort before the real ones. */
async function copesWithTenThousandQueues({ page, sees, until, focused }) {
  const padding = Array.from({ length: 9987 }, (_, number) => ({ name: `a.${number}`, ready: 0 }));
  await page.route("**/api/overview", async (route) => {
    const { queues } = await (await route.fetch()).json();
    const model = queues.find(({ name }) => name === "audit");
    await route.fulfill({ json: { queues: [...padding.map((queue) => ({ ...model, ...queue })), ...queues] } });
  });
  await sees("#queue-count", ["10,000"]);
  await sees("#queues .row:first-child .name", ["mail.receipts"]);
  assert.equal(await page.locator("#queues .row").count(), 50);
  await page.getByRole("button", { name: "Show 50 more of 9,950" }).click();
  await until(focused, padding.map(({ name }) => name).sort()[49]);
  const asksFor = (name) => (request) => request.url().endsWith("depths") && request.postData().includes(name);
  await Promise.all([page.waitForRequest(asksFor("a.9980")), page.getByLabel("Filter queues").fill("A.9980")]);
  await sees("#queues .name", ["a.9980"]);
  await page.getByRole("link", { name: "Queues" }).click();
  await sees("#overview-count", ["10,000"]);
  assert.equal(await page.locator("#overview tbody tr").count(), 50);
  await sees("#overview tbody tr:first-child .name", ["payments.dead"]);
  await page.unrouteAll({ behavior: "ignoreErrors" });
}

async function isClosedToAnotherSite({ page, link }) {
  const site = http.createServer((_, response) => response.end(`<!doctype html><iframe src="${link}"></iframe>`));
  await once(site.listen(0, "127.0.0.1").unref(), "listening");
  const other = await page.context().newPage();
  await other.goto(`http://127.0.0.1:${site.address().port}/`);
  assert.match(other.frames()[1].url(), /^chrome-error:/);
  const outcome = await other.evaluate(
    ([bare, token]) =>
      fetch(`${bare}api/queues`, { headers: { Authorization: `Bearer ${token}` } }).then(
        () => "answered",
        () => "refused",
      ),
    link.split("#token="),
  );
  assert.equal(outcome, "refused");
}

module.exports = async (verbs) => {
  for (const part of [needsTheToken, looksRight, dropsALateAnswer, copesWithTenThousandQueues, isClosedToAnotherSite]) {
    await part(verbs);
  }
};
