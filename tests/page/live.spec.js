// The page updates under its reader without disturbing them, and says when it cannot.

import { copyStep, expect, fact, secondsIn, test, updates } from "./support/index.js";

/** A long run, whose graph is wider than the window and whose page is higher. */
async function openRunningRun(page, cluster) {
  await Promise.all([cluster.start(), cluster.tables(100_000)]);
  const later = Array.from({ length: 12 }, (_, n) => `[[step]]\nname = "check${n}"\nassert = "SELECT true"\n`);
  await cluster.job("nightly", copyStep("rate = 200\nchunk = 50\npartition = { by = 'id', size = 500 }") + later.join(""));
  await cluster.type("partwise run nightly.toml --detach");
  await page.goto(`${cluster.url}#/runs/1`);
  await expect(fact(page, "Read")).toHaveText(/^[1-9]/);
}

async function expectFiguresToMove(page) {
  for (let changes = 0; changes < 2; changes += 1) {
    await expect(fact(page, "Read")).not.toHaveText(await fact(page, "Read").innerText());
  }
}

test("selection, focus, clicks and scroll survive its updates", async ({ page, cluster }) => {
  await openRunningRun(page, cluster);
  const selected = () => page.evaluate(() => getSelection().toString());
  await page.getByText("It goes on at that pace").dblclick({ position: { x: 25, y: 10 } });
  expect(await selected()).toBe("goes");
  await expectFiguresToMove(page);
  expect(await selected()).toBe("goes");

  const cells = page.getByRole("toolbar", { name: "Partitions of copy" }).getByRole("link");
  await page.getByRole("heading", { name: "copy" }).getByRole("link").focus();
  await page.keyboard.press("Tab");
  await page.keyboard.press("ArrowRight");
  const graph = page.getByRole("navigation", { name: "Steps in their order" });
  await graph.evaluate((element) => element.scrollTo(300, 0));
  await page.evaluate(() => scrollTo(0, 250));
  await expectFiguresToMove(page);
  await expect(cells.nth(1)).toBeFocused();
  expect([await graph.evaluate((element) => element.scrollLeft), await page.evaluate(() => scrollY)]).toEqual([300, 250]);
  // The grid is one stop, however many cells it has.
  await page.keyboard.press("Tab");
  await expect(page.getByRole("heading", { name: "check0" }).getByRole("link")).toBeFocused();

  // An update falls between the press and the release.
  await page.getByRole("heading", { name: "check11" }).getByRole("link").hover();
  await page.mouse.down();
  await updates(page, 2);
  await page.getByRole("heading", { name: "check11" }).getByRole("link").hover();
  const scrolled = await page.evaluate(() => scrollY);
  await page.mouse.up();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("check11");
  await expect(page.getByRole("main")).toBeFocused();
  await page.goBack();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Run 1");
  await expect.poll(() => page.evaluate(() => scrollY)).toBe(scrolled);
});

async function expectNoticeOfOldData(page, words) {
  const notice = page.locator(".stale");
  await expect(notice.getByRole("alert")).toContainText(words);
  await expect(notice).toBeInViewport({ ratio: 1 });
  const age = async () => secondsIn(/This data is (.*) old/.exec(await notice.innerText())[1]);
  const atFirst = await age();
  await expect.poll(age).toBeGreaterThan(atFirst);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Run 1");
}

async function expectRecovery(page) {
  await expect(page.locator(".stale")).toHaveCount(0);
  await expectFiguresToMove(page);
}

test("a frozen or stopped coordinator gets a notice in view, with the data's age", async ({ page, cluster }) => {
  await openRunningRun(page, cluster);
  await page.evaluate(() => scrollTo(0, 600));
  cluster.coordinator.signal("SIGSTOP");
  await expectNoticeOfOldData(page, "The coordinator is not answering");
  cluster.coordinator.signal("SIGCONT");
  await expectRecovery(page);

  await cluster.coordinator.stop();
  await expectNoticeOfOldData(page, "The coordinator does not answer");
  await cluster.startCoordinator();
  await expectRecovery(page);
});

test("an outage of the store gets a notice that names it", async ({ page, cluster }) => {
  await openRunningRun(page, cluster);
  cluster.store.setDown(true);
  await expectNoticeOfOldData(page, "cannot read its state store");
  await expect(page.locator("body")).not.toContainText(new URL(cluster.storeUrl).password);
  cluster.store.setDown(false);
  await expectRecovery(page);
});
