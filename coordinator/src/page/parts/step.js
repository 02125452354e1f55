// What a step has done, and where its time has gone.

import { assignments, notableWait, number, percent, span } from "../format.js";
import { html } from "../html.js";
import { link } from "../routes.js";
import { Facts, LongText, State } from "./basics.js";
import { byState } from "./grids.js";
import { Progress } from "./run-card.js";
import { Table } from "./table.js";

/**
 * Each completes "waiting for".
 * @type {Record<string, string>}
 */
const WAITS = {
  turn: "its turn",
  coordinator: "a coordinator or the store",
  worker: "a worker",
  fit_worker: "a worker that can take it",
  broker: "a worker to take its offer",
  slot: "a free slot",
  limit: "its limit",
  pause_while: "pause_while",
  lock: "a lock",
  outage: "an outage to end",
  retry: "another try",
  source: "its source to settle",
};

/** @param {{ step: StepStatus }} props */
function WhereTimeWent({ step }) {
  const { reading, processing, writing, other, waiting } = step.time;
  const work = { Reading: reading, Processing: processing, Writing: writing, "Planning and other work": other };
  // In a fixed order, so that no line jumps while it is read.
  const parts = [
    ...Object.entries(work).map(([name, seconds]) => ({ name, seconds, kind: "work" })),
    ...Object.entries(waiting).map(([wait, seconds]) => {
      return { name: `Waiting for ${WAITS[wait] ?? "something else"}`, seconds, kind: "wait" };
    }),
  ];
  const shown = parts.filter(({ seconds }) => seconds / step.seconds >= 0.005);
  return shown.length > 0 && html`<ul class="times" aria-label="Where the time went">
    ${shown.map(({ name, seconds, kind }) => html`<li key=${name}>
      <span>${name}</span>
      <span class="track"><span class=${kind} style=${{ width: percent(seconds / step.seconds) }} /></span>
      <span class="number">${span(seconds)}</span>
      <span class="number faint">${percent(seconds / step.seconds)}</span>
    </li>`)}
  </ul>`;
}

/** @param {Counts} counts @param {string} rejectsLink */
export function factsOfCounts(counts, rejectsLink) {
  const ifAny = (/** @type {number} */ amount) => amount > 0 && number(amount);
  return {
    Read: number(counts.read),
    Filtered: ifAny(counts.filtered),
    Rejected: counts.rejected > 0 && html`<a class="rejected" href=${rejectsLink}>${number(counts.rejected)}</a>`,
    Aggregated: ifAny(counts.aggregated),
    Written: number(counts.written),
    Deleted: ifAny(counts.deleted),
  };
}

/** @param {{ run: RunStatus, step: StepStatus }} props */
export function StepFigures({ run, step }) {
  const isActive = step.state === "running" || step.state === "paused";
  const facts = {
    Working: span(step.working_seconds),
    Waiting: notableWait(step.waiting_seconds),
    ...factsOfCounts(step, link.rejects(run.id, { step: step.name })),
    "Rows/s": !isActive && step.rate !== null && number(step.rate),
    Partitions: byState(step.partitions),
    Values: step.set && assignments(step.set),
  };
  return html`
    ${isActive && html`<${Progress} step=${step} />`}
    <div class="columns">
      <${Facts} facts=${facts} />
      <${WhereTimeWent} step=${step} />
    </div>
    ${step.warnings.map((text) => html`<div class="problem">
      <strong>Warning:</strong> <${LongText} text=${text} />
    </div>`)}`;
}

/** @param {PartitionStatus} partition */
function note({ error, waiting }) {
  const text = waiting === null ? error : `Waiting for ${waiting}`;
  return text && html`<${LongText} text=${text} />`;
}

/** @param {{ label: string, run: number, partitions: PartitionStatus[] }} props */
export function PartitionTable({ label, run, partitions }) {
  const address = (/** @type {PartitionStatus} */ it) => link.partition(run, it.step, it.partition);
  /** @type {import("./table.js").Column<PartitionStatus>[]} */
  const columns = [
    { title: "Partition", cell: (it) => html`<a class="id" href=${address(it)}>${it.partition}</a>` },
    { title: "State", cell: (it) => html`<${State} state=${it.state} />` },
    { title: "Range", cell: (it) => html`<span class="clipped">${it.range}</span>` },
    { title: "Worker", cell: (it) => it.worker },
    { title: "Attempts", kind: "number", cell: (it) => it.attempt },
    { title: "Time", kind: "number", cell: (it) => it.seconds !== null && span(it.seconds) },
    { title: "Written", kind: "number", cell: (it) => number(it.written) },
    { title: "Note", kind: "wide", cell: note },
  ];
  const rowKey = (/** @type {PartitionStatus} */ it) => it.partition;
  return html`<${Table} label=${label} columns=${columns} rows=${partitions} rowKey=${rowKey} />`;
}
