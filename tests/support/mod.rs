mod bucket;
mod database;
mod network;
mod own_server;
mod site;

use std::time::{Duration, Instant};

pub use bucket::Bucket;
pub use database::{Db, Kind, Session};
pub use network::{Proxy, Reply, Request, Service, Stall, free_port, get};
pub use own_server::OwnServer;
pub use site::{Outcome, Process, Site};

/// Far above what any test needs, so that only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Makes three tests, one for each database, of a function that takes a `&Db`.
macro_rules! on_each_database {
    ($name:ident) => {
        mod $name {
            use crate::support::{Db, Kind};

            #[test]
            fn postgres() {
                super::$name(&Db::new(Kind::Postgres));
            }

            #[test]
            fn mysql() {
                super::$name(&Db::new(Kind::MySql));
            }

            #[test]
            fn sqlite() {
                super::$name(&Db::new(Kind::Sqlite));
            }
        }
    };
}

pub fn server(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set; run the tests with scripts/test"))
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "never saw: {what}");
        // A look may start a process, so a long wait looks less often and leaves the cores to others.
        let tenth = began.elapsed().as_millis() as u64 / 10;
        pause(tenth.clamp(25, 250));
    }
}

pub fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

/// A job of one step, named `work`, on the database in `APP_URL`.
pub fn step(keys: &str) -> String {
    format!("[databases]\napp = \"${{APP_URL}}\"\n[[step]]\nname = \"work\"\n{keys}\n")
}

/// Copies `source` to `copy`, which has no key, so that a repeat shows.
pub fn copy_step(keys: &str) -> String {
    step(&format!(
        "read = {{ table = \"source\" }}\n{keys}\n[[step.write]]\ntable = \"copy\""
    ))
}

/// Adds one to every `n` of `source`.
pub fn increment_step(keys: &str) -> String {
    step(&format!(
        "sql = \"UPDATE source SET n = n + 1 WHERE :range\"\n{keys}"
    ))
}

/// Copies `source` to `copy` as one partition, slowly enough on any database to be split.
pub fn slow_copy_step() -> String {
    let echo = "while read -r row; do sleep 0.01; echo $row; done";
    copy_step(&format!(
        "partition = {{ count = 1 }}\nprocess = {{ exec = ['sh', '-c', '{echo}'] }}"
    ))
}

/// A job of one step from the database in `APP_URL` to that in `NEW_URL`, on Berlin's clocks.
pub fn between(from: &Db, to: &Db, read: &str, write: &str) -> Site {
    let job = format!(
        "timezone = 'Europe/Berlin'\n[databases]\nold = '${{APP_URL}}'\nnew = '${{NEW_URL}}'\n\
         [[step]]\nname = 'work'\nskip_limit = 9\nread = {{ database = 'old', {read} }}\n\
         write = {{ database = 'new', {write} }}"
    );
    Site::new(from, &job).with("NEW_URL", &to.url)
}

/// A step's rows that were read, filtered, rejected and written.
pub fn counts(step: &serde_json::Value) -> [i64; 4] {
    ["read", "filtered", "rejected", "written"].map(|count| step[count].as_i64().unwrap())
}
