// A job's latest runs as bars, oldest on the left.

import { localTime, number, percent, span } from "../format.js";
import { html } from "../html.js";
import { link } from "../routes.js";
import { Shape } from "./basics.js";
import { describe, looks } from "./run-table.js";

/** @param {number[]} values */
function median(values) {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
}

/**
 * The bars are for the eye and the mouse. The table of runs has the same figures and links.
 * @param {object} props
 * @param {string} props.title
 * @param {RunLine[]} props.runs
 * @param {(run: RunLine) => number} props.measure
 * @param {(value: number) => string} props.inWords
 */
function Bars({ title, runs, measure, inWords }) {
  const most = Math.max(...runs.map(measure));
  const usual = median(runs.filter((run) => run.state === "completed").map(measure));
  const height = (/** @type {number} */ value) => percent(most > 0 ? value / most : 0);
  const bar = (/** @type {RunLine} */ run) => {
    const { state } = looks(run);
    return html`<a key=${run.id} class=${state} href=${link.run(run.id)} tabindex="-1"
        title="${describe(run)}: ${inWords(measure(run))}">
      ${state !== "completed" && html`<${Shape} state=${state} />`}
      <span class="bar" style=${{ height: height(measure(run)) }} />
    </a>`;
  };
  return html`<figure class="card chart">
    <figcaption>
      <strong>${title}</strong>
      <span class="faint">${usual !== undefined && `usually ${inWords(usual)}, `}at most ${inWords(most)}</span>
    </figcaption>
    <div class="bars" aria-hidden="true">${runs.map(bar)}</div>
    <div class="axis faint">
      <span>${localTime(runs[0].created)}</span>
      <span>${localTime(runs[runs.length - 1].created)}</span>
    </div>
  </figure>`;
}

/** @param {{ newestFirst: RunLine[] }} props */
export function HistoryChart({ newestFirst }) {
  const runs = newestFirst.toReversed();
  const working = (/** @type {RunLine} */ run) => run.working_seconds;
  // A job of SQL steps reads nothing, and one that sums writes little.
  const rows = (/** @type {RunLine} */ run) => Math.max(run.read, run.written);
  return html`<div class="columns">
    <${Bars} title="Working time" runs=${runs} measure=${working} inWords=${span} />
    <${Bars} title="Rows" runs=${runs} measure=${rows} inWords=${number} />
  </div>`;
}
