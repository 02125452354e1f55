// The rows that a step has set aside: by cause, to search, and to download.

import { count, number, text } from "../format.js";
import { html } from "../html.js";
import { Heading, LongText, Section } from "../parts/basics.js";
import { trailToRun } from "../parts/run-card.js";
import { Choices, Pager, Table } from "../parts/table.js";
import { AdviceList } from "../parts/trouble.js";
import { link, served, withQuery } from "../routes.js";
import { Component } from "../vendor/preact.js";

const TYPING_PAUSE_MS = 300;

/**
 * @typedef {{ pattern: string, rows: number }} RejectGroup
 *
 * @typedef {object} Data
 * @property {RunStatus} run
 * @property {string} step
 * @property {RejectGroup[]} groups
 * @property {number} total Of all causes.
 * @property {number} found Of the chosen cause.
 * @property {RejectStatus[]} rejects
 * @property {number | null} next
 */

/**
 * @typedef {{ search: string, linkTo: (search: string) => string }} Props
 * @typedef {{ typed?: string }} State
 */

/**
 * What is typed goes into the address when the typing pauses.
 * @extends {Component<Props, State>}
 */
class SearchField extends Component {
  timer = 0;

  /** @param {InputEvent & { target: HTMLInputElement }} event */
  type = ({ target: { value } }) => {
    this.setState({ typed: value });
    clearTimeout(this.timer);
    this.timer = setTimeout(() => location.replace(this.props.linkTo(value)), TYPING_PAUSE_MS);
  };

  componentDidUpdate() {
    if (this.state.typed === this.props.search) this.setState({ typed: undefined });
  }

  componentWillUnmount() {
    clearTimeout(this.timer);
  }

  render() {
    return html`<label class="search">
      Search values, places and causes
      <input type="search" value=${this.state.typed ?? this.props.search} onInput=${this.type} />
    </label>`;
  }
}

/** @param {{ data: Data, cause?: string, linkTo: (cause?: string) => string }} props */
function Causes({ data: { groups, total }, cause, linkTo }) {
  const unlisted = total - groups.reduce((sum, group) => sum + group.rows, 0);
  const line = (/** @type {string | undefined} */ pattern, /** @type {number} */ rows) => html`<li key=${pattern ?? 0}>
    <a href=${linkTo(pattern)} aria-current=${pattern === cause ? "true" : null}>
      <span class="number">${number(rows)}</span> <span class="clipped">${pattern ?? "of any cause"}</span>
    </a>
  </li>`;
  return html`<nav class="card" aria-label="By cause">
    <ul class="causes">${line(undefined, total)}${groups.map(({ pattern, rows }) => line(pattern, rows))}</ul>
    ${unlisted > 0 && html`<p class="faint">${number(unlisted)} more have rarer causes. A search finds those too.</p>`}
  </nav>`;
}

/** @param {RejectStatus} reject */
function values({ row }) {
  if (typeof row !== "object" || row === null) return html`<${LongText} text=${text(row)} />`;
  const cells = Object.entries(row).map(([name, value]) => html`<div>
    <dt>${name}</dt><dd class=${value === null ? "faint" : null}><${LongText} text=${text(value)} /></dd>
  </div>`);
  return html`<dl class="values">${cells}</dl>`;
}

/** @type {import("../parts/table.js").Column<RejectStatus>[]} */
const COLUMNS = [
  { title: "Place", cell: (it) => html`<${LongText} text=${it.place} />` },
  { title: "Cause", kind: "wide", cell: (it) => html`<${LongText} text=${it.cause} />` },
  { title: "Values", kind: "wide", cell: values },
];

/**
 * Rows may share a place.
 * @param {RejectStatus} reject
 * @param {number} position
 */
function rowKey({ place }, position) {
  return `${position} ${place}`;
}

/** @type {View<Data>} */
export const rejects = {
  title: ({ parts: [id] }) => `Rejects of run ${id}`,
  source({ parts: [id], query: { step, cause, search, after } }) {
    return withQuery(`page/runs/${id}/rejects`, { step, cause, search, after });
  },
  show(data, { query }) {
    const { run, step, found } = data;
    const { cause, search } = query;
    const linkTo = (/** @type {Query} */ change) => link.rejects(run.id, { step, cause, search, ...change });
    const steps = run.steps.filter((it) => it.rejected > 0 || it.name === step).map((it) => ({
      word: `${it.name}: ${number(it.rejected)}`,
      href: link.rejects(run.id, { step: it.name }),
      isChosen: it.name === step,
    }));
    const download = served(withQuery(`page/runs/${run.id}/rejects.csv`, { step, cause, search }));
    const summary = `${number(data.rejects.length)} of ${count(found, "reject")}`;
    return html`
      <${Heading} trail=${trailToRun(run)} title="Rejects"><${Choices} label="By step" choices=${steps} /><//>
      <${SearchField} search=${search ?? ""} linkTo=${(/** @type {string} */ typed) => linkTo({ search: typed })} />
      <${Causes} data=${data} cause=${cause} linkTo=${(/** @type {string} */ chosen) => linkTo({ cause: chosen })} />
      <${Section} title="Rows">
        <${Pager} summary=${summary} next=${data.next} query=${query} linkTo=${linkTo} />
        ${found > 0 && html`<p><a class="button" href=${download} download>Download ${count(found, "row")} as CSV</a></p>`}
        <${Table} label="Rejects" columns=${COLUMNS} rows=${data.rejects} rowKey=${rowKey} />
        <${AdviceList} advice=${run.advice} />
      <//>`;
  },
};
