// What needs attention, what is under way, and then every job.

import { count, fromNow, number, secondsSince, span } from "../format.js";
import { html } from "../html.js";
import { Heading, Section, State } from "../parts/basics.js";
import { byState, RecentRuns } from "../parts/grids.js";
import { NotificationTable } from "../parts/notifications.js";
import { problemsOfProcesses, ProcessTrouble } from "../parts/process-trouble.js";
import { RunCard } from "../parts/run-card.js";
import { looks, RejectsLink, RunTable } from "../parts/run-table.js";
import { ScheduleCards } from "../parts/schedule.js";
import { Table } from "../parts/table.js";
import { link } from "../routes.js";

/** An older missed firing is only on its job's own view. */
const MISSED_LATELY_SECONDS = 3 * 24 * 3600;

/**
 * @typedef {{ set: SetStatus, runs: RunStatus[] }} OpenSet
 *
 * @typedef {object} Data
 * @property {RunStatus[]} runs
 * @property {RunLine[]} other_runs
 * @property {OpenSet[]} sets
 * @property {boolean} has_more
 * @property {JobLine[]} jobs
 * @property {ScheduleStatus[]} schedules
 * @property {NotificationStatus[]} notifications
 * @property {WorkerStatus[]} processes
 * @property {WorkerStatus[]} lost
 */

/** @param {RunHeading} run */
function runNeedsAttention(run) {
  return run.state !== "running" || run.stalled;
}

/** @param {OpenSet} open */
function setNeedsAttention({ set, runs }) {
  return runs.some(runNeedsAttention) || set.runs.paused > 0 || set.stalled > 0;
}

/** @param {ScheduleStatus} schedule */
function scheduleNeedsAttention({ error, overdue, missed }) {
  return error !== null || overdue > 0 || missed.some(({ last }) => secondsSince(last) < MISSED_LATELY_SECONDS);
}

/** @param {{ open: OpenSet }} props */
function SetCard({ open: { set, runs } }) {
  return html`<article class="card stack" aria-label="Set ${set.id}">
    <div class="heading">
      <h3><a href=${link.set(set.id)}>${set.job}, set ${set.id}</a></h3>
      <span class="clipped">${set.title}</span>
      <span class="faint">${byState(set.runs)}</span>
    </div>
    ${runs.map((run) => html`<${RunCard} key=${run.id} run=${run} />`)}
  </article>`;
}

/**
 * The open runs and sets that need attention, or the others.
 * @param {Data} data
 * @param {boolean} needAttention
 */
function openWork(data, needAttention) {
  const runs = data.runs.filter((run) => runNeedsAttention(run) === needAttention);
  const lines = data.other_runs.filter((run) => runNeedsAttention(run) === needAttention);
  const sets = data.sets.filter((open) => setNeedsAttention(open) === needAttention);
  const label = needAttention ? "More runs that need attention" : "More runs under way";
  const content = html`
    ${runs.map((run) => html`<${RunCard} key=${run.id} run=${run} />`)}
    ${sets.map((open) => html`<${SetCard} key=${open.set.id} open=${open} />`)}
    <${RunTable} label=${label} runs=${lines} withJob />`;
  return { amount: runs.length + lines.length + sets.length, content };
}

/** @param {{ jobs: JobLine[], schedules: ScheduleStatus[] }} props */
function JobTable({ jobs, schedules }) {
  const names = new Set([...jobs.map((job) => job.name), ...schedules.map((schedule) => schedule.job)]);
  const rows = [...names].sort().map((name) => {
    return jobs.find((job) => job.name === name) ?? { name, runs: 0, last_success: null, recent: [] };
  });
  const nextFiring = (/** @type {JobLine} */ job) => {
    const firings = schedules.filter((it) => it.job === job.name).flatMap((it) => it.upcoming);
    return firings.length > 0 && fromNow(firings.sort()[0]);
  };
  const latest = (/** @type {JobLine} */ { recent: [run] }) => {
    return run && html`<${State} ...${looks(run)} /> <${RejectsLink} run=${run} />`;
  };
  /** @type {import("../parts/table.js").Column<JobLine>[]} */
  const columns = [
    { title: "Job", cell: (job) => html`<a class="clipped id" href=${link.job(job.name)}>${job.name}</a>` },
    { title: "Latest run", cell: latest },
    { title: "Working", kind: "number", cell: ({ recent: [run] }) => run && span(run.working_seconds) },
    { title: "Last success", cell: (job) => (job.last_success ? fromNow(job.last_success) : "never") },
    { title: "Next firing", cell: nextFiring },
    { title: "Runs", kind: "number", cell: (job) => number(job.runs) },
    { title: "History", kind: "wide", cell: (job) => job.runs > 0 && html`<${RecentRuns} job=${job} />` },
  ];
  if (rows.length === 0) {
    return html`<p class="card">No job has run yet. Start one with <code>partwise run job.toml</code>.</p>`;
  }
  const rowKey = (/** @type {JobLine} */ job) => job.name;
  return html`<${Table} label="Jobs" columns=${columns} rows=${rows} rowKey=${rowKey} />`;
}

/** @param {WorkerStatus[]} processes */
function capacity(processes) {
  const workers = processes.filter((process) => process.slots > 0);
  const slots = workers.reduce((sum, worker) => sum + worker.slots, 0);
  const busy = workers.reduce((sum, worker) => sum + worker.running.length, 0);
  if (workers.length === 0) return "No worker is connected";
  return `${count(workers.length, "worker")}, ${number(busy)} of ${count(slots, "slot")} busy`;
}

/** @type {View<Data>} */
export const overview = {
  title: () => "Jobs",
  source: () => "page/overview",
  show(data) {
    const stopped = openWork(data, true);
    const underWay = openWork(data, false);
    const schedules = data.schedules.filter(scheduleNeedsAttention);
    const others = schedules.length + data.notifications.length + problemsOfProcesses(data).length;
    return html`
      <${Heading} title="Jobs"><a href=${link.processes()}>${capacity(data.processes)}</a><//>
      <${Section} title="Needs attention">
        ${stopped.amount + others === 0 && html`<p class="card">
          <${State} state="completed" word="Nothing needs attention" />
        </p>`}
        ${stopped.content}
        <${ScheduleCards} schedules=${schedules} />
        <${ProcessTrouble} processes=${data.processes} lost=${data.lost} />
        <${NotificationTable} notifications=${data.notifications} withSubject />
        ${data.has_more && html`<p>
          More runs are open than fit here. <a href=${link.runs({ state: "open" })}>See all open runs</a>.
        </p>`}
      <//>
      ${underWay.amount > 0 && html`<${Section} title="Under way">${underWay.content}<//>`}
      <${Section} title="All jobs"><${JobTable} jobs=${data.jobs} schedules=${data.schedules} /><//>`;
  },
};
