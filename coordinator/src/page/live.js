// Keeps a part of the page up to date, and says so when it cannot.

import { localTime, noteStoreTime, span } from "./format.js";
import { html } from "./html.js";
import { served } from "./routes.js";
import { Component } from "./vendor/preact.js";

const EVERY_MS = 1000;
/** It pauses this many times as long as an answer took, so a slow store is not made slower. */
const PAUSE_FACTOR = 4;
const LONGEST_PAUSE_MS = 10_000;
/** An answer that takes longer than this is reported as late, and is still waited for. */
const LATE_MS = 4000;
const GIVE_UP_MS = 15_000;

/** @typedef {{ data?: unknown, missing?: string, failure?: string }} Answer */

/**
 * @param {string} source
 * @param {AbortSignal} signal
 * @returns {Promise<Answer>}
 */
async function ask(source, signal) {
  try {
    const limit = AbortSignal.any([signal, AbortSignal.timeout(GIVE_UP_MS)]);
    const response = await fetch(served(source), { signal: limit });
    if (response.ok) {
      const { now, data } = await response.json();
      noteStoreTime(now);
      return { data };
    }
    // A proxy's own answer is a whole page, which would say less than its status.
    const isOurs = response.headers.get("content-type")?.startsWith("text/plain");
    if (!isOurs) return { failure: `The coordinator does not answer (HTTP ${response.status}).` };
    const words = (await response.text()).trim();
    if (response.status === 404 || response.status === 400) return { missing: words };
    if (response.status === 401) return { failure: "The password is not accepted. Reload the page." };
    return { failure: `The coordinator cannot read its state store: ${words}` };
  } catch {
    return { failure: "The coordinator does not answer." };
  }
}

/** @param {{ failure: string, received?: number }} props */
function StaleNotice({ failure, received }) {
  const age = received && span(Math.max(1, Math.round((Date.now() - received) / 1000)));
  // The age is outside the alert, or it would be read aloud each second.
  return html`<div class="stale">
    <strong role="alert">${failure}</strong>
    <span>${received ? `This data is ${age} old, from ${localTime(received)}.` : ""} Trying again.</span>
  </div>`;
}

/**
 * @typedef {object} Props
 * @property {string} source
 * @property {(data: unknown) => Content} show
 * @property {(words: string) => Content} showMissing For something that the store does not have.
 * @property {number} [every] Milliseconds between two questions.
 * @property {() => void} [onFirstAnswer]
 *
 * @typedef {Answer & { received?: number }} State
 */

/**
 * When only its `source` changes, the old data stays until the new has come, so that a search field
 * keeps its focus. Give it a new `key` to start empty.
 * @extends {Component<Props, State>}
 */
export class Live extends Component {
  polling = new AbortController();
  timer = 0;

  componentDidMount() {
    document.addEventListener("visibilitychange", this.restart);
    this.restart();
  }

  /** @param {Props} before */
  componentDidUpdate(before) {
    if (before.source !== this.props.source) this.restart();
  }

  componentWillUnmount() {
    document.removeEventListener("visibilitychange", this.restart);
    this.stop();
  }

  stop() {
    this.polling.abort();
    clearTimeout(this.timer);
  }

  /** A tab that nobody looks at asks once, and then costs the store nothing. */
  restart = () => {
    this.stop();
    this.polling = new AbortController();
    void this.poll(this.polling.signal);
  };

  /** @param {AbortSignal} signal */
  async poll(signal) {
    const asked = Date.now();
    const ticker = setInterval(() => {
      const isLate = Date.now() - asked >= LATE_MS;
      const late = isLate ? "The coordinator is not answering." : undefined;
      this.setState({ failure: this.state.failure ?? late });
    }, EVERY_MS);
    const answer = await ask(this.props.source, signal);
    clearInterval(ticker);
    if (signal.aborted) return;
    this.take(answer);
    if (document.hidden) return;
    const forLoad = Math.min((Date.now() - asked) * PAUSE_FACTOR, LONGEST_PAUSE_MS);
    const pause = Math.max(this.props.every ?? EVERY_MS, forLoad);
    this.timer = setTimeout(() => this.poll(signal), pause);
  }

  /** @param {Answer} answer */
  take({ data, missing, failure }) {
    if (failure) {
      this.setState({ failure });
      return;
    }
    const whenRendered = this.state.received ? undefined : this.props.onFirstAnswer;
    this.setState({ data, missing, failure, received: Date.now() }, whenRendered);
  }

  content() {
    const { data, missing, failure } = this.state;
    if (missing !== undefined) return this.props.showMissing(missing);
    if (data !== undefined) return this.props.show(data);
    return !failure && html`<p class="faint loading">Loading…</p>`;
  }

  render() {
    const { failure, received } = this.state;
    return html`
      ${failure && html`<${StaleNotice} failure=${failure} received=${received} />`}
      <div class="stack">${this.content()}</div>`;
  }
}
