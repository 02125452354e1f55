//! Random faults beside work that is not idempotent. `scripts/chaos` is the long run.

mod application;
mod in_step;
mod inbox;

use std::collections::BTreeMap;
use std::time::Instant;

use rustix::process::Signal;

use crate::support::*;
use in_step::InStep;
use inbox::Inbox;

const ROWS: i64 = 1500;
const FAULTS_IN_CI: u32 = 45;

/// In `SLOWLY`, PostgreSQL and MySQL wait on each row, so that partitions are split too.
const JOB: &str = r#"
[databases]
app = "${APP_URL}"
[[step]]
name = "copy"
read = { table = "source" }
partition = { count = 12 }
chunk = 20
rate = 250
attempts = 1000
skip_limit = 15
write = { table = "copy" }
[[step]]
name = "add"
after = []
partition = { table = "counter", count = 1 }
sql = "UPDATE counter SET n = n + 1 WHERE :range AND SLOWLY"
attempts = 1000
[[step]]
name = "sum"
after = []
read = { table = "source" }
partition = { size = 100 }
rate = 400
attempts = 1000
write = { table = "total", group_by = "n", aggregate = { id = "sum(id)" }, mode = "add" }

[[step]]
name = "spread"
after = []
read = { table = "source" }
merge = "parallel"
chunk = 40
rate = 500
attempts = 1000
write = { table = "spread", group_by = "id", aggregate = { n = "count(*)" } }

[[step]]
name = "export"
after = []
read = { table = "source", select = "id" }
chunk = 50
rate = 400
attempts = 1000
write = { file = "ids.csv" }

[[step]]
name = "settle"
after = []
read = { table = "source" }
partition = { count = 5 }
chunk = 30
rate = 300
attempts = 1000
skip_limit = 15
process = [
    { where = "n > 0" },
    { lookup = { table = "source", on = { n = "id" }, into = { fee = "id" } } },
]
write = [
    { table = "line" },
    { table = "fees", group_by = "n", aggregate = { fee = "sum(fee * id)" }, mode = "add" },
]
"#;

/// Runs a command of `scripts/servers` on the servers that all tests share.
fn servers(command: &str, name: Option<&str>) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers");
    let folder = server("PARTWISE_TEST_SERVERS");
    let mut script = std::process::Command::new(script);
    let status = script.args([command, &folder]).args(name).status();
    assert!(status.unwrap().success(), "servers {command}");
}

struct Cluster {
    site: Site,
    inbox: Inbox,
    in_step: InStep,
    /// Those of the store and the databases come first.
    proxies: Vec<Proxy>,
    database_proxies: usize,
    /// Three workers, then two coordinators.
    processes: Vec<Process>,
    frozen: Vec<(usize, Instant)>,
    faults: BTreeMap<&'static str, u32>,
}

impl Cluster {
    fn start(db: &Db) -> Self {
        let slowly = db.pick(
            "pg_sleep(0.01 + id * 0) IS NOT NULL",
            "SLEEP(0.01 + id * 0) = 0",
            "1 = 1",
        );
        let in_step = InStep::new(db);
        let mut site = Site::new(db, &JOB.replace("SLOWLY", slowly))
            .clustered()
            .with("OTHER_URL", &in_step.other.url)
            .with("PARTWISE_LEASE", "1s");
        let mut proxies = Vec::new();
        let direct = site.env.clone();
        for variable in ["PARTWISE_STATE", "APP_URL", "OTHER_URL", "PARTWISE_BROKER"]
            .into_iter()
            .filter(|name| direct[*name].contains('@'))
        {
            proxies.push(Proxy::to(&direct[variable]));
            site = site.with(variable, &proxies[proxies.len() - 1].url);
        }
        let database_proxies = proxies.len() - 1;
        let inbox = Inbox::new(db);
        let to_bucket = Proxy::to(&inbox.bucket.server);
        let site = inbox.bucket.serve(site, &to_bucket.url);
        proxies.push(to_bucket);
        let processes = (0..5).map(|index| Self::process(&site, index)).collect();
        Self {
            site,
            inbox,
            in_step,
            proxies,
            database_proxies,
            processes,
            frozen: Vec::new(),
            faults: BTreeMap::new(),
        }
    }

    fn process(site: &Site, index: usize) -> Process {
        site.start(if index < 3 {
            "worker"
        } else {
            "coordinator --listen 127.0.0.1:0"
        })
    }

