// Runs as the lines of a table.

import { count, identity, notableWait, number, span } from "../format.js";
import { html } from "../html.js";
import { link } from "../routes.js";
import { State, Time } from "./basics.js";
import { Pager, Table } from "./table.js";

const RUN_FILTERS = ["open", "failed", "completed", "cancelled"];

/** @param {RunLine} run */
export function looks(run) {
  const state = run.stalled ? "stalled" : run.state;
  return run.queued ? { state: "pending", word: "queued" } : { state, word: state };
}

/** @param {RunLine} run */
export function describe(run) {
  const words = [`Run ${run.id}`, identity(run), looks(run).word, run.rejected > 0 && `${number(run.rejected)} rejected`];
  return words.filter(Boolean).join(", ");
}

/** @param {{ run: RunLine }} props */
export function RejectsLink({ run }) {
  return run.rejected > 0 && html`<a class="rejected" href=${link.rejects(run.id)}>${number(run.rejected)} rejected</a>`;
}

/** @param {RunLine} run */
function note(run) {
  const hasNote = run.error !== null || run.rejected > 0;
  return hasNote && html`
    ${run.error && html`<a class="clipped error" href=${link.run(run.id)}>${run.error}</a>`}
    <${RejectsLink} run=${run} />`;
}

/** @param {{ label: string, runs: RunLine[], withJob?: boolean }} props */
export function RunTable({ label, runs, withJob }) {
  /** @type {import("./table.js").Column<RunLine>[]} */
  const columns = [
    { title: "Run", cell: (run) => html`<a class="id" href=${link.run(run.id)}>${run.id}</a>` },
    { title: "State", cell: (run) => html`<${State} ...${looks(run)} />` },
    { title: "Job", cell: (run) => withJob && html`<a class="clipped" href=${link.job(run.job)}>${run.job}</a>` },
    { title: "Parameters", cell: (run) => identity(run) && html`<span class="clipped">${identity(run)}</span>` },
    { title: "Created", cell: (run) => html`<${Time} time=${run.created} />` },
    { title: "Working", kind: "number", cell: (run) => span(run.working_seconds) },
    { title: "Waiting", kind: "number", cell: (run) => notableWait(run.waiting_seconds) },
    { title: "Written", kind: "number", cell: (run) => number(run.written) },
    { title: "Note", kind: "wide", cell: note },
  ];
  const rowKey = (/** @type {RunLine} */ run) => run.id;
  return html`<${Table} label=${label} columns=${columns} rows=${runs} rowKey=${rowKey} />`;
}

/** @param {{ page: RunPage, query: Place["query"], linkTo: (query: Query) => string }} props */
export function RunPager({ page, query, linkTo }) {
  const summary = `${number(page.runs.length)} of ${count(page.total, "run")}`;
  return html`<${Pager} states=${RUN_FILTERS} summary=${summary} next=${page.next} query=${query} linkTo=${linkTo} />`;
}
