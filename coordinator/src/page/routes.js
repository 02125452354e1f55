// The page's addresses. They lie after the `#`, so the page works under any path of a proxy.

const encode = encodeURIComponent;

/**
 * What has no value is left out.
 * @param {string} path
 * @param {Query} query
 */
export function withQuery(path, query = {}) {
  const pairs = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== null && value !== undefined && value !== "") pairs.set(name, String(value));
  }
  return pairs.size > 0 ? `${path}?${pairs}` : path;
}

/**
 * A route of the coordinator. A login in the page's own address stays out, since `fetch` refuses one.
 * @param {string} path
 */
export function served(path) {
  return new URL(path, location.origin + location.pathname).href;
}

export const link = {
  overview: () => "#/",
  processes: () => "#/processes",
  schedules: () => "#/schedules",
  /** @param {Query} [query] */
  runs: (query) => withQuery("#/runs", query),
  /** @param {string} job @param {Query} [query] */
  job: (job, query) => withQuery(`#/jobs/${encode(job)}`, query),
  /** @param {number} set @param {Query} [query] */
  set: (set, query) => withQuery(`#/sets/${set}`, query),
  /** @param {number} run */
  run: (run) => `#/runs/${run}`,
  /** @param {number} run @param {Query} [query] */
  rejects: (run, query) => withQuery(`#/runs/${run}/rejects`, query),
  /** @param {number} run @param {string} step @param {Query} [query] */
  step: (run, step, query) => withQuery(`#/runs/${run}/steps/${encode(step)}`, query),
  /** @param {number} run @param {string} step @param {number} partition */
  partition: (run, step, partition) => `#/runs/${run}/steps/${encode(step)}/partitions/${partition}`,
};

/** The address that the browser is at. `#7` is short for run 7. */
export function currentAddress() {
  const address = location.hash.slice(1).replace(/^(\d+)$/, "/runs/$1") || "/";
  const [path, ...rest] = address.split("?");
  return { path, query: Object.fromEntries(new URLSearchParams(rest.join("?"))) };
}

/**
 * The parts of a path that a pattern leaves open, or null if it does not fit.
 * @param {RegExp} pattern
 * @param {string} path
 */
export function match(pattern, path) {
  try {
    return pattern.exec(path)?.slice(1).map(decodeURIComponent) ?? null;
  } catch {
    // A stray `%`.
    return null;
  }
}
