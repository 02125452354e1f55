//! A real SQLite database that acts as a server: it has sessions, outages, and a standby that lags.
//!
//! One transaction is open at a time, and the other sessions read what was committed before it.
//! So two handles serve them all.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use partwise_base::{Result, words};
use partwise_data::Value;
use partwise_sql::sqlite::simulated::ResultColumn;
use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Snapshot;
use super::statements::{self, Outcome};
use crate::random;
use crate::world::world;

const STANDBY_STATES: usize = 4;

words! {
    pub enum Place {
        Store = "store",
        App = "app",
        Other = "other",
    }
}

impl Place {
    pub fn file_name(self) -> String {
        format!("{self}.db")
    }

    /// Each row of what is committed, as its cells' text joined by commas.
    pub fn rows(self, sql: &str) -> Vec<String> {
        let line = |row: &Vec<Value>| {
            let cells: Vec<String> = row.iter().map(Value::to_string).collect();
            cells.join(",")
        };
        self.values(sql).iter().map(line).collect()
    }

    pub fn values(self, sql: &str) -> Vec<Vec<Value>> {
        let world = world();
        let reply = statements::run(world.database(self).free_handle(), sql, &[]).reply;
        reply.unwrap_or_else(|cause| panic!("{sql}: {cause}")).rows
    }

    pub fn number(self, sql: &str) -> i64 {
        let rows = self.values(sql);
        rows[0][0].cell().as_integer().unwrap_or(0) as i64
    }

    /// For setting up, before any session is open.
    pub fn run(self, sql: &str) {
        self.values(sql);
    }
}

pub struct Database {
    handles: Rc<Handles>,
    /// The session whose transaction the writer has open.
    holder: Cell<Option<u64>>,
    pub unlocked: Notify,
    sessions: Cell<u64>,
    /// The sessions up to this one have lost their connections.
    cut_through: Cell<u64>,
    down_until: Cell<Instant>,
    /// What the standby may have come to, oldest first.
    standby: RefCell<Vec<Snapshot>>,
}

/// The open file, which outlives a history's sessions.
pub struct Handles {
    writer: Connection,
    /// For the other sessions, while the writer has a transaction open.
    reader: Connection,
}

/// SQLite would take one lock for all threads at each allocation, in order to count it.
#[allow(unsafe_code)]
pub fn keep_no_statistics() {
    // SAFETY: this option takes one integer, and no other thread uses SQLite yet.
    unsafe { rusqlite::ffi::sqlite3_config(rusqlite::ffi::SQLITE_CONFIG_MEMSTATUS, 0) };
}

fn open(path: &Path) -> rusqlite::Result<Connection> {
    // With this file system, SQLite keeps its locks in memory.
    let handle = Connection::open_with_flags_and_vfs(path, OpenFlags::default(), "unix-excl")?;
    handle.busy_timeout(Duration::ZERO)?;
    handle.set_prepared_statement_cache_capacity(1000);
    // Or it would prepare many statements anew for each value that is bound.
    handle.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    handle.execute_batch(
        "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
         PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY",
    )?;
    // The product asks a SQLite database for its time with this.
    handle.create_scalar_function("unixepoch", 1, FunctionFlags::default(), |_| {
        Ok(world().clock.now().as_millisecond() as f64 / 1000.0)
    })?;
    Ok(handle)
}

impl Handles {
    pub fn open(path: &Path) -> Rc<Self> {
        Rc::new(Self {
            writer: open(path).unwrap(),
            reader: open(path).unwrap(),
        })
    }
}

impl Database {
    pub fn new(handles: Rc<Handles>) -> Self {
        Self {
            handles,
            holder: Cell::default(),
            unlocked: Notify::new(),
            sessions: Cell::default(),
            cut_through: Cell::default(),
            down_until: Instant::now().into(),
            standby: RefCell::default(),
        }
    }

    fn free_handle(&self) -> &Connection {
        match self.holder.get() {
            None => &self.handles.writer,
            Some(_) => &self.handles.reader,
        }
    }

    fn handle_of(&self, session: u64) -> &Connection {
        match self.is_held_by(session) {
            true => &self.handles.writer,
            false => self.free_handle(),
        }
    }

    /// The new session's number, unless the database is down.
    pub fn connect(&self) -> Option<u64> {
        self.sessions.update(|count| count + 1);
        (!self.is_down()).then(|| self.sessions.get())
    }

    pub fn is_down(&self) -> bool {
        Instant::now() < self.down_until.get()
    }

    pub fn is_cut(&self, session: u64) -> bool {
        session <= self.cut_through.get()
    }

    pub fn is_held_by(&self, session: u64) -> bool {
        self.holder.get() == Some(session)
    }

    /// Also returns whether the call has ended a transaction, or has written outside one.
    pub fn call(&self, session: u64, sql: &str, arguments: &[Value]) -> (Outcome, bool) {
        let was_held = self.is_held_by(session);
        let is_writer = was_held || self.holder.get().is_none();
        let outcome = statements::run(self.handle_of(session), sql, arguments);
        assert!(
            self.handles.reader.is_autocommit(),
            "a second transaction: {sql}"
        );
        if !is_writer {
            return (outcome, false);
        }
        let is_open = !self.handles.writer.is_autocommit();
        self.holder.set(is_open.then_some(session));
        if was_held && !is_open {
            self.unlocked.notify_waiters();
        }
        let has_committed = !is_open && (was_held || outcome.has_written);
        (outcome, has_committed)
    }

    pub fn describe(&self, session: u64, query: &str) -> Result<Vec<ResultColumn>> {
        statements::describe(self.handle_of(session), query)
    }

    /// Rolls its transaction back, if it has one.
    pub fn end_session(&self, session: u64) {
        if self.is_held_by(session) {
            self.roll_back();
        }
    }

    fn roll_back(&self) {
        if self.holder.take().is_some() {
            self.handles.writer.execute_batch("ROLLBACK").unwrap();
            self.unlocked.notify_waiters();
        }
    }

    pub fn go_down(&self, span: Duration) {
        self.roll_back();
        self.cut_through.set(self.sessions.get());
        self.down_until.set(Instant::now() + span);
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(self.free_handle()).unwrap()
    }

    pub fn restore(&self, snapshot: &Snapshot) {
        self.roll_back();
        snapshot.restore(&self.handles.writer).unwrap();
    }

    pub fn update_standby(&self) {
        let mut standby = self.standby.borrow_mut();
        if standby.len() == STANDBY_STATES {
            standby.remove(0);
        }
        standby.push(self.snapshot());
    }

    /// Nothing that has been committed so far can be lost any more.
    pub fn drop_standby(&self) {
        self.standby.take();
    }

    pub fn has_standby(&self) -> bool {
        !self.standby.borrow().is_empty()
    }

    /// Loses the commits that the standby lacks. Sessions between two transactions do not notice,
    /// as they would not behind a pooler.
    pub fn fail_over(&self) {
        let mut standby = self.standby.borrow_mut();
        let reached = random::number(0..=standby.len() as i64 - 1) as usize;
        standby.truncate(reached + 1);
        self.restore(&standby[reached]);
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.roll_back();
    }
}
