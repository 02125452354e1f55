"use strict";

const REFRESH_MS = 1000;
const STATES = { p: "pending", r: "running", c: "completed", f: "failed" };
const main = document.getElementById("main");

// Strings become text nodes, so users' text can never be markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter((child) => child !== null && child !== undefined));
  return node;
}

const number = (value) => Math.round(value).toLocaleString("en");
const state = (name) => element("span", `state ${name}`, name);
const note = (className, text, prefix = "") => (text ? element("p", className, prefix + text) : null);
const params = (run) => Object.entries(run.params).map(([name, value]) => `${name}=${value}`).join(" ");

function span(seconds) {
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
}

function table(title, names, rows) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const body = element("table", "", row("th", names), ...rows.map((cells) => row("td", cells)));
  return element("section", "", element("h2", "", title), rows.length ? body : note("faint", "None."));
}

// One canvas for all partitions; squares shrink until they fit.
function grid(letters) {
  const width = main.clientWidth - 82;
  const size = Math.max(1, Math.min(16, Math.floor(Math.sqrt((width * 220) / letters.length))));
  const across = Math.floor(width / size);
  const side = size > 3 ? size - 1 - Math.floor(size / 12) : size;
  const canvas = element("canvas", "");
  canvas.width = width;
  canvas.height = Math.ceil(letters.length / across) * size;
  const pen = canvas.getContext("2d");
  for (const [letter, name] of Object.entries(STATES)) {
    pen.fillStyle = getComputedStyle(main).getPropertyValue(`--${name}`);
    for (let at = letters.indexOf(letter); at >= 0; at = letters.indexOf(letter, at + 1)) {
      pen.fillRect((at % across) * size, Math.floor(at / across) * size, side, side);
    }
  }
  return canvas;
}

function stepCard(step, letters) {
  const counts = ["read", "filtered", "rejected", "aggregated", "written"]
    .filter((name) => step[name])
    .map((name) => `${number(step[name])} ${name}`);
  const partitions = Object.values(STATES)
    .filter((name) => step.partitions[name])
    .map((name) => `${number(step.partitions[name])} ${name}`);
  const facts = [
    span(step.seconds),
    ...counts,
    step.rate && `${number(step.rate)} rows/s`,
    step.seconds_left && `${span(step.seconds_left)} left`,
    partitions.length && `partitions: ${partitions.join(", ")}`,
  ];
  return element(
    "section", "",
    element("h2", "", step.name, state(step.state)),
    note("faint", facts.filter(Boolean).join("  ·  ")),
    note("waiting", step.waiting, "Waiting for "),
    note("error", step.error),
    ...step.warnings.map((warning) => note("waiting", warning)),
    letters.length > 1 ? grid(letters) : null,
  );
}

function timeline(stints) {
  const start = Math.min(...stints.map((stint) => stint.from));
  const length = Math.max(1, ...stints.map((stint) => stint.to - start));
  const workers = [...new Set(stints.map((stint) => stint.worker))].sort();
  const lanes = workers.map((worker) => {
    const track = element("div", "track");
    const rowEnds = [];
    for (const stint of stints.filter((each) => each.worker === worker).sort((a, b) => a.from - b.from)) {
      const free = rowEnds.findIndex((end) => end <= stint.from + 5);
      const row = free < 0 ? rowEnds.length : free;
      rowEnds[row] = stint.to;
      const bar = element("div", `bar ${stint.state}`);
      bar.title = `${stint.step}, ${stint.partition || "merge"}: ${span((stint.to - stint.from) / 1000)}`;
      bar.style.left = `${((stint.from - start) / length) * 100}%`;
      bar.style.width = `${((stint.to - stint.from) / length) * 100}%`;
      bar.style.top = `${row * 14 + 3}px`;
      track.append(bar);
    }
    track.style.height = `${rowEnds.length * 14 + 3}px`;
    return element("div", "lane", element("span", "", worker), track);
  });
  return element("section", "", element("h2", "", `Timeline of the longest partitions, ${span(length / 1000)}`), ...lanes);
}

async function get(path) {
  const response = await fetch(path);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function runPage(id) {
  const { run, grids, stints, rejects } = await get(`page/runs/${id}`);
  const ownReason = run.steps.some((step) => step.waiting === run.waiting) ? null : run.waiting;
  return [
    element("h1", "", `Run ${run.id}: ${run.job}`, state(run.state)),
    note("faint", [params(run), run.key, run.created, span(run.seconds)].filter(Boolean).join("  ·  ")),
    note("waiting", ownReason, "Waiting for "),
    ...run.steps.map((step, at) => stepCard(step, grids[at] ?? "")),
    stints.length ? timeline(stints) : null,
    rejects.length ? table("Rejects", ["Step", "Place", "Cause"], rejects.map((r) => [r.step, r.place, r.cause])) : null,
  ];
}

async function frontPage() {
  const [runs, workers] = await Promise.all([get("api/runs"), get("api/workers")]);
  const runRow = (run) => {
    const link = element("a", "", `${run.id}: ${run.job}`);
    link.href = `#${run.id}`;
    const remark = note("error", run.error) ?? note("waiting", run.waiting, "Waiting for ");
    return [link, params(run), state(run.state), run.created, span(run.seconds), remark];
  };
  const workerRow = (worker) => {
    const running = worker.running.map((each) => `run ${each.run}, ${each.step} ${each.partition}`);
    return [worker.name, worker.role, worker.slots, note("error", worker.trouble) ?? running.join("; ")];
  };
  return [
    table("Runs", ["Run", "Parameters", "State", "Created", "Time", ""], runs.map(runRow)),
    table("Processes", ["Name", "Role", "Slots", "Running"], workers.map(workerRow)),
  ];
}

async function refresh() {
  const trouble = document.getElementById("trouble");
  const id = location.hash.match(/^#(\d+)$/)?.[1];
  try {
    const parts = await (id ? runPage(id) : frontPage());
    // Redrawing would drop text that someone is copying.
    if (getSelection().isCollapsed) main.replaceChildren(...parts.filter(Boolean));
    trouble.textContent = "";
  } catch (error) {
    trouble.textContent = error.message;
  }
}

addEventListener("hashchange", refresh);
(async function loop() {
  await refresh();
  setTimeout(loop, REFRESH_MS);
})();
