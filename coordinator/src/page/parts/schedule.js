// A schedule with its next firings, and those that it has missed.

import { assignments, count, localTime } from "../format.js";
import { html } from "../html.js";
import { link } from "../routes.js";
import { Facts, Time } from "./basics.js";
import { Trouble } from "./trouble.js";

/** @param {ScheduleStatus["missed"][number]} missed */
function problemOfMissed({ first, last, firings, cause }) {
  const when = firings === 1 ? `for ${localTime(first)}` : `from ${localTime(first)} to ${localTime(last)}`;
  return { title: `Missed ${count(firings, "firing")} ${when}:`, text: cause };
}

/** @param {{ schedule: ScheduleStatus }} props */
function ScheduleCard({ schedule }) {
  const { error, overdue, upcoming } = schedule;
  const problems = [
    error !== null && { title: "Its run cannot start:", text: error, isFailure: true },
    overdue > 0 && { title: `${count(overdue, "firing")} overdue, since ${localTime(schedule.next)}.` },
    ...schedule.missed.map(problemOfMissed),
  ];
  const facts = {
    Fires: html`<code>${schedule.cron}</code> in ${schedule.timezone}`,
    Parameters: assignments(schedule.params),
    Next: upcoming.length > 0 && html`<${Time} time=${upcoming[0]} relative />`,
    Then: upcoming.slice(1).map(localTime).join(" · "),
    "After downtime": schedule.catch_up ? "every firing runs" : "the latest firing runs",
  };
  return html`<article class="card stack" aria-label="Schedule ${schedule.id}">
    <h3><a href=${link.job(schedule.job)}>${schedule.job}, schedule ${schedule.id}</a></h3>
    <${Facts} facts=${facts} />
    <${Trouble} problems=${problems} advice=${schedule.advice} />
  </article>`;
}

/** @param {{ schedules: ScheduleStatus[] }} props */
export function ScheduleCards({ schedules }) {
  return schedules.map((schedule) => html`<${ScheduleCard} key=${schedule.id} schedule=${schedule} />`);
}
