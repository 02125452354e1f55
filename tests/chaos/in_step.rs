//! The third job of the chaos run keeps a second database in step, and the fourth is a set of runs.

use std::collections::BTreeMap;

use super::application::{Application, QUIET_STOCK};
use crate::support::*;

/// So many tickets and memos are added for each round.
const NEW_ROWS: i64 = 200;
const TENANTS: [&str; 3] = ["a", "b", "c"];

const JOB: &str = r#"
[databases]
app = "${APP_URL}"
other = "${OTHER_URL}"

[[step]]
name = "since"
read = { database = "app", table = "event", since = "id" }
chunk = 10
rate = 50
attempts = 1000
write = { database = "other", table = "history" }

[[step]]
name = "since_totals"
after = []
read = { database = "app", table = "event", since = "id" }
attempts = 1000
write = { database = "other", table = "tally", group_by = "n", aggregate = { id = "sum(id)" }, mode = "add" }

[[step]]
name = "move"
after = []
read = { database = "app", table = "ticket", where = "n % 3 <> 1", delete = true }
partition = { count = 3 }
chunk = 10
rate = 50
attempts = 1000
write = { database = "other", table = "archive" }

[[step]]
name = "move_to_file"
after = []
read = { database = "app", table = "memo", delete = true }
chunk = 20
rate = 100
attempts = 1000
write = { file = "memos/{run}.csv" }

[[step]]
name = "replace"
after = []
read = { database = "app", table = "stock", where = "id <= QUIET" }
chunk = 30
rate = 100
attempts = 1000
write = [
    { database = "other", table = "snapshot", mode = "replace", all = true },
    { database = "other", table = "snapshot_total", group_by = "n", aggregate = { items = "count(*)" }, mode = "replace", all = true },
]

[[step]]
name = "mirror"
after = []
read = { database = "app", table = "stock" }
chunk = 30
rate = 150
attempts = 1000
write = { database = "other", table = "stock", mode = "mirror", max_deletes = "100%" }

[[step]]
name = "verify"
after = ["mirror"]
read = { database = "app", table = "stock", where = "id <= QUIET AND id <> 7" }
chunk = 30
rate = 200
attempts = 1000
skip_limit = 1
write = { database = "other", table = "stock", mode = "verify", where = "id <= QUIET" }
"#;

const SET: &str = r#"
at_once = 2
[params]
round = { type = "integer" }
tenant = {}
[databases]
app = "${APP_URL}"
other = "${OTHER_URL}"

[[step]]
name = "create"
read = { database = "app", table = "source", where = "id <= 100" }
chunk = 20
rate = 60
attempts = 1000
write = { database = "other", table = "made_{round}_{tenant}", create = true }
"#;

pub struct InStep {
    pub other: Db,
    round: i64,
    application: Option<Application>,
    /// The events that were committed when the round began.
    known_events: i64,
    /// The run under way.
    pub run: i64,
    pub application_turns: u32,
}

impl InStep {
    pub fn new(db: &Db) -> Self {
        let keyed =
            |name| format!("CREATE TABLE {name} (id BIGINT NOT NULL PRIMARY KEY, n INTEGER);");
        let rising = db.pick("SERIAL", "INTEGER AUTO_INCREMENT", "INTEGER");
        let tables = ["ticket", "latest_ticket", "memo", "latest_memo", "stock"];
        db.run(&tables.map(keyed).concat());
        db.run(&format!(
            "CREATE TABLE event (id {rising} PRIMARY KEY, n INTEGER)"
        ));
        db.insert("stock", (1..=QUIET_STOCK).map(|id| format!("{id}, 0")));
        let other = Db::new(db.kind);
        other.run(&["archive", "stock"].map(keyed).concat()).run(
            "CREATE TABLE history (id BIGINT, n INTEGER); CREATE TABLE snapshot (id BIGINT, n INTEGER);
             CREATE TABLE tally (n INTEGER PRIMARY KEY, id BIGINT);
             CREATE TABLE snapshot_total (n INTEGER, items BIGINT)",
        );
        Self {
            other,
            round: 0,
            application: None,
            known_events: 0,
            run: 0,
            application_turns: 0,
        }
    }

