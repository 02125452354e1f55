// How one run stands.

import { count, identity, notableWait, number, percent, span } from "../format.js";
import { html } from "../html.js";
import { link } from "../routes.js";
import { State, Time } from "./basics.js";
import { Trouble } from "./trouble.js";

/** @param {RunStatus} run @param {keyof Counts} name */
export function total(run, name) {
  return run.steps.reduce((sum, step) => sum + step[name], 0);
}

/** @param {{ run: RunStatus }} props */
export function RunState({ run }) {
  return html`<${State} state=${run.stalled ? "stalled" : run.state} />`;
}

/** @param {RunStatus} run @returns {[string, string][]} */
export function trailToRun(run) {
  return [
    [run.job, link.job(run.job)],
    [`Run ${run.id}`, link.run(run.id)],
  ];
}

/** @param {RunStatus} run @param {StepStatus} step */
export function problemsOfStep(run, step) {
  const name = html`<a href=${link.step(run.id, step.name)}>${step.name}</a>`;
  return [
    step.error !== null && { title: html`Step ${name} failed:`, text: step.error, isFailure: true },
    step.waiting !== null && { title: html`Step ${name} is waiting for`, text: step.waiting },
  ];
}

/** @param {{ run: RunStatus }} props */
export function RunTrouble({ run }) {
  const isOwnWait = run.steps.every((step) => step.waiting !== run.waiting);
  const rejected = total(run, "rejected");
  const problems = [
    run.stalled && { title: "It is stalled:", text: "it has made no progress for too long." },
    run.state === "paused" && { title: "It is paused." },
    run.waiting !== null && isOwnWait && { title: "It is waiting for", text: run.waiting },
    ...run.steps.flatMap((step) => problemsOfStep(run, step)),
    rejected > 0 && { title: html`<a href=${link.rejects(run.id)}>${count(rejected, "row")} rejected</a>` },
  ];
  return html`<${Trouble} problems=${problems} advice=${run.advice} />`;
}

/** @param {{ step: StepStatus }} props */
export function Progress({ step }) {
  const words = [
    step.phase === "scan" ? percent(step.progress) : `${step.phase} phase`,
    step.state === "running" && step.rate !== null && `${number(step.rate)} rows/s`,
    step.seconds_left !== null && `${span(step.seconds_left)} left`,
  ];
  return html`<div class="progress">
    <progress value=${step.progress} aria-label="Progress of ${step.name}" />
    <span>${words.filter(Boolean).join(" · ")}</span>
  </div>`;
}

/** @param {{ run: RunStatus }} props */
export function RunCard({ run }) {
  const waited = notableWait(run.waiting_seconds);
  const active = run.steps.filter((step) => step.state === "running" || step.state === "paused");
  return html`<article class="card stack" aria-label="Run ${run.id}">
    <div>
      <div class="heading">
        <h3><a href=${link.run(run.id)}>${run.job}, run ${run.id}</a></h3>
        <${RunState} run=${run} />
        <span class="clipped">${identity(run)}</span>
      </div>
      <p class="faint">
        ${run.ended ? "Ended " : "Created "}<${Time} time=${run.ended ?? run.created} relative />
        ${` · ${span(run.working_seconds)} working`}${waited && ` · ${waited} waiting`}
      </p>
    </div>
    ${active.map((step) => html`<div class="active-step" key=${step.name}>
      <a href=${link.step(run.id, step.name)}>${step.name}</a>
      <${Progress} step=${step} />
    </div>`)}
    <${RunTrouble} run=${run} />
  </article>`;
}
