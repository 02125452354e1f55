import { execSync } from "node:child_process";
import { defineConfig } from "@playwright/test";

export default defineConfig({
  outputDir: "../../target/page-tests",
  reporter: "list",
  fullyParallel: true,
  // Most tests wait on servers and clocks, so more run at once than there are cores.
  workers: 3,
  timeout: 150_000,
  expect: { timeout: 30_000 },
  projects: [
    { name: "tests", testMatch: "*.spec.js" },
    { name: "benchmark", testMatch: "*.bench.js", timeout: 3_600_000 },
  ],
  use: {
    actionTimeout: 30_000,
    locale: "en-GB",
    timezoneId: "Asia/Seoul",
    viewport: { width: 1280, height: 800 },
    screenshot: "only-on-failure",
    launchOptions: {
      executablePath: process.env.CHROMIUM ?? execSync("command -v chromium").toString().trim(),
      args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
    },
  },
});