    /// Gives each step new work, and starts the application, the run and the set.
    pub fn begin_round(&mut self, site: &Site, db: &Db) {
        let ids = self.round * NEW_ROWS + 1..=(self.round + 1) * NEW_ROWS;
        self.round += 1;
        for table in ["ticket", "latest_ticket", "memo", "latest_memo"] {
            db.insert(table, ids.clone().map(|id| format!("{id}, 0")));
        }
        db.insert("event (n)", ids.clone().map(|_| "0".into()));
        self.known_events = db.count("event");
        db.run(&format!("UPDATE stock SET n = {}", self.round));
        self.other
            .run("DELETE FROM stock WHERE id % 5 = 0; INSERT INTO stock VALUES (-1, 0)");
        self.application = Some(Application::start(db, &self.other, ids));

        site.write(
            "in_step.toml",
            JOB.replace("QUIET", &QUIET_STOCK.to_string()),
        );
        self.start(site);
        site.write("set.toml", SET);
        let round = self.round;
        let tenants = TENANTS.join(",");
        let command = format!("run set.toml -p round={round} --each tenant={tenants} --detach");
        site.partwise(&command).exits(0);
    }

    pub fn start(&mut self, site: &Site) {
        let run = site.partwise("run in_step.toml --detach --json");
        self.run = run.exits(0).json()["id"].as_i64().unwrap();
    }

    /// When no run is under way.
    pub fn check(&mut self, site: &Site, db: &Db) {
        self.application_turns += self.application.take().unwrap().stop();
        let status = site.partwise(&format!("status {} --json", self.run)).json();
        assert_eq!(status["state"], "completed", "{status:#}");
        self.check_events(db);
        self.check_moves(site, db);

        let quiet = |table| format!("SELECT * FROM {table} WHERE id <= {QUIET_STOCK} ORDER BY id");
        for table in ["stock", "snapshot"] {
            assert_eq!(self.other.rows(&quiet(table)), db.rows(&quiet("stock")));
        }
        // `verify` does not read row 7, so it must report that one and no other.
        let mut report = site.list(&format!("rejects {}", self.run));
        report.retain(|it| it["step"] == "verify");
        assert_eq!(report.len(), 1, "{report:?}");
        assert!(report[0]["cause"].as_str().unwrap().contains("id = 7"));
        for tenant in TENANTS {
            assert_eq!(
                self.other.count(&format!("made_{}_{tenant}", self.round)),
                100
            );
        }
    }

    /// Each step has taken every event up to its mark, once.
    fn check_events(&self, db: &Db) {
        let events = db.rows("SELECT id, n FROM event ORDER BY id");
        let history = self.other.rows("SELECT id, n FROM history ORDER BY id");
        assert!(history.len() as i64 >= self.known_events);
        assert_eq!(history, events[..history.len()]);

        let total: i64 = self.other.one("SELECT sum(id) FROM tally").parse().unwrap();
        let ids = db.rows("SELECT id FROM event ORDER BY id");
        let mut running_totals = ids.iter().scan(0, |sum, id| {
            *sum += id.parse::<i64>().unwrap();
            Some(*sum)
        });
        let last = running_totals.position(|sum| sum == total);
        assert!(
            last.is_some_and(|last| last as i64 + 1 >= self.known_events),
            "{total} at {last:?}"
        );
    }

    fn check_moves(&self, site: &Site, db: &Db) {
        let sorted = |mut rows: Vec<String>| {
            rows.sort();
            rows
        };
        let tickets = [
            db.rows("SELECT * FROM ticket"),
            self.other.rows("SELECT * FROM archive"),
        ];
        assert_eq!(
            sorted(tickets.concat()),
            sorted(db.rows("SELECT * FROM latest_ticket"))
        );
        assert_eq!(db.count("ticket WHERE n = 0"), 0);

        // A memo that changed after it was written to a file stays, and a later file has it again.
        let mut memos = db.rows("SELECT * FROM memo");
        for name in site.names_in("memos") {
            let file = site.read(&format!("memos/{name}"));
            memos.extend(file.lines().skip(1).map(|line| line.replace(',', "|")));
        }
        let mut latest: BTreeMap<&str, i64> = BTreeMap::new();
        let mut seen = std::collections::BTreeSet::new();
        for memo in &memos {
            assert!(seen.insert(memo), "memo {memo} is in two places");
            let (id, n) = memo.split_once('|').unwrap();
            let newest = latest.entry(id).or_default();
            *newest = n.parse::<i64>().unwrap().max(*newest);
        }
        let latest = latest.iter().map(|(id, n)| format!("{id}|{n}")).collect();
        assert_eq!(sorted(latest), sorted(db.rows("SELECT * FROM latest_memo")));
    }
}
