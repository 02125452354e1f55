// One run: what is wrong and what to do, and then each of its steps.

import { identity, notableWait, number, span } from "../format.js";
import { html } from "../html.js";
import { Facts, Heading, LongText, Section, State, Time } from "../parts/basics.js";
import { PartitionGrid } from "../parts/grids.js";
import { NotificationTable } from "../parts/notifications.js";
import { RunState, RunTrouble } from "../parts/run-card.js";
import { StepGraph } from "../parts/step-graph.js";
import { PartitionTable, StepFigures } from "../parts/step.js";
import { AdviceList } from "../parts/trouble.js";
import { link } from "../routes.js";

/** @type {Record<string, string>} */
const CONDITIONS = { failure: "only on a failure", always: "also after a failure" };

/** @param {StepDetail} detail */
function placeInJob({ kind, after, when }) {
  const words = [kind, after.length > 0 && `after ${after.join(", ")}`, when && CONDITIONS[when]];
  return words.filter(Boolean).join(" · ");
}

/** @param {{ run: RunStatus, step: StepStatus, failed: PartitionStatus[] }} props */
function FailedPartitions({ run, step, failed }) {
  const all = link.step(run.id, step.name, { state: "failed" });
  return html`
    <${PartitionTable} label="Failed partitions of ${step.name}" run=${run.id} partitions=${failed} />
    ${step.partitions.failed > failed.length && html`<p>
      <a href=${all}>See all ${number(step.partitions.failed)} that have failed</a>
    </p>`}
    <${AdviceList} advice=${step.advice} />`;
}

/** @param {{ run: RunStatus, step: StepStatus, detail: StepDetail }} props */
function StepCard({ run, step, detail }) {
  const hasBegun = step.seconds > 0 || step.partitions.total > 0;
  // The error of a step's only partition is at the top already.
  const listsFailures = detail.failed.length > 0 && step.partitions.total > 1;
  return html`<article class="card stack" aria-label="Step ${step.name}">
    <div class="heading">
      <h3><a href=${link.step(run.id, step.name)}>${step.name}</a></h3>
      <${State} state=${step.state} />
      <span class="faint">${placeInJob(detail)}</span>
    </div>
    ${hasBegun && html`<${StepFigures} run=${run} step=${step} />`}
    <${PartitionGrid} run=${run.id} step=${step.name} groups=${detail.groups} />
    ${listsFailures && html`<${FailedPartitions} run=${run} step=${step} failed=${detail.failed} />`}
  </article>`;
}

/** @type {View<{ run: RunStatus, details: StepDetail[], notifications: NotificationStatus[] }>} */
export const run = {
  title: ({ parts: [id] }) => `Run ${id}`,
  source: ({ parts: [id] }) => `page/runs/${id}`,
  show({ run: status, details, notifications }) {
    const { steps, set, ended } = status;
    const facts = {
      Parameters: identity(status) && html`<${LongText} text=${identity(status)} />`,
      Set: set !== null && html`<a href=${link.set(set)}>Set ${set}</a>`,
      Created: html`<${Time} time=${status.created} />`,
      Ended: ended && html`<${Time} time=${ended} relative />`,
      Working: span(status.working_seconds),
      Waiting: notableWait(status.waiting_seconds),
    };
    return html`
      <${Heading} trail=${[[status.job, link.job(status.job)]]} title="Run ${status.id}">
        <${RunState} run=${status} />
      <//>
      <div class="card stack summary">
        <${Facts} facts=${facts} />
        <${RunTrouble} run=${status} />
      </div>
      <${Section} title="Steps">
        ${steps.length > 1 && html`<${StepGraph} run=${status} details=${details} />`}
        ${steps.map((step, position) => html`
          <${StepCard} key=${step.name} run=${status} step=${step} detail=${details[position]} />`)}
      <//>
      ${notifications.length > 0 && html`<${Section} title="Notifications">
        <${NotificationTable} notifications=${notifications} />
      <//>`}`;
  },
};
