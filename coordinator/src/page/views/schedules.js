// The schedules of all jobs.

import { html } from "../html.js";
import { Heading, Section } from "../parts/basics.js";
import { ScheduleCards } from "../parts/schedule.js";
import { AdviceList } from "../parts/trouble.js";

const FIRST = { text: "There is none. To run a job each night", command: 'partwise schedule add job.toml "30 2 * * *"' };

/** @type {View<{ schedules: ScheduleStatus[] }>} */
export const schedules = {
  title: () => "Schedules",
  source: () => "page/schedules",
  show: (data) => html`
    <${Heading} title="Schedules" />
    <${Section} title="Of all jobs">
      <${ScheduleCards} schedules=${data.schedules} />
      ${data.schedules.length === 0 && html`<${AdviceList} advice=${[FIRST]} />`}
    <//>`,
};
