// One partition: its range, its worker, its error and its earlier attempts.

import { span } from "../format.js";
import { html } from "../html.js";
import { Facts, Heading, LongText, Section, State, Time } from "../parts/basics.js";
import { trailToRun } from "../parts/run-card.js";
import { factsOfCounts } from "../parts/step.js";
import { Table } from "../parts/table.js";
import { Trouble } from "../parts/trouble.js";
import { link, withQuery } from "../routes.js";

/** @type {import("../parts/table.js").Column<FailedTry>[]} */
const ATTEMPT_COLUMNS = [
  { title: "Attempt", cell: (it) => it.attempt },
  { title: "Ended", cell: (it) => html`<${Time} time=${it.ended} />` },
  { title: "Worker", cell: (it) => it.worker },
  { title: "Error", kind: "wide", cell: (it) => html`<${LongText} text=${it.error} />` },
];

/** @param {{ run: RunStatus, status: PartitionStatus }} props */
function PartitionTrouble({ run, status: { state, error, waiting, step } }) {
  const problems = [
    error !== null && state === "failed" && { title: "It failed:", text: error, isFailure: true },
    error !== null && state === "pending" && { title: "It will be tried again, after:", text: error },
    waiting !== null && { title: "It is waiting for", text: waiting },
  ];
  const ofStep = run.steps.find((it) => it.name === step)?.advice ?? [];
  const advice = ofStep.length > 0 ? ofStep : run.advice;
  return problems.some(Boolean) && html`<${Trouble} problems=${problems} advice=${advice} />`;
}

/** @type {View<{ run: RunStatus, partition: PartitionStatus }>} */
export const partition = {
  title: ({ parts: [id, step, part] }) => `Partition ${part} of ${step}, run ${id}`,
  source: ({ parts: [id, step, part] }) => withQuery(`page/runs/${id}/partition`, { step, partition: part }),
  show({ run, partition: status }) {
    const { step, started, seconds, failed_attempts: attempts } = status;
    const facts = {
      Range: html`<${LongText} text=${status.range} />`,
      Worker: status.worker,
      Attempts: status.attempt,
      Started: started && html`<${Time} time=${started} />`,
      Time: seconds !== null && span(seconds),
      ...factsOfCounts(status, link.rejects(run.id, { step })),
    };
    const trail = [...trailToRun(run), [step, link.step(run.id, step)]];
    const rowKey = (/** @type {FailedTry} */ it) => `${it.attempt} ${it.ended}`;
    return html`
      <${Heading} trail=${trail} title="Partition ${status.partition}"><${State} state=${status.state} /><//>
      <div class="card stack summary">
        <${Facts} facts=${facts} />
        <${PartitionTrouble} run=${run} status=${status} />
      </div>
      ${attempts.length > 0 && html`<${Section} title="Attempts that failed">
        <${Table} label="Attempts that failed" columns=${ATTEMPT_COLUMNS} rows=${attempts} rowKey=${rowKey} />
      <//>`}`;
  },
};
