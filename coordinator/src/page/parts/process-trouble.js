// The workers and coordinators that have died, fallen silent or lost a server.

import { span } from "../format.js";
import { html } from "../html.js";
import { Trouble } from "./trouble.js";

/** @typedef {{ processes: WorkerStatus[], lost: WorkerStatus[] }} Processes */

const ADVICE = {
  text: "Others take over the work of a process that has died. Read its log, and see who is left",
  command: "partwise workers",
};

/** @param {Processes} all */
export function problemsOfProcesses({ processes, lost }) {
  const named = (/** @type {WorkerStatus} */ { role, name }) => `The ${role} ${name}`;
  const silence = (/** @type {WorkerStatus} */ it) => `it was last heard from ${span(it.seconds_silent ?? 0)} ago.`;
  const silent = processes.filter((it) => it.seconds_silent !== null);
  const troubled = processes.filter((it) => it.seconds_silent === null && it.trouble !== null);
  return [
    ...lost.map((it) => ({ title: `${named(it)} is lost:`, text: silence(it), isFailure: true })),
    ...silent.map((it) => ({ title: `${named(it)} is silent:`, text: silence(it) })),
    ...troubled.map((it) => ({ title: `${named(it)} is waiting for`, text: it.trouble })),
  ];
}

/** @param {Processes} props */
export function ProcessTrouble(props) {
  const problems = problemsOfProcesses(props);
  return problems.length > 0 && html`<${Trouble} problems=${problems} advice=${[ADVICE]} />`;
}
