// What every test of the page starts from.

import { test as base, expect } from "@playwright/test";
import { Cluster } from "./cluster.js";

export { expect };

export const test = base.extend({
  // oxlint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  cluster: async ({}, use, testInfo) => {
    const cluster = await Cluster.create();
    await use(cluster);
    if (testInfo.status !== "passed") await testInfo.attach("logs", { body: cluster.logs() });
    await cluster.remove();
  },

  /** No test may see a script fail, a policy broken, or a request to anyone but the coordinator. */
  page: async ({ page, cluster }, use) => {
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (message) => {
      if (message.text().includes("Content Security Policy")) faults.push(message.text());
    });
    page.on("request", (request) => {
      if (new URL(request.url()).host !== new URL(cluster.url).host) faults.push(`a request for ${request.url()}`);
    });
    await use(page);
    expect(faults).toEqual([]);
  },
});

/** A step that copies `source` into `target`, with further keys. */
export function copyStep(keys = "", name = "copy") {
  return `[[step]]\nname = "${name}"\nread = { table = "source" }\nwrite = { table = "target" }\n${keys}\n`;
}

/** A step that copies in ranges of 100, and fails in each range that has an amount of 0. */
export const DIVIDING_STEP = `
[[step]]
name = "divide"
partition = { table = "source", by = "id", size = 100 }
sql = "INSERT INTO target SELECT id, 1 / amount FROM source WHERE :range"
`;

export const LOADING_STEP = `
[[step]]
name = "load"
read = { files = "in.csv" }
write = { table = "target" }
skip_limit = 1000000
`;

/** The value beside a name, in the first list of facts that has it. */
export function fact(within, name) {
  return within.locator(`.facts div:has(> dt:text-is("${name}")) dd`).first();
}

export function rowsOf(within, table) {
  return within.getByRole("table", { name: table, exact: true }).locator("tbody tr");
}

/** The first command on the page that has these words. */
export function command(within, words) {
  return within.locator(".command code", { hasText: words }).first().innerText();
}

/** Such as `1 min 5 s`. */
export function secondsIn(words) {
  const units = { ms: 0.001, s: 1, min: 60, h: 3600 };
  const parts = [...words.matchAll(/([\d.]+) (ms|s|min|h)\b/g)];
  expect(parts, words).not.toEqual([]);
  return parts.reduce((sum, [, amount, unit]) => sum + amount * units[unit], 0);
}

/** Waits until the page has had so many answers from the coordinator. */
export async function updates(page, count) {
  for (let seen = 0; seen < count; seen += 1) await page.waitForResponse(/\/page\//);
}
