// A night's work, with something of each kind that the page can show.

import { expect } from "@playwright/test";
import { copyStep, LOADING_STEP } from "./index.js";

const SETTLEMENT = `
[[step]]
name = "check input"
assert = "SELECT count(*) > 0 FROM payment"

[[step]]
name = "fees"
partition = { table = "payment", by = "id", size = 1000 }
sql = "INSERT INTO fee SELECT id, total / instalments FROM payment WHERE :range"

[[step]]
name = "totals"
after = ["check input"]
read = { table = "payment" }
write = { table = "merchant_total", group_by = "merchant", aggregate = { total = "sum(total)" }, create = true }

[[step]]
name = "statements"
after = ["fees", "totals"]
read = { table = "merchant_total" }
write = { file = "statements.csv" }

[[step]]
name = "clean up"
when = "always"
sql = "ANALYZE fee"
`;

const DAILY = `
at_once = 4
[params]
day = { type = "date" }
[[step]]
name = "check"
assert = "SELECT :day <> DATE '2024-05-02'"
`;

const SYNC = `
[[step]]
name = "sync"
read = { table = "source", since = "id" }
write = { table = "mirror", create = true }
`;

/** Run 1 has failed, 2 has rejects, 3 is running, 4 to 6 have marks, and the rest are a set. */
export async function workANight(cluster) {
  await Promise.all([cluster.start(), cluster.tables(20_000)]);
  await cluster.sql(`
    CREATE TABLE payment AS SELECT n AS id, n % 50 AS merchant, n * 7 AS total,
      CASE WHEN n IN (6500, 21500) THEN 0 ELSE 3 END AS instalments FROM generate_series(1, 32000) n;
    ALTER TABLE payment ADD PRIMARY KEY (id);
    CREATE TABLE fee (id bigint, fee bigint)`);
  await cluster.file("in.csv", `id,amount\n1,1\n2,${"very long ".repeat(500)}\n3,${"x".repeat(3000)}\n4,4.5\n5\n`);
  await cluster.job("settlement", SETTLEMENT);
  await cluster.job("partner-inbox", LOADING_STEP);
  await cluster.job("backfill", copyStep("rate = 50\nchunk = 25\npartition = { by = 'id', size = 100 }"));
  await cluster.job("orders-sync", SYNC);
  await cluster.job("daily-report", DAILY);

  await cluster.type("partwise run settlement.toml", 1);
  await cluster.type("partwise run partner-inbox.toml");
  await cluster.type("partwise run backfill.toml --detach");
  for (const last of [20_000, 24_000, 31_000]) {
    await cluster.sql(`INSERT INTO source SELECT n, 1 FROM generate_series(20001, ${last}) n ON CONFLICT DO NOTHING`);
    await cluster.type("partwise run orders-sync.toml");
  }
  await cluster.type("partwise run daily-report.toml --each day=2024-04-27..2024-05-04", 1);
  await cluster.type('partwise schedule add orders-sync.toml "30 2 1 1 *"');
  expect((await cluster.status(3)).state).toBe("running");
}

export const VIEWS = {
  overview: "/",
  job: "/jobs/orders-sync",
  "job-with-set": "/jobs/daily-report",
  set: "/sets/1",
  runs: "/runs",
  run: "/runs/1",
  running: "/runs/3",
  step: "/runs/1/steps/fees",
  partition: "/runs/1/steps/fees/partitions/7",
  rejects: "/runs/2/rejects",
  schedules: "/schedules",
  processes: "/processes",
  missing: "/runs/999",
};