    fn strike(&mut self, random: &mut fastrand::Rng, crashes_servers: bool) {
        let victim = random.usize(..5);
        let proxy = random.usize(..self.proxies.len());
        assert!(
            self.processes[victim].is_alive(),
            "a process ended by itself"
        );
        let fault = match random.u8(..120) {
            0..30 => {
                self.processes[victim] = Self::process(&self.site, victim);
                "SIGKILL"
            }
            30..50 => {
                self.processes[victim].signal(Signal::STOP);
                self.frozen.push((
                    victim,
                    Instant::now() + std::time::Duration::from_millis(random.u64(200..3000)),
                ));
                "SIGSTOP"
            }
            50..65 => {
                let leaver = std::mem::replace(
                    &mut self.processes[victim],
                    Self::process(&self.site, victim),
                );
                leaver.signal(Signal::TERM);
                leaver.signal(Signal::CONT);
                leaver.wait();
                "SIGTERM"
            }
            // A new run has to finish what the cancelled one has left.
            80..84 => {
                self.cancel(self.inbox.run);
                self.inbox.start(&self.site);
                "inbox cancelled"
            }
            84..88 => {
                self.cancel(self.in_step.run);
                self.in_step.start(&self.site);
                "sync cancelled"
            }
            65..80 => {
                self.proxies[proxy].cut();
                "connections cut"
            }
            100..115 => {
                let stall = Stall {
                    millis: random.u64(200..2900),
                    hangs_up: random.bool(),
                };
                if !self.proxies[proxy % self.database_proxies].stall_a_commit(stall) {
                    return;
                }
                "commit stalled"
            }
            115..118 if crashes_servers => {
                let names = ["postgres", "mysql", "rabbitmq", "s3"];
                servers("crash", random.choice(names));
                "server crashed"
            }
            118.. if crashes_servers => {
                servers("failover", None);
                "failover"
            }
            _ => {
                self.proxies[proxy].set_down(true);
                pause(random.u64(100..1200));
                self.proxies[proxy].set_down(false);
                "outage"
            }
        };
        *self.faults.entry(fault).or_default() += 1;
    }

    fn cancel(&mut self, run: i64) {
        // It is refused if the run has just completed.
        let mut cancel = self.site.start(&format!("cancel {run}"));
        until("the end of `cancel`", || {
            // It waits for a frozen worker that holds SQLite's lock.
            self.thaw(false);
            !cancel.is_alive()
        });
    }

    fn thaw(&mut self, all: bool) {
        let due = self
            .frozen
            .extract_if(.., |(_, time)| all || *time < Instant::now());
        due.for_each(|(index, _)| self.processes[index].signal(Signal::CONT));
    }

    /// A round is much work for a busy machine, so the time limit is on each step's end. There
    /// are only so many steps, and a hang still reaches it.
    fn wait_for_all_runs(&self) {
        let store = self.site.store();
        let all_ended = || store.count("partwise_run WHERE state = 'running'") == 0;
        let completed_steps = || store.count("partwise_step WHERE state = 'completed'");
        while !all_ended() {
            let before = completed_steps();
            until("the end of another step, or of all runs", || {
                completed_steps() > before || all_ended()
            });
        }
    }

    fn state(&self, run: i64) -> String {
        self.site
            .store()
            .one(&format!("SELECT state FROM partwise_run WHERE id = {run}"))
    }
}

