// One step, with all of its partitions.

import { count, number } from "../format.js";
import { html } from "../html.js";
import { Heading, Section, State } from "../parts/basics.js";
import { PartitionGrid } from "../parts/grids.js";
import { problemsOfStep, trailToRun } from "../parts/run-card.js";
import { PartitionTable, StepFigures } from "../parts/step.js";
import { Pager } from "../parts/table.js";
import { Timeline } from "../parts/timeline.js";
import { Trouble } from "../parts/trouble.js";
import { link, withQuery } from "../routes.js";

const STATES = ["failed", "running", "pending", "completed"];

/**
 * @typedef {object} Data
 * @property {RunStatus} run
 * @property {PartitionGroup[]} groups
 * @property {PartitionStatus[]} partitions
 * @property {number | null} next
 * @property {Stint[]} stints
 */

/** @type {View<Data>} */
export const step = {
  title: ({ parts: [id, name] }) => `${name}, run ${id}`,
  source({ parts: [id, name], query: { state, after } }) {
    return withQuery(`page/runs/${id}/step`, { step: name, state, after });
  },
  show({ run, groups, partitions, next, stints }, { parts: [, name], query }) {
    const status = run.steps.find((it) => it.name === name);
    if (status === undefined) return null;
    const tally = new Map(Object.entries(status.partitions));
    const summary = `${number(partitions.length)} of ${count(tally.get(query.state ?? "total") ?? 0, "partition")}`;
    return html`
      <${Heading} trail=${trailToRun(run)} title=${name}><${State} state=${status.state} /><//>
      <div class="card stack summary">
        <${StepFigures} run=${run} step=${status} />
        <${Trouble} problems=${problemsOfStep(run, status)} advice=${status.advice} />
      </div>
      ${stints.length > 1 && html`<${Timeline} run=${run.id} step=${name} stints=${stints} />`}
      <${Section} title="Partitions">
        <${PartitionGrid} run=${run.id} step=${name} groups=${groups} />
        <${Pager} states=${STATES} summary=${summary} next=${next} query=${query} linkTo=${link.step.bind(null, run.id, name)} />
        <${PartitionTable} label="Partitions" run=${run.id} partitions=${partitions} />
      <//>`;
  },
};
