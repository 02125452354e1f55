// One job: its open runs, its history, its schedules, its marks and its sets.

import { assignments, count, number, span } from "../format.js";
import { html } from "../html.js";
import { Live } from "../live.js";
import { Heading, LongText, Section, Time } from "../parts/basics.js";
import { byState, SetGrid } from "../parts/grids.js";
import { HistoryChart } from "../parts/history-chart.js";
import { RunCard } from "../parts/run-card.js";
import { RunPager, RunTable } from "../parts/run-table.js";
import { ScheduleCards } from "../parts/schedule.js";
import { Table } from "../parts/table.js";
import { AdviceList } from "../parts/trouble.js";
import { link, withQuery } from "../routes.js";

/** Marks are read from the job's own databases, which have other work to do. */
const MARKS_EVERY_MS = 15_000;

/**
 * @typedef {object} Data
 * @property {string} name
 * @property {RunLine[]} recent
 * @property {RunStatus[]} latest_open
 * @property {number} open
 * @property {RunPage} history
 * @property {ScheduleStatus[]} schedules
 * @property {SetStatus[]} sets
 * @property {{ set: SetStatus, page: RunPage } | null} latest_set
 * @property {boolean} has_marks
 * @property {Advice[]} advice
 */

/** @param {{ marks: KnownMark[], has_more: boolean, advice: Advice[] }} data */
function showMarks({ marks, has_more: hasMore, advice }) {
  /** @type {import("../parts/table.js").Column<KnownMark>[]} */
  const columns = [
    { title: "Step", cell: (it) => it.step },
    { title: "Parameters", cell: (it) => assignments(it.params) },
    { title: "Column", cell: (it) => it.column },
    { title: "Mark", cell: (it) => !it.error && (it.mark ?? "none yet") },
    { title: "Unfinished ranges", kind: "number", cell: (it) => it.unfinished },
    { title: "Error", kind: "wide", cell: (it) => it.error && html`<${LongText} text=${it.error} />` },
  ];
  const rowKey = (/** @type {KnownMark} */ it) => `${it.step} ${assignments(it.params)}`;
  return html`
    <${Table} label="Marks" columns=${columns} rows=${marks} rowKey=${rowKey} />
    ${hasMore && html`<p class="faint">These are only the marks of the latest runs.</p>`}
    <${AdviceList} advice=${advice} />`;
}

/** @param {{ job: string }} props */
function Marks({ job }) {
  const showMissing = (/** @type {string} */ words) => html`<p>${words}</p>`;
  return html`<${Section} title="Marks">
    <${Live} source=${withQuery("page/marks", { job })} every=${MARKS_EVERY_MS}
      show=${showMarks} showMissing=${showMissing} />
  <//>`;
}

/** @param {{ sets: SetStatus[], latest: { set: SetStatus, page: RunPage } }} props */
function Sets({ sets, latest: { set, page } }) {
  /** @type {import("../parts/table.js").Column<SetStatus>[]} */
  const columns = [
    { title: "Set", cell: (it) => html`<a class="id" href=${link.set(it.id)}>${it.id}</a>` },
    { title: "Over", cell: (it) => html`<span class="clipped">${it.title}</span>` },
    { title: "Created", cell: (it) => html`<${Time} time=${it.created} />` },
    { title: "Working", kind: "number", cell: (it) => span(it.working_seconds) },
    { title: "Runs", kind: "wide", cell: (it) => byState(it.runs) },
  ];
  const rowKey = (/** @type {SetStatus} */ it) => it.id;
  const earlier = sets.filter((other) => other.id !== set.id);
  return html`<${Section} title="Sets of runs">
    <div class="card stack">
      <div class="heading">
        <h3><a href=${link.set(set.id)}>Set ${set.id}</a></h3>
        <span class="clipped">${set.title}</span>
        <span class="faint">${byState(set.runs)}</span>
      </div>
      <${SetGrid} runs=${page.runs} />
      ${page.next !== null && html`<p class="faint">
        These are the first ${number(page.runs.length)} of its ${count(page.total, "run")}.
      </p>`}
    </div>
    <${Table} label="Earlier sets" columns=${columns} rows=${earlier} rowKey=${rowKey} />
  <//>`;
}

/** @type {View<Data>} */
export const job = {
  title: ({ parts: [name] }) => name,
  source: ({ parts: [name], query: { state, after } }) => withQuery("page/job", { job: name, state, after }),
  show(data, { query }) {
    const { name, open, latest_open: latestOpen, recent, schedules } = data;
    return html`
      <${Heading} trail=${[["Jobs", link.overview()]]} title=${name} />
      ${open > 0 && html`<${Section} title="Open runs">
        ${latestOpen.map((run) => html`<${RunCard} key=${run.id} run=${run} />`)}
        ${open > latestOpen.length && html`<p>
          <a href=${link.runs({ job: name, state: "open" })}>See all ${count(open, "open run")}</a>
        </p>`}
      <//>`}
      ${recent.length > 0 && html`<${Section} title="Latest runs"><${HistoryChart} newestFirst=${recent} /><//>`}
      ${schedules.length > 0 && html`<${Section} title="Schedules"><${ScheduleCards} schedules=${schedules} /><//>`}
      ${data.has_marks && html`<${Marks} job=${name} />`}
      ${data.latest_set && html`<${Sets} sets=${data.sets} latest=${data.latest_set} />`}
      <${Section} title="History">
        <${RunPager} page=${data.history} query=${query} linkTo=${link.job.bind(null, name)} />
        <${RunTable} label="History" runs=${data.history.runs} />
        <${AdviceList} advice=${data.advice} />
      <//>`;
  },
};
