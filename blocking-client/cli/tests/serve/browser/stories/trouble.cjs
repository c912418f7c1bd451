// Names that other programs chose, a queue that refuses, and a broker that goes away.

module.exports = async ({ page, open, sees, look, cue, click, pause, onAPhone }) => {
  const odd = ["..", "<img src=x onerror=alert(1)>", "a/b 100%", "abcU+202Efed", "w".repeat(255)];
  await open("route?part=fanouts");
  await sees(".fanout h3 .name", odd);
  await sees(".fanout .row .name", odd);
  await onAPhone(() => look("odd-names"));

  for (const [index, name] of odd.entries()) {
    await page.locator("#queues").getByRole("button", { name, exact: true }).click();
    await sees("#queues .lit .name", [name]);
    await click("Send");
    await sees(".copy .name", [name]);
    await page.locator(".unbind").first().click();
    await sees(".fanout .row .name", odd.slice(index + 1));
    await pause();
    await page.locator(".delete").first().click();
    await sees(".fanout h3 .name", odd.slice(index + 1));
  }

  await page.getByLabel("Topic").check();
  await page.getByLabel("Address", { exact: true }).fill("t");
  await click("Send");
  await sees("#route-note.bad", ["1 of 2 copies confirmed."]);
  await sees(".copy .verdict", ["not confirmed", "confirmed"]);

  await cue("take the broker away");
  await sees("#health", ["Broker away"]);
  await sees("#outage", /being restored.*keeps trying/);
  await click("Send");
  await sees("#route-note", /^Not sent: the broker was not available at [\d:]+\.$/);
  await look("outage");
  await cue("bring the broker back");
  await sees("#queues .name", /meanwhile/);
  await sees("#health", ["Connected"]);
  await sees("#outage", []);
  await sees("#queues .lit .name", ["t.full", "t.roomy"]);
  await sees("#route .bad", /^Not sent: the broker was not available at [\d:]+\.$/);

  // The first receipt has outlasted a send that failed, and outlasts one that works.
  await page.getByLabel("Address", { exact: true }).fill("meanwhile");
  await sees("#route-note:not(:empty)", []);
  await click("Send");
  await sees(".copy .name", ["meanwhile", "t.full", "t.roomy"]);
  await page.getByLabel("Address", { exact: true }).fill("t");

  const ids = await page.locator(".tag, .copy .id").allTextContents();
  await cue("make room");
  await page.getByRole("button", { name: "Retry" }).click();
  await sees(".copy .verdict", ["confirmed", "confirmed", "confirmed"]);
  await sees(".tag, .copy .id", ids);
  await sees("#queues .lit .figure", ["1", "1"]);

  await page.context().setOffline(true);
  await sees("#health", ["Server unreachable"]);
  await page.context().setOffline(false);
  await sees("#health", ["Connected"]);

  for (const name of odd) {
    await open("queues");
    await page.getByRole("link", { name, exact: true }).click();
    await page.reload();
    await sees("#view-queue h2", [name]);
    await sees(".message pre", ["Hello"]);
  }
  await onAPhone(() => look("odd-queue"));
};
