// The runs of all jobs or of one, newest first.

import { html } from "../html.js";
import { Heading } from "../parts/basics.js";
import { RunPager, RunTable } from "../parts/run-table.js";
import { link, withQuery } from "../routes.js";

/** @type {View<RunPage>} */
export const runs = {
  title: () => "Runs",
  source: ({ query: { job, state, after } }) => withQuery("page/runs", { job, state, after }),
  show(page, { query }) {
    const { job } = query;
    const linkTo = (/** @type {Query} */ choice) => link.runs({ job, ...choice });
    return html`
      <${Heading} trail=${job ? [[job, link.job(job)]] : undefined} title="Runs" />
      <${RunPager} page=${page} query=${query} linkTo=${linkTo} />
      <${RunTable} label="Runs" runs=${page.runs} withJob />`;
  },
};
