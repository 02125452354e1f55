//! The second job of the chaos run: an inbox and an export, both in a bucket.

use super::ROWS;
use crate::inbox::numbers;
use crate::support::*;

const JOB: &str = r#"
[databases]
app = "${APP_URL}"

[[step]]
name = "load"
read = { files = "${BUCKET}/in/*.csv", once = "content", move_to = "${BUCKET}/done/" }
partition = { count = 6 }
chunk = 20
rate = 250
attempts = 1000
write = { table = "loaded" }

[[step]]
name = "lake"
after = []
read = { table = "source", select = "id, n" }
chunk = 50
rate = 400
attempts = 1000
write = { file = "${BUCKET}/lake/{n}.csv" }
"#;

pub struct Inbox {
    pub bucket: Bucket,
    /// The last id that has been sent.
    sent: i64,
    files: usize,
    /// The run under way.
    pub run: i64,
}

impl Inbox {
    pub fn new(db: &Db) -> Self {
        db.run("CREATE TABLE loaded (id BIGINT, n INTEGER)");
        Self {
            bucket: Bucket::new(),
            sent: 0,
            files: 0,
            run: 0,
        }
    }

    /// Sends a file that will be cut, a small one, and a copy of that. Then starts a run.
    pub fn deliver(&mut self, site: &Site) {
        let small = self.sent + 1..=self.sent + 100;
        let large = self.sent + 101..=self.sent + ROWS;
        self.sent += ROWS;
        for (name, ids) in [("large", large), ("small", small.clone()), ("copy", small)] {
            self.bucket.write(&format!("in/{name}.csv"), numbers(ids));
            self.files += 1;
        }
        site.write("inbox.toml", JOB);
        self.start(site);
    }

    pub fn start(&mut self, site: &Site) {
        let scratch = format!("{}/scratch", self.bucket.url());
        let run = site.partwise(&format!(
            "run inbox.toml --detach --json --scratch {scratch}"
        ));
        self.run = run.exits(0).json()["id"].as_i64().unwrap();
    }

    fn names_in(&self, folder: &str) -> Vec<String> {
        let mut names = self.bucket.names();
        names.retain(|name| name.starts_with(folder));
        names
    }

    pub fn check(&self, site: &Site, db: &Db) {
        let status = site.partwise(&format!("status {} --json", self.run)).json();
        assert_eq!(status["state"], "completed", "{status:#}");
        assert_eq!(
            db.one("SELECT count(*), count(DISTINCT id), max(id) FROM loaded"),
            format!("{0}|{0}|{0}", self.sent)
        );
        assert_eq!(self.names_in("in/"), [""; 0]);
        assert_eq!(self.names_in("done/").len(), self.files);
        for n in 0..7 {
            let ids = (1..=ROWS).filter(|id| id % 7 == n);
            let lines: String = ids.map(|id| format!("{id},{n}\n")).collect();
            let file = self.bucket.read(&format!("lake/{n}.csv"));
            assert_eq!(file, format!("id,n\n{lines}"));
        }
    }

    /// After a `prune`.
    pub fn check_nothing_is_left(&self) {
        assert_eq!(self.names_in("scratch/"), [""; 0]);
        assert_eq!(self.names_in("lake/").len(), 7);
    }
}
