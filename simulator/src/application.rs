//! The application whose tables the job reads. It writes while runs are under way.

use std::rc::Rc;
use std::time::Duration;

use partwise_base::Result;
use partwise_sql::sqlite::simulated::Session;
use tokio::time::sleep;

use crate::edges::{Connection, Kind, Place, Process};
use crate::world::world;
use crate::{random, trace};

const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// It is slow to commit, so that a run may start in between.
async fn transact(place: Place, sql: &str) -> Result<()> {
    let mut session = Connection::open(place, LOCK_TIMEOUT)?;
    let begin = format!("BEGIN IMMEDIATE; {sql}");
    session.call(&begin, Vec::new()).await?;
    sleep(random::millis(1..=200)).await;
    session.call("COMMIT", Vec::new()).await.map(drop)
}

/// Returns whether it has committed. It meets outages and locks too.
async fn write(place: Place, sql: &str) -> bool {
    match transact(place, sql).await {
        Ok(()) => trace::reached("writes of the application"),
        Err(cause) if cause.is_temporary() => return false,
        Err(cause) => panic!("{sql}: {cause}"),
    }
    true
}

fn start_process(main: impl Future<Output = ()> + 'static) -> Rc<Process> {
    let scheduler = &world().scheduler;
    let process = scheduler.add("application", Kind::Application);
    scheduler.start(&process, main);
    process
}

pub async fn write_for_the_day() {
    let process = start_process(async {
        for sql in world().workloads.iter().filter_map(|it| it.daily_write()) {
            while !write(Place::App, &sql).await {
                sleep(Duration::from_millis(200)).await;
            }
        }
    });
    process.death.cancelled().await;
}

/// It ends when the faults do.
pub fn start() -> Rc<Process> {
    start_process(async {
        let world = world();
        let calm = &world.nemesis.calm;
        let pause = || calm.run_until_cancelled(sleep(random::millis(20..=1500)));
        for workload in world.workloads.iter().cycle() {
            if pause().await.is_none() {
                return;
            }
            if let Some((place, sql)) = workload.application_write() {
                write(place, &sql).await;
            }
        }
    })
}
