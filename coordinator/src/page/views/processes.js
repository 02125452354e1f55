// The workers and coordinators, and what each is at.

import { span } from "../format.js";
import { html } from "../html.js";
import { Heading, State } from "../parts/basics.js";
import { ProcessTrouble } from "../parts/process-trouble.js";
import { Table } from "../parts/table.js";
import { link } from "../routes.js";

/** @param {WorkerStatus} process */
function health({ seconds_silent: silent, trouble }) {
  if (silent !== null) return html`<${State} state="stalled" word="silent" />`;
  if (trouble !== null) return html`<${State} state="stalled" word="waiting" />`;
  return html`<${State} state="completed" word="up" />`;
}

/** @param {WorkerStatus} process */
function work({ running }) {
  const links = running.map(({ run, step, partition }) => {
    const href = link.partition(run, step, partition);
    return html`<li key=${href}><a href=${href}>run ${run}, ${step}, partition ${partition}</a></li>`;
  });
  return running.length > 0 && html`<ul class="links">${links}</ul>`;
}

/** @type {import("../parts/table.js").Column<WorkerStatus>[]} */
const COLUMNS = [
  { title: "Name", cell: (it) => it.name },
  { title: "State", cell: health },
  { title: "Role", cell: (it) => it.role },
  { title: "Version", cell: (it) => it.version },
  { title: "Up for", kind: "number", cell: (it) => span(it.seconds_up) },
  { title: "Busy slots", kind: "number", cell: (it) => it.slots > 0 && `${it.running.length} of ${it.slots}` },
  { title: "At work on", kind: "wide", cell: work },
];

const rowKey = (/** @type {WorkerStatus} */ process) => process.name;

/** @type {View<import("../parts/process-trouble.js").Processes>} */
export const processes = {
  title: () => "Workers",
  source: () => "page/processes",
  show: (data) => html`
    <${Heading} title="Workers and coordinators" />
    <${ProcessTrouble} ...${data} />
    <${Table} label="Processes" columns=${COLUMNS} rows=${data.processes} rowKey=${rowKey} />`,
};
