// A failure or a wait, which ends with the command to type.

import { html } from "../html.js";
import { LongText } from "./basics.js";
import { Component } from "../vendor/preact.js";

const COPIED_MS = 2000;

/**
 * @typedef {{ command: string }} Props
 * @typedef {{ isCopied?: boolean }} State
 */

/** @extends {Component<Props, State>} */
class Command extends Component {
  copy = async () => {
    await navigator.clipboard.writeText(this.props.command);
    this.setState({ isCopied: true });
    setTimeout(() => this.setState({ isCopied: false }), COPIED_MS);
  };

  render() {
    // Browsers have no clipboard for a page that came over plain HTTP from another machine.
    const word = this.state.isCopied ? "Copied" : "Copy";
    return html`<div class="command">
      <code>${this.props.command}</code>
      ${navigator.clipboard && html`<button type="button" onClick=${this.copy}>${word}</button>`}
    </div>`;
  }
}

/** @param {{ advice: Advice[] }} props */
export function AdviceList({ advice }) {
  return advice.map(({ text, command }) => html`<div class="advice" key=${text + command}>
    <p>${text}:</p>
    <${Command} command=${command} />
  </div>`);
}

/** @typedef {{ title: Content, text?: string, isFailure?: boolean }} Problem */

/** @param {{ problems: (Problem | false)[], advice: Advice[] }} props */
export function Trouble({ problems, advice }) {
  const present = problems.filter((problem) => problem !== false);
  if (present.length === 0 && advice.length === 0) return null;
  const hasFailure = present.some((problem) => problem.isFailure);
  return html`<div class="trouble ${hasFailure ? "has-failure" : ""}">
    ${present.map(({ title, text }) => html`<div class="problem">
      <strong>${title}</strong> ${text && html`<${LongText} text=${text} />`}
    </div>`)}
    <${AdviceList} advice=${advice} />
  </div>`;
}
