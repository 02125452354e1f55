// A run says truly what it waits for, how long it has worked, and how much is left.

import { command, copyStep, expect, fact, LOADING_STEP, rowsOf, secondsIn, test } from "./support/index.js";

const stepCard = (page, name) => page.getByRole("article", { name: `Step ${name}` });

test("the time left follows the recent rate, for ranges, for one file and after a restart", async ({ page, cluster }) => {
  const [rows, rate] = [60_000, 500];
  const limit = `after = []\nrate = ${rate}\nchunk = 100`;
  await Promise.all([cluster.start(), cluster.tables(rows)]);
  await cluster.file("in.csv", `id,amount\n${"1234567,1\n".repeat(rows)}`);
  await cluster.job("both", copyStep(`${limit}\npartition = { by = "id", size = 25000 }`) + LOADING_STEP + limit);
  await cluster.type("partwise run both.toml --detach");
  await page.goto(`${cluster.url}#/runs/1`);

  const expectHonestTimeLeft = async (name) => {
    await expect(async () => {
      const [, left, read] = /rows\/s · (.*) left[^]*Read\s+([\d,]+)/.exec(await stepCard(page, name).innerText());
      const truth = (rows - read.replaceAll(",", "")) / rate;
      expect(Math.abs(secondsIn(left) / truth - 1)).toBeLessThan(0.25);
    }).toPass({ timeout: 25_000, intervals: [500] });
  };
  await expectHonestTimeLeft("copy");
  await expectHonestTimeLeft("load");

  await Promise.all(cluster.workers.map((worker) => worker.stop()));
  await expect(page.locator(".trouble")).toContainText("no worker is connected");
  await expect(stepCard(page, "copy")).not.toContainText(" left");
  await expect(stepCard(page, "copy").getByRole("listitem").filter({ hasText: /^Waiting for a worker/ })).toContainText(/[5-9](\.\d)? s/);
  await cluster.startWorker();
  await expectHonestTimeLeft("copy");
  await expectHonestTimeLeft("load");
});

test("no free slot, a limit and a pause each give the true state and reason", async ({ page, cluster }) => {
  await Promise.all([cluster.start(0), cluster.tables(100_000)]);
  await cluster.startWorker("--slots", "1");
  await cluster.job("holder", '[[step]]\nname = "hold"\ncommand = ["sh", "-c", "until [ -e done ]; do sleep 0.1; done"]');
  await cluster.job("limited", copyStep("rate = 100\nchunk = 10"));
  await cluster.type("partwise run holder.toml --detach");
  await expect.poll(() => cluster.type("partwise workers")).toContain("hold");
  await cluster.type("partwise run limited.toml --detach");

  await page.goto(`${cluster.url}#/runs/2`);
  const trouble = page.locator(".trouble");
  await expect(trouble).toContainText(/waiting for a free slot; they are held by run 1 \(holder\).*partwise worker/);
  await cluster.file("done", "");
  await expect(trouble).toContainText("waiting for its limit, rate = 100");
  await cluster.type(await command(page, "partwise throttle"));
  await expect(trouble).toContainText("waiting for its limit, rate = 200");

  // It cannot come near this one.
  await cluster.type("partwise throttle 2 --rate 100000000");
  await expect(trouble).toHaveCount(0);
  await expect(stepCard(page, "copy").locator(".state")).toHaveText("running");

  await cluster.type("partwise pause 2");
  await expect(page.locator(".heading .state")).toHaveText(["paused", "paused"]);
  await expect(trouble).toContainText(/It is paused.*partwise resume 2/);
});

test("a run that queued, or was replayed later, has its working time apart", async ({ page, cluster }) => {
  await Promise.all([cluster.start(), cluster.tables(0), cluster.job("load", LOADING_STEP)]);
  await cluster.file("in.csv", "id,amount\n1,1\n2,two\n");
  await cluster.type("partwise run load.toml --key early");
  await cluster.job("holder", 'name = "load"\n[[step]]\nname = "hold"\ncommand = ["sleep", "8"]');
  await cluster.type("partwise run holder.toml --detach && partwise run load.toml --key queued --detach");

  await page.goto(`${cluster.url}#/runs/3`);
  await expect(page.locator(".trouble")).toContainText(/waiting for run 2 of this job.*partwise status 2 --watch/);
  await expect(page.locator(".heading .state").first()).toHaveText("completed");
  const waited = secondsIn(await fact(page, "Waiting").innerText());
  expect(waited).toBeGreaterThan(5);
  expect(secondsIn(await fact(page, "Working").innerText())).toBeLessThan(waited / 2);

  await page.goto(`${cluster.url}#/runs/1`);
  await cluster.file("in.csv", "id,amount\n1,1\n2,2\n");
  await cluster.type(await command(page, "--replay"));
  await page.goto(`${cluster.url}#/jobs/load`);
  const replayed = rowsOf(page, "History").last();
  await expect(replayed.locator('[data-title="Written"]')).toHaveText("2");
  const { seconds } = await cluster.status(1);
  expect(secondsIn(await replayed.locator('[data-title="Working"]').innerText())).toBeLessThan(seconds - 7);
});

test("a dead worker is named, and its partitions go to the other", async ({ page, cluster }) => {
  await Promise.all([cluster.start(0), cluster.tables(3000)]);
  const doomed = await cluster.startWorker("--lease", "12s");
  await cluster.job("copy", copyStep("rate = 200\nchunk = 50\npartition = { by = 'id', count = 1 }"));
  await cluster.type("partwise run copy.toml --detach");
  await page.goto(`${cluster.url}#/runs/1/steps/copy/partitions/1`);
  await expect(page.locator(".heading .state")).toHaveText("running");
  const name = await fact(page, "Worker").innerText();
  await doomed.stop("SIGKILL");
  await cluster.startWorker();

  await page.goto(cluster.url);
  await expect(page.getByRole("article", { name: "Run 1" })).toContainText(`waiting for the lease of ${name} to end`);
  const attention = page.getByRole("region", { name: "Needs attention" });
  await expect(attention).toContainText(`The worker ${name} is lost`);
  await expect(attention).toContainText("partwise workers");

  await cluster.type("partwise throttle 1 --rate 1000000");
  await page.goBack();
  await expect(page.locator(".heading .state")).toHaveText("completed");
  await expect(fact(page, "Worker")).not.toHaveText(name);
  await expect(rowsOf(page, "Attempts that failed")).toContainText([name]);
  expect(await cluster.sql("SELECT count(*), count(DISTINCT id) FROM target")).toBe("3000|3000");
});
