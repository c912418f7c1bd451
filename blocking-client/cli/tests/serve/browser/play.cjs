// play.cjs STORY LINK
// Plays a story of stories/ in headless Chromium, which is CHROMIUM or `chromium` on the PATH. A story fails if the
// page throws, opens an alert, breaks its content security policy or asks anything of another origin.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const readline = require("node:readline/promises");
const axe = require("axe-core");
const { chromium } = require("playwright-core");

const [story, link] = process.argv.slice(2);
const PATIENCE_MS = 60_000;
const DESKTOP = { width: 1280, height: 720 };
const PHONE = { width: 360, height: 740 };
const origins = [new URL(link).origin];

/** What a story can do with the page, beyond Playwright's own verbs. */
function verbs(page, lines) {
  async function until(read, expected) {
    const deadline = Date.now() + PATIENCE_MS;
    for (;;) {
      try {
        const found = await read();
        return expected instanceof RegExp ? assert.match(String(found), expected) : assert.deepEqual(found, expected);
      } catch (error) {
        if (Date.now() > deadline) throw error;
        await new Promise((resolve) => setTimeout(resolve, 25));
      }
    }
  }
  const focused = () =>
    page.evaluate(() => {
      const { ariaLabel, labels, textContent } = document.activeElement;
      return ariaLabel ?? labels?.[0]?.textContent ?? textContent;
    });
  async function pause() {
    await until(() => page.locator("form.busy, .row .busy").count(), 0);
    // The page takes a quick second press for a slip, unless another key comes between the two.
    await page.keyboard.press("Shift");
  }

  return {
    page,
    link,
    origins,
    /** Waits until the next press counts, even in the same spot. */
    pause,
    async click(name) {
      const button = page.getByRole("button", { name, exact: true }).and(page.locator(":not(.busy, .busy *)"));
      await button.waitFor();
      await pause();
      await button.click();
    },
    /** Goes to a view, with the token. */
    async open(place) {
      if (page.url() === "about:blank") await page.goto(link);
      await page.goto(`${link.split("#")[0]}#/${place}`);
    },
    /** It is dark there. */
    async onAPhone(action) {
      await page.emulateMedia({ colorScheme: "dark" });
      await page.setViewportSize(PHONE);
      await action();
      await page.emulateMedia({ colorScheme: "light" });
      await page.setViewportSize(DESKTOP);
    },
    until,
    focused,
    /** Waits until the visible elements of a selector have these texts. */
    sees: (selector, expected) => until(() => page.locator(`${selector}:visible`).allTextContents(), expected),
    /** Reaches a control by the Tab key alone. */
    async tabTo(label, key = "Tab") {
      for (let presses = 0; (await focused()) !== label; presses++) {
        assert(presses < 60, `${key} does not reach ${label}`);
        await page.keyboard.press(key);
      }
    },
    /** Has the test do something to the broker. */
    async cue(line) {
      console.log(line);
      await lines.next();
    },
    /** Takes a screenshot, and checks that nothing overflows or breaks a rule of accessibility. */
    async look(name) {
      await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, fullPage: true });
      assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} overflows`);
      if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
      const { violations } = await page.evaluate(() => window.axe.run({ preload: false, resultTypes: ["violations"] }));
      const faults = violations.map(({ id, nodes }) => `${name}: ${id}: ${nodes[0].html}`);
      assert.deepEqual(faults, []);
    },
  };
}

async function main() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  const input = readline.createInterface({ input: process.stdin });
  try {
    const context = await browser.newContext({ viewport: DESKTOP, ignoreHTTPSErrors: true });
    context.setDefaultTimeout(PATIENCE_MS);
    const page = await context.newPage();
    const faults = [];
    page.on("pageerror", (error) => faults.push(error));
    page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
    page.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
    page.on("request", (request) => origins.includes(new URL(request.url()).origin) || faults.push(request.url()));
    try {
      await require(`./stories/${story}.cjs`)(verbs(page, input[Symbol.asyncIterator]()));
    } catch (error) {
      await page.screenshot({ path: `${process.env.SCREENSHOTS}/failed-${story}.png`, fullPage: true });
      throw error;
    } finally {
      assert.deepEqual(faults, []);
    }
  } finally {
    input.close();
    await browser.close();
  }
}

main().catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
