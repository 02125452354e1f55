// The frame of the page, and the view that its address chooses.

import { timeZone } from "./format.js";
import { html } from "./html.js";
import { Live } from "./live.js";
import { currentAddress, link, match } from "./routes.js";
import { render } from "./vendor/preact.js";
import { job } from "./views/job.js";
import { overview } from "./views/overview.js";
import { partition } from "./views/partition.js";
import { processes } from "./views/processes.js";
import { rejects } from "./views/rejects.js";
import { run } from "./views/run.js";
import { runs } from "./views/runs.js";
import { schedules } from "./views/schedules.js";
import { set } from "./views/set.js";
import { step } from "./views/step.js";

/** @type {[RegExp, View<unknown>][]} */
const VIEWS = [
  [/^\/$/, overview],
  [/^\/jobs\/([^/]+)$/, job],
  [/^\/sets\/(\d+)$/, set],
  [/^\/runs$/, runs],
  [/^\/runs\/(\d+)$/, run],
  [/^\/runs\/(\d+)\/rejects$/, rejects],
  [/^\/runs\/(\d+)\/steps\/([^/]+)$/, step],
  [/^\/runs\/(\d+)\/steps\/([^/]+)\/partitions\/(\d+)$/, partition],
  [/^\/schedules$/, schedules],
  [/^\/processes$/, processes],
];

const MENU = [
  ["Jobs", link.overview()],
  ["Runs", link.runs()],
  ["Schedules", link.schedules()],
  ["Workers", link.processes()],
];

// A view is empty until its data has come, so the browser cannot put it back where it was on Back.
// Each entry of the history gets a name, by which its position is kept.
history.scrollRestoration = "manual";
/** @type {Map<number, number>} */
const scrollPositions = new Map();
/** @type {number | undefined} */
let entry;

function enterHistoryEntry() {
  if (entry !== undefined) scrollPositions.set(entry, scrollY);
  if (history.state === null) history.replaceState(Math.random(), "");
  entry = history.state;
}

/** As after a page load, reading and tabbing begin at the new view's top. */
function arrive() {
  const hasNavigated = scrollPositions.size > 0;
  if (hasNavigated) document.querySelector("main")?.focus({ preventScroll: true });
  scrollTo(0, scrollPositions.get(history.state) ?? 0);
}

/** @param {string} words */
function notFound(words) {
  return html`
    <h1>Not found</h1>
    <p>${words}</p>
    <p><a href=${link.overview()}>Go to the jobs</a></p>`;
}

/** @param {ReturnType<typeof currentAddress>} address */
function chooseView({ path, query }) {
  for (const [pattern, view] of VIEWS) {
    const parts = match(pattern, path);
    if (parts === null) continue;
    const place = { parts, query };
    const show = (/** @type {unknown} */ data) => view.show(data, place);
    const content = html`<${Live} key=${path} source=${view.source(place)} show=${show}
      showMissing=${notFound} onFirstAnswer=${arrive} />`;
    return { title: view.title(place), content };
  }
  return { title: "Not found", content: html`<div class="stack">${notFound("This address has no view.")}</div>` };
}

function showPage() {
  enterHistoryEntry();
  const address = currentAddress();
  const { title, content } = chooseView(address);
  document.title = `${title} · Partwise`;
  const menu = MENU.map(([name, href]) => {
    return html`<a href=${href} aria-current=${href === `#${address.path}` ? "page" : null}>${name}</a>`;
  });
  const page = html`
    <header>
      <span class="brand">Partwise</span>
      <nav aria-label="Main">${menu}</nav>
    </header>
    <main tabindex="-1">${content}</main>
    <footer>Times are in ${timeZone}. This page only reads.</footer>`;
  render(page, /** @type {Element} */ (document.getElementById("page")));
}

addEventListener("hashchange", showPage);
showPage();