fn survive(db: &Db, faults: u32, seed: u64, crashes_servers: bool) {
    db.with_source(ROWS).run(
        "UPDATE source SET n = id % 7; DROP TABLE copy; CREATE TABLE copy (id BIGINT CHECK (id % \
         100 <> 0));
         CREATE TABLE counter (id BIGINT NOT NULL PRIMARY KEY, n INTEGER); INSERT INTO counter \
         SELECT id, 0 FROM source;
         CREATE TABLE total (n INTEGER PRIMARY KEY, id BIGINT);
         CREATE TABLE spread (id BIGINT, n INTEGER);
         CREATE TABLE line (id BIGINT CHECK (id % 100 <> 1), n INTEGER, fee BIGINT);
         CREATE TABLE fees (n INTEGER PRIMARY KEY, fee BIGINT)",
    );
    let mut cluster = Cluster::start(db);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut runs = 0;
    let struck = |cluster: &Cluster| cluster.faults.values().sum::<u32>();
    while struck(&cluster) < faults {
        runs += 1;
        let run = cluster
            .site
            .partwise("run job.toml --detach --json")
            .exits(0)
            .json()["id"]
            .as_i64()
            .unwrap();
        cluster.inbox.deliver(&cluster.site);
        cluster.in_step.begin_round(&cluster.site, db);
        // Only faults that meet a run under way are counted.
        for _ in 0..40 {
            pause(random.u64(100..600));
            cluster.thaw(false);
            if struck(&cluster) == faults || cluster.state(run) != "running" {
                break;
            }
            cluster.strike(&mut random, crashes_servers);
        }
        cluster.thaw(true);
        cluster.wait_for_all_runs();
        cluster.in_step.check(&cluster.site, db);
        cluster.inbox.check(&cluster.site, db);
        let status = cluster
            .site
            .partwise(&format!("status {run} --json"))
            .json();
        assert_eq!(status["state"], "completed", "{status:#}");
        assert_eq!(
            [0, 1].map(|step| status["steps"][step]["written"].as_i64().unwrap()),
            [ROWS - 15, ROWS]
        );
        let unsettled = db.count("source WHERE n > 0 AND id % 100 = 1") as usize;
        assert_eq!(
            cluster.site.list(&format!("rejects {run}")).len(),
            15 + unsettled
        );
        assert_eq!(
            db.one(
                "SELECT count(*), min(c), max(c) FROM (SELECT count(*) AS c FROM copy GROUP BY \
                 id) AS each_id"
            ),
            format!("{}|{runs}|{runs}", ROWS - 15)
        );
        assert_eq!(
            db.one("SELECT min(n), max(n) FROM counter"),
            format!("{runs}|{runs}")
        );
        assert_eq!(
            db.rows("SELECT n, id FROM total ORDER BY n"),
            db.rows(&format!(
                "SELECT n, sum(id) * {runs} FROM source GROUP BY n ORDER BY n"
            ))
        );
        let by_id = "SELECT sum(n) AS c FROM spread GROUP BY id";
        assert_eq!(
            db.one(&format!(
                "SELECT count(*), min(c), max(c) FROM ({by_id}) AS each_id"
            )),
            format!("{ROWS}|{runs}|{runs}")
        );
        let settled = "source WHERE n > 0 AND id % 100 <> 1";
        assert_eq!(
            db.rows("SELECT id, fee, count(*) FROM line GROUP BY id, fee ORDER BY id"),
            db.rows(&format!("SELECT id, n, {runs} FROM {settled} ORDER BY id"))
        );
        assert_eq!(
            db.rows("SELECT n, fee FROM fees ORDER BY n"),
            db.rows(&format!(
                "SELECT n, sum(n * id) * {runs} FROM {settled} GROUP BY n ORDER BY n"
            ))
        );
        let ids: String = (1..=ROWS).map(|id| format!("{id}\n")).collect();
        assert_eq!(cluster.site.read("ids.csv"), format!("id\n{ids}"));
        std::fs::remove_file(cluster.site.path("ids.csv")).unwrap();
    }
    let parts = cluster
        .site
        .store()
        .count("partwise_partition p JOIN partwise_step s ON s.id = p.step WHERE s.name = 'add'");
    cluster.site.partwise("prune --older-than 0s").exits(0);
    cluster.inbox.check_nothing_is_left();
    assert!(cluster.in_step.application_turns > 0);
    println!(
        "{:?}: {} faults in {runs} runs, {} splits, {} turns of the application: {:?}",
        db.kind,
        struck(&cluster),
        parts - runs,
        cluster.in_step.application_turns,
        cluster.faults
    );
}

#[test]
fn no_fault_loses_or_repeats_a_row() {
    let setting = |name| {
        std::env::var(name)
            .ok()
            .map(|value| value.parse::<u32>().unwrap())
    };
    let long = setting("PARTWISE_CHAOS_FAULTS");
    let seed = setting("PARTWISE_CHAOS_SEED").unwrap_or(1);
    if long.is_some() {
        servers("add", Some("synchronous_standby"));
    }
    for kind in [Kind::Postgres, Kind::MySql, Kind::Sqlite] {
        // Servers are crashed only in the long run, when no other test is using them.
        survive(
            &Db::new(kind),
            long.unwrap_or(FAULTS_IN_CI).div_ceil(3),
            u64::from(seed) * 3 + kind as u64,
            long.is_some(),
        );
    }
}
