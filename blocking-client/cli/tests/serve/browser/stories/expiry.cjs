// Queues that expire do so while every view that can show them is open.

module.exports = async ({ page, link, sees, until, cue }) => {
  const others = [];
  for (const place of ["route?kind=direct&address=by-argument", "queue?name=by-argument", "letters?name=by-policy"]) {
    const other = await page.context().newPage();
    await other.goto(link);
    await other.locator("#health.good").waitFor();
    await other.evaluate((place) => (location.hash = `#/${place}`), place);
    others.push(other);
  }
  const [routing, ...looks] = others;
  await page.goto(link);
  await sees("#overview .mark", ["expires", "expires"]);
  await until(() => routing.locator("#queues .lit .name").allTextContents(), ["by-argument"]);
  for (const look of looks) await look.getByRole("button", { name: "Look anyway" }).waitFor();

  await cue("stop using the queues");
  await sees("#overview .name", ["lasting"]);
};
