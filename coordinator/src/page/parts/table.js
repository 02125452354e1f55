// Tables, and the links that filter them and turn their pages.

import { html } from "../html.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Content} cell
 * @property {"number" | "wide"} [kind]
 */

/**
 * On a phone a row wraps, and each cell names its column. A column with nothing in it is left out.
 * @template Row
 * @param {{ label: string, columns: Column<Row>[], rows: Row[], rowKey: (row: Row, position: number) => unknown }} props
 */
export function Table({ label, columns, rows, rowKey }) {
  const used = columns.filter((column) => rows.some((row) => column.cell(row)));
  const titles = used.map(({ title, kind }) => html`<th key=${title} scope="col" class=${kind}>${title}</th>`);
  const cells = (/** @type {Row} */ row) => used.map(({ title, kind, cell }) => {
    return html`<td key=${title} class=${kind} data-title=${title}>${cell(row) || null}</td>`;
  });
  return rows.length > 0 && html`<div class="card table">
    <table aria-label=${label}>
      <thead><tr>${titles}</tr></thead>
      <tbody>${rows.map((row, position) => html`<tr key=${rowKey(row, position)}>${cells(row)}</tr>`)}</tbody>
    </table>
  </div>`;
}

/**
 * @param {object} props
 * @param {string} props.label
 * @param {{ word: string, href: string, isChosen: boolean }[]} props.choices
 */
export function Choices({ label, choices }) {
  return html`<nav class="choices" aria-label=${label}>
    ${choices.map(({ word, href, isChosen }) => {
      return html`<a key=${href} href=${href} aria-current=${isChosen ? "true" : null}>${word}</a>`;
    })}
  </nav>`;
}

/**
 * A filter by state, and the way to the other pages.
 * @param {object} props
 * @param {string[]} [props.states]
 * @param {string} props.summary Says how many there are, so that a page is not taken for all.
 * @param {number | null} props.next
 * @param {Place["query"]} props.query
 * @param {(query: Query) => string} props.linkTo
 */
export function Pager({ states, summary, next, query, linkTo }) {
  const choices = states && [undefined, ...states].map((state) => ({
    word: state ?? "all",
    href: linkTo({ state }),
    isChosen: state === query.state,
  }));
  // A link that leads nowhere stays, since it may have the focus.
  const turn = (/** @type {string} */ word, /** @type {Query | false} */ page) => {
    if (!page) return html`<a role="link" aria-disabled="true" tabindex="-1">${word}</a>`;
    return html`<a href=${linkTo({ ...query, ...page })}>${word}</a>`;
  };
  const hasPages = next !== null || query.after !== undefined;
  return html`<div class="pager">
    ${choices && html`<${Choices} label="By state" choices=${choices} />`}
    <span class="faint">${summary}</span>
    ${hasPages && html`<nav class="choices" aria-label="Pages">
      ${turn("First page", query.after !== undefined && { after: null })}
      ${turn("Next page", next !== null && { after: next })}
    </nav>`}
  </div>`;
}
