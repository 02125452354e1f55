// When each worker was busy with which partition. A straggler or an idle worker shows at a glance.

import { localTime, span } from "../format.js";
import { html } from "../html.js";
import { link } from "../routes.js";

/**
 * A worker's stints, in as few lanes as keep them apart: about one for each slot.
 * @param {Stint[]} stints
 */
function inLanes(stints) {
  /** @type {Stint[][]} */
  const lanes = [];
  for (const stint of stints.toSorted((a, b) => a.from - b.from)) {
    const free = lanes.find((lane) => lane[lane.length - 1].to <= stint.from);
    if (free) free.push(stint);
    else lanes.push([stint]);
  }
  return lanes;
}

/**
 * The bars are for the eye and the mouse. The table of partitions has the same figures and links.
 * @param {{ run: number, step: string, stints: Stint[] }} props
 */
export function Timeline({ run, step, stints }) {
  const start = Math.min(...stints.map((stint) => stint.from));
  const end = Math.max(start + 1, ...stints.map((stint) => stint.to));
  const share = (/** @type {number} */ milliseconds) => `${(milliseconds / (end - start)) * 100}%`;
  const bar = (/** @type {Stint} */ { partition, state, from, to }) => {
    return html`<a key=${partition} class="bar ${state}" href=${link.partition(run, step, partition)} tabindex="-1"
      title="Partition ${partition}, ${state}, ${span((to - from) / 1000)}"
      style=${{ left: share(from - start), width: share(to - from) }} />`;
  };
  const byWorker = [...Map.groupBy(stints, (stint) => stint.worker)].sort(([a], [b]) => a.localeCompare(b));
  return html`<figure class="card timeline">
    <figcaption><strong>The longest partitions, by worker</strong></figcaption>
    ${byWorker.map(([worker, own]) => html`<div key=${worker}>
      <p class="faint">${worker}</p>
      ${inLanes(own).map((lane) => html`<div class="lane" aria-hidden="true">${lane.map(bar)}</div>`)}
    </div>`)}
    <div class="axis faint"><span>${localTime(start)}</span><span>${localTime(end)}</span></div>
  </figure>`;
}
