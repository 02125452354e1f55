// The small pieces that all views are made of.

import { fromNow, localTime } from "../format.js";
import { html } from "../html.js";

/** More text than this is folded away, so that one error cannot fill a phone's screen. */
const LONGEST_UNFOLDED = 320;

/**
 * Each state has a shape of its own, so none depends on its colour.
 * @type {Record<string, string>}
 */
const SHAPES = {
  completed: "M2 6.5l2.8 2.8L10 3",
  failed: "M2.5 2.5l7 7m0-7l-7 7",
  running: "M3.5 2.5v7L9.5 6z",
  paused: "M4 2.5v7m4-7v7",
  stalled: "M6 1.5v5m0 3.5v.1",
  pending: "M6 3a3 3 0 100 6 3 3 0 000-6",
  skipped: "M2 3l3 3-3 3m4.5-6l3 3-3 3",
  cancelled: "M2 6h8",
};

/** @param {{ state: string }} props */
export function Shape({ state }) {
  return html`<svg class="shape" viewBox="0 0 12 12" aria-hidden="true"><path d=${SHAPES[state]} /></svg>`;
}

/** @param {{ state: string, word?: string }} props */
export function State({ state, word }) {
  return html`<span class="state ${state}"><${Shape} state=${state} />${word ?? state}</span>`;
}

/** @param {{ time: string, relative?: boolean }} props */
export function Time({ time, relative }) {
  return html`
    <time datetime=${time} title=${time}>${localTime(time)}</time>
    ${relative && html`<span class="faint"> (${fromNow(time)})</span>`}`;
}

/** @param {{ text: string }} props */
export function LongText({ text }) {
  if (text.length <= LONGEST_UNFOLDED) return html`<span class="words">${text}</span>`;
  return html`<details class="long">
    <summary>
      <span class="words start">${text.slice(0, LONGEST_UNFOLDED / 2)}… </span>
      <span class="unfold">The whole text</span>
    </summary>
    <span class="words">${text}</span>
  </details>`;
}

/**
 * Names with their values. One that has no value is left out.
 * @param {{ facts: Record<string, Content> }} props
 */
export function Facts({ facts }) {
  const known = Object.entries(facts).filter(([, value]) => value);
  return html`<dl class="facts">
    ${known.map(([name, value]) => html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`)}
  </dl>`;
}

/** @param {{ title: string, children: Content }} props */
export function Section({ title, children }) {
  return html`<section class="stack" aria-label=${title}><h2>${title}</h2>${children}</section>`;
}

/**
 * `trail` has the views above this one, each with its address.
 * @param {{ trail?: [string, string][], title: string, children?: Content }} props
 */
export function Heading({ trail, title, children }) {
  const above = trail?.map(([name, href]) => html`<a href=${href}>${name}</a>`);
  return html`<div>
    ${above && html`<nav class="trail" aria-label="You are here">${above}</nav>`}
    <div class="heading"><h1>${title}</h1>${children}</div>
  </div>`;
}
