// The runs of all jobs, newest first.

import { html } from "../html.js";
import { Heading } from "../parts/basics.js";
import { RunPager, RunTable } from "../parts/run-table.js";
import { link, withQuery } from "../routes.js";

/** @type {View<RunPage>} */
export const runs = {
  title: () => "Runs",
  source: ({ query: { state, after } }) => withQuery("page/runs", { state, after }),
  show: (page, { query }) => html`
    <${Heading} title="Runs" />
    <${RunPager} page=${page} query=${query} linkTo=${link.runs} />
    <${RunTable} label="Runs" runs=${page.runs} withJob />`,
};
