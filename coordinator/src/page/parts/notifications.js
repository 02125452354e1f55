// What a job's `[[notify]]` has sent, or has failed to.

import { html } from "../html.js";
import { link } from "../routes.js";
import { LongText, State, Time } from "./basics.js";
import { Table } from "./table.js";

/** @type {Record<string, { state: string, word: string }>} */
const DELIVERIES = {
  pending: { state: "pending", word: "to be sent" },
  sent: { state: "completed", word: "sent" },
  given_up: { state: "failed", word: "given up" },
};

/** @param {NotificationStatus} notification */
function subject({ job, run }) {
  if (run === null) return html`<a href=${link.job(job)}>${job}</a>`;
  return html`<a href=${link.run(run)}>${job}, run ${run}</a>`;
}

/** @param {{ notifications: NotificationStatus[], withSubject?: boolean }} props */
export function NotificationTable({ notifications, withSubject }) {
  /** @type {import("./table.js").Column<NotificationStatus>[]} */
  const columns = [
    { title: "Notification", cell: (it) => `${it.event}, by [[notify]] ${it.place}` },
    { title: "Of", cell: (it) => withSubject && subject(it) },
    { title: "Delivery", cell: (it) => html`<${State} ...${DELIVERIES[it.state]} />` },
    { title: "Created", cell: (it) => html`<${Time} time=${it.created} />` },
    { title: "Tries", kind: "number", cell: (it) => it.tries },
    { title: "Error", kind: "wide", cell: (it) => it.error && html`<${LongText} text=${it.error} />` },
  ];
  const rowKey = (/** @type {NotificationStatus} */ it) => it.id;
  return html`<${Table} label="Notifications" columns=${columns} rows=${notifications} rowKey=${rowKey} />`;
}
