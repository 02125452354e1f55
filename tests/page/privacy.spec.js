// Users' text stays text, and is shown only to those who have the password.

import { copyStep, expect, rowsOf, test } from "./support/index.js";

test("names and values that look like markup or addresses stay text", async ({ page, cluster }) => {
  const [job, step, value] = ["<b>job</b> 50%/#?", "<i>step</i>/?a=1&b", "<img src=x onerror=alert(1)>"];
  await Promise.all([cluster.start(1), cluster.tables(0)]);
  await cluster.sql(`ALTER TABLE source ALTER amount TYPE text; INSERT INTO source VALUES (9007199254740993, '${value}')`);
  await cluster.job("odd", `name = "${job}"\n${copyStep("skip_limit = 1", step)}`);
  await cluster.type("partwise run odd.toml");

  await page.goto(cluster.url);
  for (const [link, heading] of [[job, job], ["1", "Run 1"], [step, step], ["Run 1", "Run 1"], ["1 row rejected", "Rejects"]]) {
    await page.getByRole("link", { name: link, exact: true }).first().click();
    await expect(page.getByRole("heading", { level: 1 })).toHaveText(heading);
    await expect(page.locator("main b, main i, main img")).toHaveCount(0);
  }
  await expect(rowsOf(page, "Rejects").locator("dd")).toHaveText(["9007199254740993", value]);
});

test("with a password, the page and its downloads ask for it", async ({ browser, cluster }) => {
  cluster.env.PARTWISE_PAGE_PASSWORD = "sésame: open";
  await Promise.all([cluster.start(1), cluster.tables(10), cluster.job("copy", copyStep())]);
  await cluster.type("partwise run copy.toml");
  for (const route of ["", "page/overview", "page/runs/1/rejects", "page/runs/1/rejects.csv", "api/runs"]) {
    expect((await fetch(cluster.url + route)).status, route).toBe(401);
  }
  for (const route of ["healthz", "readyz", "metrics"]) {
    expect((await fetch(cluster.url + route)).status, route).toBe(200);
  }

  const stranger = await browser.newPage({ httpCredentials: { username: "anyone", password: "sésame" } });
  expect((await stranger.goto(cluster.url)).status()).toBe(401);
  await stranger.close();
  const page = await browser.newPage({ httpCredentials: { username: "anyone", password: "sésame: open" } });
  await page.goto(`${cluster.url}#/runs/1`);
  await expect(page.getByRole("article", { name: "Step copy" })).toContainText("completed");
  await page.close();
});
