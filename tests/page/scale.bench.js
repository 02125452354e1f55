// How long each view takes to show, on a store with 100,000 partitions, 100,000 rejects and 10,000 runs.

import { expect, LOADING_STEP, test } from "./support/index.js";

const ROUNDS = 5;

const TINY_PARTITIONS = `
[[step]]
name = "touch"
partition = { table = "source", by = "id", size = 1 }
sql = "UPDATE source SET amount = amount + 1 WHERE :range"
`;

const MANY_RUNS = `
at_once = 16
[params]
tenant = { type = "integer" }
[[step]]
name = "mark"
set = { one = "SELECT 1" }
`;

const VIEWS = {
  Jobs: "/",
  "All runs": "/runs",
  "The job with 10,000 runs": "/jobs/tenants",
  "Its set": "/sets/1",
  "The run with 100,000 partitions": "/runs/1",
  "Its step": "/runs/1/steps/touch",
  "A partition": "/runs/1/steps/touch/partitions/99999",
  "100,000 rejects": "/runs/2/rejects",
  "A search in them": "/runs/2/rejects?search=bad-99999",
};

test("each view on a large store", async ({ page, cluster }) => {
  await Promise.all([cluster.start(), cluster.tables(100_000)]);
  const lines = Array.from({ length: 100_000 }, (_, n) => `${n},bad-${n}\n`);
  await cluster.file("in.csv", `id,amount\n${lines.join("")}`);
  await cluster.job("tiny", TINY_PARTITIONS);
  await cluster.job("load", LOADING_STEP);
  await cluster.job("tenants", MANY_RUNS);
  await cluster.type("partwise run tiny.toml && partwise run load.toml && partwise run tenants.toml --each tenant=1..10000");
  // The overview shows an open run in full, so one of the same size is under way.
  await cluster.job("tiny", `${TINY_PARTITIONS}rate = 10`);
  await cluster.type("partwise run tiny.toml --detach");
  await expect.poll(async () => (await cluster.status(10_003)).steps[0].written, { timeout: 120_000 }).toBeGreaterThan(0);

  for (const [name, address] of Object.entries(VIEWS)) {
    const times = [];
    for (let round = 0; round < ROUNDS; round += 1) {
      await page.goto("about:blank");
      await page.goto(`${cluster.url}#${address}`, { waitUntil: "commit" });
      // By the page's own clock, which starts with its first request.
      const shown = await page.waitForFunction(() => document.querySelector("h1") && performance.now());
      times.push(await shown.jsonValue());
      await expect(page.getByRole("heading", { level: 1 })).not.toHaveText("Not found");
    }
    times.sort((a, b) => a - b);
    console.log(`${name}: ${Math.round(times[Math.floor(ROUNDS / 2)])} ms`);
  }
});
