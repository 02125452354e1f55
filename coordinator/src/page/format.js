// Numbers, times and values in words.

const MINUTE = 60;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

const numbers = new Intl.NumberFormat("en");
/** @type {Intl.DateTimeFormatOptions} */
const clock = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" };
const timesOfThisYear = new Intl.DateTimeFormat(undefined, clock);
const timesOfOtherYears = new Intl.DateTimeFormat(undefined, { ...clock, year: "numeric" });

export const timeZone = timesOfThisYear.resolvedOptions().timeZone;

// Times come from the state store's clock, and the reader's own may be wrong.
let storeAheadBy = 0;

/** @param {number} milliseconds */
export function noteStoreTime(milliseconds) {
  storeAheadBy = milliseconds - Date.now();
}

/** @param {string} time */
export function secondsSince(time) {
  return (Date.now() + storeAheadBy - Date.parse(time)) / 1000;
}

/** @param {number} value */
export function number(value) {
  return numbers.format(value);
}

/** @param {number} value @param {string} noun */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} share From 0 to 1. */
export function percent(share) {
  return `${Math.round(share * 100)}%`;
}

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 9.95) return `${Number(seconds.toFixed(1))} s`;
  const whole = Math.round(seconds);
  if (whole < MINUTE) return `${whole} s`;
  if (whole < HOUR) return `${Math.floor(whole / MINUTE)} min ${whole % MINUTE} s`;
  if (whole < DAY) return `${Math.floor(whole / HOUR)} h ${Math.floor((whole % HOUR) / MINUTE)} min`;
  return `${Math.floor(whole / DAY)} d ${Math.floor((whole % DAY) / HOUR)} h`;
}

/**
 * A shorter wait is only the time that processes take to hear of each other.
 * @param {number} seconds
 */
export function notableWait(seconds) {
  return seconds >= 1 ? span(seconds) : null;
}

/** @param {number} seconds */
function roughSpan(seconds) {
  if (seconds < MINUTE) return `${Math.floor(seconds)} s`;
  if (seconds < HOUR) return `${Math.floor(seconds / MINUTE)} min`;
  if (seconds < 2 * DAY) return `${Math.floor(seconds / HOUR)} h`;
  return `${Math.floor(seconds / DAY)} days`;
}

/** @param {string} time */
export function fromNow(time) {
  const seconds = secondsSince(time);
  return seconds < 0 ? `in ${roughSpan(-seconds)}` : `${roughSpan(seconds)} ago`;
}

/** @param {string | number} time */
export function localTime(time) {
  const date = new Date(time);
  const isThisYear = date.getFullYear() === new Date().getFullYear();
  return (isThisYear ? timesOfThisYear : timesOfOtherYears).format(date);
}

/** @param {unknown} value */
export function text(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** @param {Params} params */
export function assignments(params) {
  const each = Object.entries(params).map(([name, value]) => `${name}=${text(value)}`);
  return each.join(" ");
}

/**
 * What tells a run from the others of its job.
 * @param {RunHeading} run
 */
export function identity(run) {
  const key = run.key === null ? "" : `--key ${run.key}`;
  return `${assignments(run.params)} ${key}`.trim();
}
