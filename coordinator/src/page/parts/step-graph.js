// A run's steps as they depend on each other, from left to right.

import { span } from "../format.js";
import { html } from "../html.js";
import { link } from "../routes.js";
import { State } from "./basics.js";

// In pixels.
const WIDTH = 184;
const HEIGHT = 60;
const COLUMN_GAP = 44;
const ROW_GAP = 12;

/**
 * @typedef {object} Node
 * @property {StepStatus} step
 * @property {StepDetail} detail
 * @property {Node[]} parents
 * @property {number} column
 * @property {number} row
 */

/**
 * Each step stands one column to the right of the last that it waits for.
 * @param {StepStatus[]} steps
 * @param {StepDetail[]} details
 */
function inColumns(steps, details) {
  /** @type {Map<string, Node>} */
  const nodes = new Map();
  /** @param {string} name @returns {Node[]} */
  const nodeOf = (name) => {
    const position = steps.findIndex((step) => step.name === name);
    if (position < 0) return [];
    let node = nodes.get(name);
    if (node === undefined) {
      const parents = details[position].after.flatMap(nodeOf);
      const column = Math.max(-1, ...parents.map((parent) => parent.column)) + 1;
      node = { step: steps[position], detail: details[position], parents, column, row: 0 };
      nodes.set(name, node);
    }
    return [node];
  };
  return steps.flatMap((step) => nodeOf(step.name)).sort((a, b) => a.column - b.column);
}

/**
 * A line runs along its first step's row, so that row stays free in the columns which the line crosses.
 * @param {Node[]} nodes
 */
function chooseRows(nodes) {
  /** For each row, the first column in which it is free. @type {number[]} */
  const freeFrom = [];
  for (const node of nodes) {
    node.row = node.parents.length > 0 ? Math.min(...node.parents.map((parent) => parent.row)) : 0;
    while (freeFrom[node.row] > node.column) node.row += 1;
    const children = nodes.filter((other) => other.parents.includes(node));
    freeFrom[node.row] = Math.max(node.column + 1, ...children.map((child) => child.column));
  }
}

const left = (/** @type {Node} */ node) => node.column * (WIDTH + COLUMN_GAP);
const top = (/** @type {Node} */ node) => node.row * (HEIGHT + ROW_GAP);

/** @param {Node} from @param {Node} to */
function line(from, to) {
  const [start, end] = [top(from) + HEIGHT / 2, top(to) + HEIGHT / 2];
  const bend = left(to) - COLUMN_GAP / 2;
  const straight = `M${left(from) + WIDTH} ${start}H${left(to) - COLUMN_GAP}`;
  const curve = `C${bend} ${start} ${bend} ${end} ${left(to) - 6} ${end}`;
  const arrowhead = `H${left(to)}m-5 -4l5 4l-5 4`;
  return html`<path class=${to.detail.when === "success" ? "" : "conditional"} d=${straight + curve + arrowhead} />`;
}

/** @param {{ run: RunStatus, details: StepDetail[] }} props */
export function StepGraph({ run, details }) {
  const nodes = inColumns(run.steps, details);
  chooseRows(nodes);
  const width = Math.max(...nodes.map(left)) + WIDTH;
  const height = Math.max(...nodes.map(top)) + HEIGHT;
  const box = (/** @type {Node} */ node) => {
    const { name, state, working_seconds: working } = node.step;
    const style = { left: `${left(node)}px`, top: `${top(node)}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` };
    return html`<a key=${name} class="node ${state}" style=${style} href=${link.step(run.id, name)} title=${name}>
      <strong>${name}</strong>
      <span><${State} state=${state} /> ${working > 0 && span(working)}</span>
    </a>`;
  };
  return html`<nav class="card graph" aria-label="Steps in their order">
    <div style=${{ width: `${width}px`, height: `${height}px` }}>
      <svg width=${width} height=${height} aria-hidden="true">
        ${nodes.flatMap((node) => node.parents.map((parent) => line(parent, node)))}
      </svg>
      ${nodes.map(box)}
    </div>
  </nav>`;
}
