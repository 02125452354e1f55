// Every view, for every reader. With SCREENSHOTS set to a folder, a picture of each is left there.

import AxeBuilder from "@axe-core/playwright";
import { Cluster } from "./support/cluster.js";
import { test as base, expect, fact, rowsOf } from "./support/index.js";
import { VIEWS, workANight } from "./support/night.js";

// These tests only look, so they share one cluster.
let night;
const test = base.extend({
  // oxlint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  cluster: ({}, use) => use(night),
});
test.describe.configure({ mode: "default" });
test.beforeAll(async () => {
  night = await Cluster.create();
  await workANight(night);
});
test.afterAll(() => night.remove());

async function open(page, address) {
  // A new document, so that no heading of the view before can pass for this one's.
  await page.goto(`${night.url}?${Math.random()}#${address}`);
  await expect(page.getByRole("heading", { level: 1 })).toBeVisible();
  await expect(page.getByText("Loading…")).toHaveCount(0);
}

for (const [width, colorScheme] of [[1280, "light"], [1280, "dark"], [390, "light"], [390, "dark"]]) {
  test(`every view is accessible and fits ${width} px, in ${colorScheme}`, async ({ page }) => {
    await page.setViewportSize({ width, height: 800 });
    await page.emulateMedia({ colorScheme });
    for (const [name, address] of Object.entries(VIEWS)) {
      await open(page, address);
      if (process.env.SCREENSHOTS) {
        await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${width}-${colorScheme}.png`, fullPage: true });
      }
      const axe = new AxeBuilder({ page }).setLegacyMode().options({ resultTypes: ["violations"], rules: { "target-size": { enabled: true } } });
      const { violations } = await axe.analyze();
      expect.soft(violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`), name).toEqual([]);
      expect.soft(await page.evaluate(() => document.documentElement.scrollWidth), name).toBeLessThanOrEqual(width);
      const heights = await page.locator("tbody tr").evaluateAll((rows) => rows.map((row) => row.offsetHeight));
      expect.soft(Math.max(0, ...heights), name).toBeLessThan(500);
    }
  });
}

test("states differ without their colours", async ({ page }) => {
  await open(page, VIEWS.run);
  const looksOf = (name) => page.getByRole("link", { name }).first().evaluate((cell) => {
    const [red, green, blue] = getComputedStyle(cell).backgroundColor.match(/\d+/g);
    return { shape: cell.querySelector("path").getAttribute("d"), grey: 0.2 * red + 0.7 * green + 0.1 * blue };
  });
  const [failed, completed] = [await looksOf("Partition 7, failed"), await looksOf("Partition 1, completed")];
  expect(failed.shape).not.toBe(completed.shape);
  expect(Math.abs(failed.grey - completed.grey)).toBeGreaterThan(128);
});

test("a run's steps stand as they depend on each other, each with where its time went", async ({ page }) => {
  await open(page, VIEWS.run);
  const graph = page.getByRole("navigation", { name: "Steps in their order" });
  const names = ["check input", "fees", "totals", "statements"];
  const [check, fees, totals, statements] = await Promise.all(names.map((name) => graph.getByTitle(name).boundingBox()));
  expect(check.x < fees.x && fees.x < statements.x).toBe(true);
  expect([totals.x, totals.y > fees.y]).toEqual([fees.x, true]);
  await expect(graph.locator("div > svg path")).toHaveCount(5);
  await expect(page.getByRole("article", { name: "Step statements" })).toContainText("after fees, totals");
  await expect(page.getByRole("article", { name: "Step totals" }).getByRole("list")).toContainText(/Reading.*%.*Writing.*%/);
  await open(page, VIEWS.running);
  await expect(page.getByRole("list", { name: "Where the time went" })).toContainText(/Waiting for its limit.*%/);
  expect(await page.getByRole("toolbar").getByRole("link").count()).toBeLessThan(100);
});

test("a job has its chart, schedule, marks and grid of days", async ({ page }) => {
  await open(page, VIEWS.job);
  const bars = page.getByRole("figure").filter({ hasText: "Rows" }).locator(".bar");
  const heights = await bars.evaluateAll((all) => all.map((bar) => bar.style.height));
  expect(heights).toEqual(["100%", "20%", "35%"]);
  await expect(rowsOf(page, "Marks")).toHaveText([/sync\s*id\s*31000/]);
  // 02:30 in UTC, for a reader in Seoul.
  await expect(fact(page, "Next")).toContainText(/1 Jan.*11:30:00/);

  await open(page, VIEWS["job-with-set"]);
  await expect(page.getByRole("toolbar", { name: "Runs for April 2024" }).getByRole("link")).toHaveText(["27", "28", "29", "30"]);
  await page.getByRole("link", { name: /day=2024-05-02, failed/ }).press("Enter");
  await expect(fact(page, "Parameters")).toHaveText("day=2024-05-02");
});
