// From an empty broker to a message that is sent and read, by the keyboard alone.

const assert = require("node:assert/strict");

/** Holds back the answers to a route until the function that it returns is called. */
async function hold(page, pattern) {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await page.route(pattern, (route) => released.then(() => route.fallback()));
  return release;
}

module.exports = async ({ page, link, sees, until, focused, tabTo, look, pause }) => {
  const enter = async (text) => {
    await page.keyboard.press("ControlOrMeta+a");
    await page.keyboard.type(text);
    await page.keyboard.press("Enter");
  };

  const load = await hold(page, "**/api/overview");
  await page.goto(link);
  await sees(".empty", ["Loading…"]);
  load();
  await sees(".empty", /No queues yet/);
  await tabTo("Routing");
  await page.keyboard.press("Enter");
  await until(focused, "Route a message");
  await sees(".empty", /No queues yet.*No fan-outs yet/);
  await look("empty");

  await tabTo("New queue");
  await enter("no spaces");
  await sees("#queue-note.bad", /' '/);
  for (const name of ["orders.eu", "orders.eu.express", "orders.europe", "billing:invoices"]) {
    await enter(` ${name} `);
    await sees("#queue-note", [`Created ${name}.`]);
  }
  await tabTo("New fan-out");
  await enter("paid");
  await sees(".fanout h3", /paid/);
  await tabTo("Queue to bind to paid");
  await enter("nothing");
  await sees(".fanout .note.bad", /no queue "nothing"/);
  for (const name of ["orders.eu", "billing:invoices"]) {
    await enter(name);
    await sees(".fanout .note", [`Bound ${name}.`]);
  }
  await sees(".fanout .row .name", ["orders.eu", "billing:invoices"]);

  // A refresh disturbs neither the focus nor what has been typed.
  await page.keyboard.type("half");
  await page.waitForResponse("**/api/exchanges");
  await page.waitForResponse("**/api/depths");
  await page.keyboard.type(" typed");
  assert.equal(await page.getByLabel("Queue to bind to paid").inputValue(), "half typed");

  await tabTo("Address", "Shift+Tab");
  await page.keyboard.type("orders.eu");
  await sees("#queues .lit .name", ["orders.eu", "orders.eu.express"]);
  await tabTo("Test message");
  await page.keyboard.press("ControlOrMeta+a");
  await page.keyboard.type("first order");
  await tabTo("Send");
  await page.keyboard.press("Enter");
  await sees(".copy .name", ["orders.eu", "orders.eu.express"]);
  await sees(".tag", /^[0-9a-f-]{32,}$/);
  await sees("#queues .figure", ["1", "1", "0", "0"]);
  await sees(".fanout .figure", ["1", "0"]);

  await tabTo("Topic", "Shift+Tab");
  await page.keyboard.press("ArrowRight");
  await sees("#matches", /no fan-out "orders.eu"/);
  await tabTo("Skip to the fan-outs");
  await page.keyboard.press("Enter");
  await until(focused, "Fan-outs");
  await tabTo("paid");
  await page.keyboard.press("Enter");
  await sees("#queues .lit .name", ["orders.eu", "billing:invoices"]);

  await tabTo("Delete paid");
  await page.keyboard.press("Enter");
  await sees(".fanout .note.bad", /unbind them first/);
  await tabTo("Unbind orders.eu from paid");
  await page.keyboard.press("Enter");
  await until(focused, "Unbind billing:invoices from paid");
  await sees("#queues .lit .name", ["billing:invoices"]);
  await pause();
  await page.keyboard.press("Enter");
  await until(focused, "Queue to bind to paid");
  await tabTo("Delete paid", "Shift+Tab");
  await page.keyboard.press("Enter");
  await sees("#no-fanouts", /No fan-outs yet/);
  await until(focused, "Fan-outs");

  await tabTo("Queues", "Shift+Tab");
  await page.keyboard.press("Enter");
  await tabTo("orders.eu.express");
  await page.keyboard.press("Enter");
  await sees(".message pre", ["first order"]);
  await tabTo("Delete…");
  await page.keyboard.press("Enter");
  await until(focused, "Cancel");
  await page.keyboard.press("Escape");
  await until(focused, "Delete…");
  await sees(".busy", []);
  await pause();
  await page.keyboard.press("Enter");
  await until(focused, "Cancel");
  await tabTo("Delete");
  await page.keyboard.press("Enter");
  await sees("#outcome p", ["Deleted orders.eu.express, with 1 ready message."]);
  await sees("#overview .name", ["orders.eu", "orders.europe", "billing:invoices"]);
  await until(focused, "Queues");
};
