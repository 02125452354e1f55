// A coordinator and workers as separate processes, on the PostgreSQL and RabbitMQ of `scripts/servers`.

import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import path from "node:path";
import { promisify } from "node:util";
import { expect } from "@playwright/test";
import { Proxy } from "./proxy.js";

const execute = promisify(execFile);
const PARTWISE = process.env.PARTWISE ?? path.resolve(import.meta.dirname, "../../../target/debug/partwise");

function server(variable) {
  if (!process.env[variable]) throw new Error(`${variable} is not set; run these tests with scripts/check-page`);
  return process.env[variable];
}

async function psql(url, sql) {
  const { stdout } = await execute("psql", ["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql, url]);
  return stdout.trim();
}

async function createDatabase() {
  const url = new URL(server("PARTWISE_TEST_POSTGRES"));
  const name = `page_${randomUUID().replaceAll("-", "")}`;
  await psql(url.href, `CREATE DATABASE ${name}`);
  url.pathname = name;
  return url.href;
}

export class Cluster {
  #processes = [];
  #address = "127.0.0.1:0";

  static async create() {
    const cluster = new Cluster();
    cluster.folder = await mkdtemp(path.join(tmpdir(), "jobs-"));
    const [storeUrl, appUrl] = await Promise.all([createDatabase(), createDatabase()]);
    cluster.storeUrl = storeUrl;
    cluster.store = await Proxy.to(storeUrl);
    cluster.env = {
      PATH: `${path.dirname(PARTWISE)}:${process.env.PATH}`,
      PARTWISE_STATE: cluster.store.url,
      PARTWISE_BROKER: server("PARTWISE_TEST_RABBITMQ"),
      APP: appUrl,
    };
    return cluster;
  }

  sql(statements) {
    return psql(this.env.APP, statements);
  }

  /** Keeps writers from a table, until the function that it returns is called. */
  async lock(table) {
    const session = spawn("psql", ["-XAtq", this.env.APP]);
    session.stdin.write(`BEGIN; LOCK ${table} IN SHARE MODE; SELECT 1;\n`);
    await once(session.stdout, "data");
    return () => {
      session.stdin.end();
      return once(session, "exit");
    };
  }

  /** A table `source` with so many rows, and an empty `target` in which a repeat would show. */
  tables(rows) {
    return this.sql(`
      CREATE TABLE source (id bigint PRIMARY KEY, amount bigint);
      INSERT INTO source SELECT n, 1 FROM generate_series(1, ${rows}) n;
      ANALYZE source;
      CREATE TABLE target (id bigint, amount bigint)`);
  }

  file(name, text) {
    return writeFile(path.join(this.folder, name), text);
  }

  /** Writes `NAME.toml`, with the database added. */
  job(name, text) {
    return this.file(`${name}.toml`, `${text}\n[databases]\napp = "\${APP}"\n`);
  }

  /** Types a command into a shell, as an operator would, and returns what it printed. */
  async type(command, expectedStatus = 0) {
    const options = { cwd: this.folder, env: this.env, maxBuffer: 1 << 28 };
    const { code, stdout, stderr } = await execute("sh", ["-c", command], options).catch((failure) => failure);
    expect(code ?? 0, `${command}\n${stdout}${stderr}`).toBe(expectedStatus);
    return stdout + stderr;
  }

  async status(run) {
    return JSON.parse(await this.type(`partwise status ${run} --json`));
  }

  async #start(words, readyWords) {
    const child = spawn(PARTWISE, words, { cwd: this.folder, env: this.env, stdio: ["ignore", "ignore", "pipe"] });
    const started = { log: "", signal: (name) => child.kill(name) };
    const exit = once(child, "exit");
    started.stop = (name = "SIGTERM") => {
      child.kill(name);
      return exit;
    };
    child.stderr.on("data", (text) => (started.log += text));
    this.#processes.push(started);
    await expect.poll(() => started.log, { intervals: [50] }).toContain(readyWords);
    return started;
  }

  /** One that follows another has the same address. */
  async startCoordinator() {
    this.coordinator = await this.#start(["coordinator", "--listen", this.#address], "http://");
    await expect.poll(() => this.coordinator.log).toMatch(/http:\/\/[\d.]+:\d+/);
    this.#address = /http:\/\/([\d.]+:\d+)/.exec(this.coordinator.log)[1];
    this.url = `http://${this.#address}/`;
    await expect.poll(async () => (await fetch(`${this.url}readyz`)).status, { intervals: [50] }).toBe(200);
  }

  startWorker(...flags) {
    const slots = flags.includes("--slots") ? [] : ["--slots", "2"];
    return this.#start(["worker", "--allow-exec", ...slots, ...flags], "worker is up");
  }

  async start(workers = 2) {
    await this.startCoordinator();
    this.workers = await Promise.all(Array.from({ length: workers }, () => this.startWorker()));
  }

  logs() {
    return this.#processes.map((started) => started.log).join("\n");
  }

  async remove() {
    await Promise.all(this.#processes.map((started) => started.stop("SIGKILL")));
    this.store.close();
    await rm(this.folder, { recursive: true });
  }
}
