// A double-click or a held key does one thing, and a long list hides nothing that is needed.

const assert = require("node:assert/strict");

/** Sets the page's clock, so that two presses are 200 ms apart for it however slow the machine is. */
function timeline(page) {
  let now = Date.now();
  return (step) => page.clock.setFixedTime((now += step));
}

async function pressesCountOnce({ page, open, sees, until, focused }) {
  const later = timeline(page);
  const changes = [];
  page.on("request", (request) => {
    const change = request.method() === "DELETE" ? "delete" : /unbind|publish|purge/.exec(request.url())?.[0];
    if (change) changes.push(change);
  });
  /** The second click comes once the first has had its effect. */
  async function doubleClick(button, effect) {
    await later(10_000);
    await button.scrollIntoViewIfNeeded();
    const { x, y } = await button.boundingBox();
    await page.mouse.click(x + 10, y + 10);
    await effect();
    await sees(".busy", []);
    await later(200);
    await page.mouse.click(x + 11, y + 10);
  }

  await open("route?address=payments");
  const members = ".fanout:has([aria-label='Delete order-paid']) .row .name";
  await doubleClick(page.locator(".unbind").first(), () => sees(members, ["mail.receipts", "billing:invoices"]));
  await doubleClick(page.locator(".delete").first(), () => sees(".fanout h3 .name", /^empty-2,/));
  await doubleClick(page.locator("#send"), () => sees("#route-note", /^Sent 1 copy/));
  await later(10_000);
  await page.locator("#send").dblclick();
  await sees("#queues .lit .figure", ["2"]);

  await page.locator(".unbind").first().focus();
  await page.keyboard.down("Enter");
  await until(focused, "Unbind billing:invoices from order-paid");
  await later(10_000);
  await page.keyboard.down("Enter");
  await page.keyboard.up("Enter");

  await page.getByLabel("Address", { exact: true }).focus();
  await page.keyboard.press("Shift");
  await page.keyboard.down("Enter");
  await sees("#queues .lit .figure", ["3"]);
  await later(10_000);
  await page.keyboard.down("Enter");
  await page.keyboard.up("Enter");

  await page.waitForResponse("**/api/exchanges");
  await sees(members, ["billing:invoices"]);
  assert.deepEqual(changes, ["unbind", "delete", "publish", "publish", "unbind", "publish"]);
  await page.clock.setSystemTime(Date.now());
}

async function showsWhatIsCreated({ page, open, sees }) {
  const enter = async (label, text) => {
    await page.getByLabel(label, { exact: true }).fill(text);
    await page.keyboard.press("Enter");
  };
  await open("route");
  await page.getByLabel("Filter queues").fill("filler");
  await enter("New queue", "zebra");
  await sees("#queues .row:first-child .name", ["zebra"]);
  await enter("New fan-out", "zoo");
  await sees(".fanout:first-child h3 .name", ["zoo"]);
  await enter("Queue to bind to packed", "zebra");
  await sees("[aria-label='Queues of packed'] .row:first-child .name", ["zebra"]);
}

async function allIsInReachOnAPhone({ page, look, onAPhone }) {
  await onAPhone(async () => {
    await page.evaluate(() => scrollTo(0, 0));
    for (const [part, heading] of [
      ["Queues", "#queues-title"],
      ["Send", "#route-title"],
      ["Fan-outs", "#fanouts-title"],
    ]) {
      await page.locator(".parts").getByRole("link", { name: part }).click();
      await page.locator(heading).waitFor();
      assert((await page.locator(heading).boundingBox()).y < 250, `${part} is far down`);
      const heights = await page
        .locator("button:visible, nav a:visible")
        .evaluateAll((all) => all.map((it) => it.offsetHeight));
      assert(Math.min(...heights) >= 44, `a control of ${part} is ${Math.min(...heights)} px high`);
    }
    await look("fanouts-phone");
  });
}

module.exports = async (verbs) => {
  await pressesCountOnce(verbs);
  await verbs.cue("make the lists long");
  await showsWhatIsCreated(verbs);
  await allIsInReachOnAPhone(verbs);
};
