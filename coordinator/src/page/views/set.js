// A set of runs: one for each day, tenant or other value.

import { number, span } from "../format.js";
import { html } from "../html.js";
import { Facts, Heading, Section, Time } from "../parts/basics.js";
import { byState, SetGrid } from "../parts/grids.js";
import { RunPager, RunTable } from "../parts/run-table.js";
import { AdviceList } from "../parts/trouble.js";
import { link, withQuery } from "../routes.js";

const MOST_STOPPED = 50;

/** @type {View<{ set: SetStatus, page: RunPage }>} */
export const set = {
  title: ({ parts: [id] }) => `Set ${id}`,
  source: ({ parts: [id], query: { state, after } }) => withQuery(`page/sets/${id}`, { state, after }),
  show({ set: status, page }, { query }) {
    const facts = {
      Over: status.title,
      Created: html`<${Time} time=${status.created} relative />`,
      Runs: byState(status.runs),
      Working: span(status.working_seconds),
      Rejected: status.rejected > 0 && number(status.rejected),
    };
    const stopped = page.runs.filter((run) => run.state === "failed" || run.state === "paused");
    const advice = {
      text: "Each run's own view says what to do. To list them all",
      command: `partwise status --set ${status.id}`,
    };
    return html`
      <${Heading} trail=${[[status.job, link.job(status.job)]]} title="Set ${status.id}" />
      <div class="card"><${Facts} facts=${facts} /></div>
      <${RunPager} page=${page} query=${query} linkTo=${link.set.bind(null, status.id)} />
      ${page.runs.length > 0 && html`<div class="card stack"><${SetGrid} runs=${page.runs} /></div>`}
      ${stopped.length > 0 && html`<${Section} title="Runs that have stopped">
        <${RunTable} label="Runs that have stopped" runs=${stopped.slice(0, MOST_STOPPED)} />
        ${stopped.length > MOST_STOPPED && html`<p class="faint">
          The grid has ${number(stopped.length - MOST_STOPPED)} more.
        </p>`}
        <${AdviceList} advice=${[advice]} />
      <//>`}`;
  },
};
