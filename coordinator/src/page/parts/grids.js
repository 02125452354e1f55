// Many small links side by side: a step's partitions, a job's latest runs, or the runs of a set.

import { number, text } from "../format.js";
import { html } from "../html.js";
import { link } from "../routes.js";
import { Shape } from "./basics.js";
import { describe, looks } from "./run-table.js";
import { Component } from "../vendor/preact.js";

const DATE = /^\d{4}-\d\d-\d\d$/;
const months = new Intl.DateTimeFormat(undefined, { year: "numeric", month: "long", timeZone: "UTC" });

/** @typedef {{ key: number, href: string, state: string, label: string, text?: string, hasRejects?: boolean }} Cell */

/**
 * @param {string} key
 * @param {HTMLElement} from
 * @param {HTMLElement[]} cells
 */
function cellAfterKey(key, from, cells) {
  const position = cells.indexOf(from);
  const isInColumn = (/** @type {HTMLElement} */ cell) => cell.offsetLeft === from.offsetLeft;
  /** @type {Record<string, HTMLElement | undefined>} */
  const moves = {
    ArrowLeft: cells[position - 1],
    ArrowRight: cells[position + 1],
    ArrowUp: cells.slice(0, position).findLast(isInColumn),
    ArrowDown: cells.slice(position + 1).find(isInColumn),
    Home: cells[0],
    End: cells.at(-1),
  };
  return moves[key];
}

/**
 * @typedef {{ label: string, cells: Cell[], kind?: string }} Props
 * @typedef {{ focused?: number }} State
 */

/**
 * It is one stop for the Tab key, at its first failure if it has one. The arrow keys move within it.
 * @extends {Component<Props, State>}
 */
class Grid extends Component {
  /** @param {KeyboardEvent & { target: HTMLElement, currentTarget: HTMLElement }} event */
  move(event) {
    const cells = [...event.currentTarget.querySelectorAll("a")];
    const next = cellAfterKey(event.key, event.target, cells);
    if (next === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    next.focus();
  }

  render() {
    const { label, cells, kind } = this.props;
    const focused = cells.find((cell) => cell.key === this.state.focused);
    const stop = focused ?? cells.find((cell) => cell.state === "failed") ?? cells[0];
    return html`<div class="grid ${kind ?? ""}" role="toolbar" aria-label=${label} onKeyDown=${this.move}>
      ${cells.map((cell) => html`<a key=${cell.key} href=${cell.href} title=${cell.label} aria-label=${cell.label}
          class="cell ${cell.state} ${cell.hasRejects ? "has-rejects" : ""}" tabindex=${cell === stop ? 0 : -1}
          onFocus=${() => this.setState({ focused: cell.key })}>
        <${Shape} state=${cell.state} />${cell.text && html`<span>${cell.text}</span>`}
      </a>`)}
    </div>`;
  }
}

/** @param {Partial<Tally> | Record<string, number>} tally */
export function byState(tally) {
  const present = Object.entries(tally).filter(([state, amount]) => state !== "total" && amount > 0);
  return present.map(([state, amount]) => `${number(amount)} ${state}`).join(", ");
}

/** @param {Tally} tally */
function mostUrgent(tally) {
  if (tally.failed > 0) return "failed";
  if (tally.running > 0) return "running";
  return tally.pending > 0 ? "pending" : "completed";
}

/** @param {{ run: number, step: string, groups: PartitionGroup[] }} props */
export function PartitionGrid({ run, step, groups }) {
  const cells = groups.map(({ first, last, partitions }) => {
    const state = mostUrgent(partitions);
    if (first === last) {
      return { key: first, state, href: link.partition(run, step, first), label: `Partition ${first}, ${state}` };
    }
    const href = link.step(run, step, { after: first - 1, state: state === "failed" ? state : null });
    return { key: first, state, href, label: `Partitions ${first} to ${last}: ${byState(partitions)}` };
  });
  return cells.length > 1 && html`<${Grid} label="Partitions of ${step}" cells=${cells} />`;
}

/** @param {RunLine} run @returns {Cell} */
function cellOfRun(run) {
  const { state } = looks(run);
  return { key: run.id, state, href: link.run(run.id), label: describe(run), hasRejects: run.rejected > 0 };
}

/** @param {{ job: JobLine }} props */
export function RecentRuns({ job }) {
  const cells = job.recent.map(cellOfRun).toReversed();
  return html`<${Grid} label="Latest runs of ${job.name}" kind="strip" cells=${cells} />`;
}

/**
 * Each run goes by the parameters in which the runs differ. Days are laid out by month.
 * @param {{ runs: RunLine[] }} props
 */
export function SetGrid({ runs }) {
  const all = Object.keys(runs[0]?.params ?? {});
  const varying = all.filter((name) => runs.some((run) => text(run.params[name]) !== text(runs[0].params[name])));
  const names = varying.length > 0 ? varying : all;
  const named = runs.map((run) => {
    const values = names.map((name) => text(run.params[name]));
    return { ...cellOfRun(run), text: values.join(" ") || String(run.id) };
  });
  if (!named.every((cell) => DATE.test(cell.text) && Date.parse(cell.text))) {
    return html`<${Grid} label="Runs of the set" kind="named" cells=${named} />`;
  }
  named.sort((a, b) => a.text.localeCompare(b.text));
  const byMonth = Map.groupBy(named, (cell) => months.format(Date.parse(cell.text)));
  return [...byMonth].map(([month, days]) => {
    const cells = days.map((cell) => ({ ...cell, text: cell.text.slice(-2) }));
    return html`<div key=${month}>
      <p class="faint">${month}</p>
      <${Grid} label="Runs for ${month}" kind="days" cells=${cells} />
    </div>`;
  });
}
