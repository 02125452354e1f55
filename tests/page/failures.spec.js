// What went wrong can be found, and ends with a command that works.

import { readFile } from "node:fs/promises";
import { command, copyStep, DIVIDING_STEP, expect, fact, LOADING_STEP, rowsOf, test } from "./support/index.js";

test("each failed partition has its range, worker, error and what to do", async ({ page, cluster }) => {
  await Promise.all([cluster.start(), cluster.tables(400), cluster.job("it's a job", DIVIDING_STEP)]);
  await cluster.sql("UPDATE source SET amount = 0 WHERE id = 101; ALTER TABLE target ADD CONSTRAINT not_301 CHECK (id <> 301)");
  // The coordinator stops a step at its first failure. So the partitions are held until all four have
  // begun, and it is frozen until both have failed.
  const unlock = await cluster.lock("target");
  await cluster.type(`partwise run "it's a job.toml" --detach`);
  const blocked = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";
  await expect.poll(() => cluster.sql(blocked)).toBe("4");
  cluster.coordinator.signal("SIGSTOP");
  await unlock();
  await expect.poll(async () => (await cluster.status(1)).steps[0].partitions.failed).toBe(2);
  cluster.coordinator.signal("SIGCONT");
  await expect.poll(async () => (await cluster.status(1)).state).toBe("failed");

  await page.goto(cluster.url);
  await page.getByRole("region", { name: "Needs attention" }).getByRole("link", { name: "it's a job, run 1" }).click();
  const failed = rowsOf(page, "Failed partitions of divide");
  await expect(failed).toHaveText([/101.*division by zero/, /301.*not_301/]);

  await page.getByRole("link", { name: "Partition 4, failed" }).click();
  await expect(page).toHaveURL(/#\/runs\/1\/steps\/divide\/partitions\/4$/);
  await page.reload();
  await expect(fact(page, "Range")).toContainText("301");
  expect(await cluster.type("partwise workers")).toContain(await fact(page, "Worker").innerText());
  await expect(page.locator(".trouble")).toContainText("not_301");
  await expect(fact(page, "Attempts")).toHaveText("1");
  await expect(rowsOf(page, "Attempts that failed")).toHaveText([/not_301/]);

  await cluster.sql("UPDATE source SET amount = 1; ALTER TABLE target DROP CONSTRAINT not_301");
  await cluster.type(await command(page, "partwise resume 1"));
  await expect(page.locator(".heading .state")).toHaveText("completed");
  expect(await cluster.sql("SELECT count(*), count(DISTINCT id) FROM target")).toBe("400|400");
});

test("all of 300 rejects can be found, with their values, and downloaded", async ({ page, cluster }) => {
  await Promise.all([cluster.start(), cluster.tables(0), cluster.job("load", LOADING_STEP)]);
  await cluster.sql("ALTER TABLE target ADD CHECK (amount >= 0)");
  const line = (id) => `${id},${id <= 280 ? `bad-${id}_` : id <= 300 ? -id : id}\n`;
  await cluster.file("in.csv", `id,amount\n${Array.from({ length: 400 }, (_, n) => line(n + 1)).join("")}`);
  await cluster.type("partwise run load.toml");

  await page.goto(`${cluster.url}#/runs`);
  await page.getByRole("link", { name: "300 rejected" }).click();
  const causes = page.getByRole("navigation", { name: "By cause" }).getByRole("link");
  await expect(causes).toHaveText([/^300 of any cause/, /^280 .*amount/, /^20 .*check constraint/]);

  const rows = rowsOf(page, "Rejects");
  const places = new Set();
  for (let turned = 0; turned < 6; turned += 1) {
    await expect(page.getByText("50 of 300 rejects")).toBeVisible();
    await expect.poll(async () => places.has(await rows.locator("td").first().innerText())).toBe(false);
    (await rows.locator("td:first-child").allInnerTexts()).forEach((place) => places.add(place));
    if (turned < 5) await page.getByRole("link", { name: "Next page" }).click();
  }
  expect(places.size).toBe(300);
  await expect(page.getByRole("link", { name: "Next page" })).toBeDisabled();

  const downloaded = async () => {
    const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: /^Download/ }).click()]);
    return readFile(await download.path(), "utf8");
  };
  expect(await downloaded()).toBe(await cluster.type("partwise rejects 1 --csv"));
  await causes.nth(2).click();
  await expect(rows).toHaveCount(20);
  expect((await downloaded()).match(/check constraint/g)).toHaveLength(20);

  await causes.first().click();
  const search = page.getByRole("searchbox");
  // The underscore is no wildcard, so this does not find 270 to 279.
  await search.pressSequentially("BAD-27_", { delay: 120 });
  await expect(rows.locator(".values")).toHaveText([/id\s*27\s*amount\s*bad-27_/]);
  await expect(search).toBeFocused();
  await page.reload();
  await expect(search).toHaveValue("BAD-27_");
  await expect(rows).toHaveCount(1);
});

