// The JSON that the coordinator sends, for the type checker. The Rust types have the same names,
// and say what each field means.

type Content = import("./vendor/preact.js").Content;
type Params = Record<string, unknown>;
type Query = Record<string, string | number | null | undefined>;

/** An address of the page: the parts of its path that vary, and its query. */
interface Place {
  parts: string[];
  query: Record<string, string | undefined>;
}

/** One screen of the page. */
interface View<Data> {
  title(place: Place): string;
  /** Where its data comes from. */
  source(place: Place): string;
  show(data: Data, place: Place): Content;
}

interface Advice {
  text: string;
  command: string;
}

interface Counts {
  read: number;
  filtered: number;
  rejected: number;
  written: number;
  aggregated: number;
  deleted: number;
}

interface Tally {
  total: number;
  pending: number;
  running: number;
  completed: number;
  failed: number;
}

interface Times {
  reading: number;
  processing: number;
  writing: number;
  other: number;
  waiting: Record<string, number>;
}

interface StepStatus extends Counts {
  name: string;
  state: string;
  phase: string;
  seconds: number;
  working_seconds: number;
  waiting_seconds: number;
  time: Times;
  partitions: Tally;
  progress: number;
  rate: number | null;
  seconds_left: number | null;
  waiting: string | null;
  error: string | null;
  warnings: string[];
  advice: Advice[];
  set?: Params;
}

interface StepDetail {
  after: string[];
  when: string | null;
  kind: string | null;
  groups: PartitionGroup[];
  failed: PartitionStatus[];
}

interface RunHeading {
  id: number;
  job: string;
  params: Params;
  key: string | null;
  set: number | null;
  state: string;
  stalled: boolean;
  created: string;
  ended: string | null;
  working_seconds: number;
  waiting_seconds: number;
  error: string | null;
}

interface RunStatus extends RunHeading {
  waiting: string | null;
  advice: Advice[];
  steps: StepStatus[];
}

interface RunLine extends RunHeading {
  queued: boolean;
  read: number;
  written: number;
  rejected: number;
}

interface RunPage {
  runs: RunLine[];
  next: number | null;
  total: number;
}

interface SetStatus {
  id: number;
  job: string;
  title: string;
  created: string;
  working_seconds: number;
  rejected: number;
  stalled: number;
  runs: Record<string, number>;
}

interface JobLine {
  name: string;
  runs: number;
  last_success: string | null;
  recent: RunLine[];
}

interface PartitionStatus extends Counts {
  step: string;
  partition: number;
  range: string;
  state: string;
  attempt: number;
  worker: string | null;
  seconds: number | null;
  error: string | null;
  started: string | null;
  waiting: string | null;
  failed_attempts: FailedTry[];
}

interface FailedTry {
  attempt: number;
  ended: string;
  worker: string;
  error: string;
}

interface PartitionGroup {
  first: number;
  last: number;
  partitions: Tally;
}

interface Stint {
  partition: number;
  worker: string;
  state: string;
  from: number;
  to: number;
}

interface RejectStatus {
  partition: number;
  place: string;
  cause: string;
  row: unknown;
}

interface WorkerStatus {
  name: string;
  role: string;
  version: string;
  slots: number;
  seconds_up: number;
  trouble: string | null;
  seconds_silent: number | null;
  running: { run: number; step: string; partition: number }[];
}

interface ScheduleStatus {
  id: number;
  job: string;
  cron: string;
  timezone: string;
  params: Params;
  catch_up: boolean;
  next: string;
  upcoming: string[];
  overdue: number;
  missed: { first: string; last: string; firings: number; cause: string }[];
  error: string | null;
  advice: Advice[];
}

interface NotificationStatus {
  id: number;
  job: string;
  run: number | null;
  event: string;
  place: number;
  state: string;
  tries: number;
  created: string;
  error: string | null;
}

interface KnownMark {
  step: string;
  params: Params;
  column?: string;
  mark?: string | null;
  unfinished?: number;
  error?: string;
}
