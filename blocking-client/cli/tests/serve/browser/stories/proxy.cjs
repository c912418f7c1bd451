// The page behind a proxy that ends TLS, serves it under a path, rewrites `Host`, and sometimes loses an answer.

const { once } = require("node:events");
const { readFileSync } = require("node:fs");
const http = require("node:http");
const https = require("node:https");

const PREFIX = "/rabbit";

/** `lose` is called in place of passing on the answer to the next publish. */
async function startProxy(upstream, folder) {
  const proxy = { lose: null };
  const identity = { cert: readFileSync(`${folder}/server.pem`), key: readFileSync(`${folder}/server.key`) };
  const server = https.createServer(identity, (request, response) => {
    if (!request.url.startsWith(`${PREFIX}/`)) return response.writeHead(404).end();
    const path = request.url.slice(PREFIX.length);
    const options = {
      path,
      method: request.method,
      headers: { ...request.headers, host: upstream.host },
      agent: false,
    };
    const forwarded = http.request(upstream.origin, options, (answer) => {
      const lose = path === "/api/publish" && proxy.lose;
      if (!lose) return answer.pipe(response.writeHead(answer.statusCode, answer.headers));
      proxy.lose = null;
      answer.resume();
      lose(response);
    });
    request.pipe(forwarded).on("error", () => response.destroy());
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return Object.assign(proxy, { origin: `https://127.0.0.1:${server.address().port}` });
}

const LOSSES = [
  // The browser then sends the request again by itself.
  (response) => response.destroy(),
  (response) => response.writeHead(200, { "content-length": 100 }).write("{", () => response.destroy()),
  (response) => response.writeHead(504, { "content-type": "text/html" }).end("<h1>Gateway Timeout</h1>"),
];

module.exports = async ({ page, link, origins, sees, click }) => {
  const upstream = new URL(link);
  const proxy = await startProxy(upstream, process.env.CERTIFICATES);
  origins.splice(0, 1, proxy.origin);

  await page.goto(`${proxy.origin}${PREFIX}/${upstream.hash}`);
  await page.getByRole("link", { name: "3 dead letters of shipping" }).click();
  await page.reload();
  await page.getByLabel("All 3").check();
  await click("Replay…");
  await click("Replay");
  await sees("#outcome p", ["Replayed 3 letters of shipping.failed."]);

  await page.getByRole("link", { name: "Open the queue" }).click();
  await page.getByRole("link", { name: "Send a message" }).click();
  for (const [index, lose] of LOSSES.entries()) {
    await page.getByLabel("Test message").fill(`number ${index}`);
    proxy.lose = lose;
    await click("Send");
    await sees("#route-note", /^It may have been sent/);
    await sees("#queues .lit .figure", [String(index + 1)]);
  }
};