test("open runs always show, and older ones can be reached", async ({ page, cluster }) => {
  await Promise.all([cluster.start(), cluster.tables(1000)]);
  await cluster.job("slow", copyStep("rate = 10\nchunk = 5"));
  await cluster.job("broken", '[[step]]\nname = "check"\nassert = "SELECT false"');
  await cluster.job("quick", 'overlap = true\n[[step]]\nname = "nothing"\nassert = "SELECT true"');
  await cluster.type("partwise run slow.toml --detach && partwise pause 1");
  await cluster.type("partwise run broken.toml", 1);
  await cluster.type("for key in $(seq 60); do partwise run quick.toml --key $key --detach; done");

  await page.goto(cluster.url);
  const attention = page.getByRole("region", { name: "Needs attention" });
  await expect(attention.getByRole("article", { name: "Run 1" })).toContainText(/paused.*partwise resume 1/);
  await expect(attention.getByRole("article", { name: "Run 2" })).toContainText(/failed.*partwise resume 2.*--skip check/);

  await page.getByRole("link", { name: "Runs", exact: true }).click();
  await expect(page.getByText("50 of 62 runs")).toBeVisible();
  await page.getByRole("link", { name: "Next page" }).click();
  await expect(rowsOf(page, "Runs")).toHaveCount(12);
  await expect(rowsOf(page, "Runs").last()).toContainText("paused");
  await page.getByRole("link", { name: "open", exact: true }).click();
  await expect(rowsOf(page, "Runs")).toHaveText([/failed/, /paused/]);
});

test("a schedule shows its next firings, and those that it has missed", async ({ page, cluster }) => {
  await Promise.all([cluster.start(1), cluster.job("often", '[[step]]\nname = "nothing"\nassert = "SELECT true"')]);
  await cluster.type('partwise schedule add often.toml "*/2 * * * * *"');
  await page.goto(`${cluster.url}#/schedules`);
  await expect(fact(page, "Fires")).toHaveText("*/2 * * * * * in UTC");
  await expect(fact(page, "Next")).toHaveText(/\d\d:\d\d:\d[02468]/);

  await cluster.coordinator.stop();
  await expect.poll(() => cluster.type("partwise status")).toMatch(/[3-9] firings/);
  await cluster.startCoordinator();
  await page.getByRole("link", { name: "Jobs" }).click();
  const schedule = page.getByRole("region", { name: "Needs attention" }).getByRole("article", { name: "Schedule 1" });
  await expect(schedule).toContainText(/Missed \d+ firings from .* to .*partwise status --job often/);
});

test("what does not exist gets the message alone", async ({ page, cluster }) => {
  await Promise.all([cluster.start(1), cluster.tables(10), cluster.job("copy", copyStep())]);
  await cluster.type("partwise run copy.toml");
  const missing = {
    "/runs/99": "there is no run 99",
    "/runs/1/steps/other": 'run 1 has no step "other"',
    "/runs/1/steps/copy/partitions/77": "has no partition 77",
    "/sets/4": "there is no set 4",
    "/jobs/other": 'there is no job "other"',
    "/jobs/%": "This address has no view",
  };
  for (const [address, words] of Object.entries(missing)) {
    await page.goto(`${cluster.url}#1`);
    await expect(page.getByRole("article", { name: "Step copy" })).toBeVisible();
    await page.goto(`${cluster.url}#${address}`);
    await expect(page.getByRole("main")).toContainText(words);
    await expect(page.getByRole("heading")).toHaveText(["Not found"]);
  }

  await page.goto(`${cluster.url}#/runs/1`);
  await expect(page.getByRole("article", { name: "Step copy" })).toBeVisible();
  await cluster.type("partwise prune --older-than 0s");
  await expect(page.getByRole("heading")).toHaveText(["Not found"]);
});
