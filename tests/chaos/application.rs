//! An application that writes and reads while the jobs of `in_step` run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use crate::support::*;

/// The rows of `stock` that the application leaves alone have ids up to this.
pub const QUIET_STOCK: i64 = 300;

pub struct Application {
    must_stop: Arc<AtomicBool>,
    thread: JoinHandle<u32>,
}

impl Application {
    /// It changes the tickets and memos whose ids lie in `ids`.
    pub fn start(app: &Db, other: &Db, ids: std::ops::RangeInclusive<i64>) -> Self {
        let must_stop = Arc::new(AtomicBool::new(false));
        let stop = must_stop.clone();
        let kind = app.kind;
        let app = app.url.clone();
        let other = other.url.clone();
        let thread = std::thread::spawn(move || {
            let mut random = fastrand::Rng::with_seed(*ids.start() as u64);
            let mut turns = 0;
            while !stop.load(Ordering::Relaxed) {
                let mut work = || -> sqlx::Result<()> {
                    let mut writer = Session::open(kind, &app)?;
                    let mut rival = Session::open(kind, &app)?;
                    let mut reader = Session::open(kind, &other)?;
                    while !stop.load(Ordering::Relaxed) {
                        add_events(kind, &mut writer, &mut rival)?;
                        change(&mut writer, "ticket", random.i64(ids.clone()))?;
                        change(&mut writer, "memo", random.i64(ids.clone()))?;
                        restock(&mut writer, QUIET_STOCK + random.i64(1..50))?;
                        look_at_snapshot(&mut reader)?;
                        turns += 1;
                        pause(30);
                    }
                    Ok(())
                };
                // Servers crash under it too, and it connects again.
                if work().is_err() {
                    pause(100);
                }
            }
            turns
        });
        Self { must_stop, thread }
    }

    /// Gives the number of turns in which it did all that it does.
    pub fn stop(self) -> u32 {
        self.must_stop.store(true, Ordering::Relaxed);
        self.thread.join().unwrap()
    }
}

/// The lower id commits last, where there can be two writers.
fn add_events(kind: Kind, late: &mut Session, early: &mut Session) -> sqlx::Result<()> {
    late.try_rows("BEGIN; INSERT INTO event (n) VALUES (1)")?;
    if kind != Kind::Sqlite {
        early.try_rows("INSERT INTO event (n) VALUES (2)")?;
        pause(40);
    }
    late.try_rows("COMMIT").map(drop)
}

/// Keeps each row's latest value in a second table, which no job touches.
fn change(session: &mut Session, table: &str, id: i64) -> sqlx::Result<()> {
    let row = format!("SELECT n FROM {table} WHERE id = {id}");
    let sql = format!(
        "BEGIN; UPDATE {table} SET n = n + 1 WHERE id = {id};
         UPDATE latest_{table} SET n = coalesce(({row}), n) WHERE id = {id}; COMMIT"
    );
    session.try_rows(&sql).map(drop)
}

fn restock(session: &mut Session, id: i64) -> sqlx::Result<()> {
    let next = id + 1;
    let sql = format!(
        "DELETE FROM stock WHERE id IN ({id}, {next}); INSERT INTO stock VALUES ({id}, {})",
        fastrand::u16(..)
    );
    session.try_rows(&sql).map(drop)
}

/// A reader sees all rows of one round, with their total.
fn look_at_snapshot(session: &mut Session) -> sqlx::Result<()> {
    let seen = session.try_rows(
        "SELECT count(*), count(DISTINCT n), sum(n) - (SELECT sum(n * items) FROM snapshot_total)
         FROM snapshot",
    )?;
    let whole = format!("{QUIET_STOCK}|1|0");
    assert!(
        seen == ["0|0|NULL"] || seen == [whole],
        "a mixture: {seen:?}"
    );
    Ok(())
}
