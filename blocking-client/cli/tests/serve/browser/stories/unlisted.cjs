// With no management API, a queue is opened by its name.

module.exports = async ({ page, open, sees, look, click }) => {
  await open("queues");
  await sees("#outage", /^http:.* answered 404/);
  await page.getByLabel("Queue to open").fill(" work.dead ");
  await look("unlisted");
  await click("Open");
  await page.getByRole("link", { name: "Read as dead letters" }).click();
  await click("Look anyway");
  await page.getByLabel("Choose letter 2").check();
  await click("Replay…");
  await sees("dialog li", /Not every letter says which queue/);
  await click("Replay");
  await sees("#letters .preview", ["a", "c"]);

  await page.getByRole("link", { name: "Open the queue" }).click();
  await click("Purge…");
  await sees("dialog li:first-child", ["2 ready messages will be lost."]);
  await click("Purge");
  await sees("#outcome p", ["Purged 2 messages from work.dead."]);
};
