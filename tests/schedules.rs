//! Schedules through both changes of the clocks, downtime and outages, on a clock that the test sets.

use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use partwise_coordinator::{schedule, schedule_status};
use partwise_data::{Value, calendar};
use partwise_protocol::env::{Env, LocalWork, System};
use partwise_protocol::store::Store;
use partwise_protocol::{ProcessId, RunId};

use crate::support::*;

const SPRING: &str = "2024-03-09T00:00:00-05:00";
const AUTUMN: &str = "2024-11-02T00:00:00-04:00";
const NIGHTLY: &str = "0 2 * * *";
const MIDNIGHT: &str = "2024-05-01T00:00:00Z";

struct SetClock(Mutex<Timestamp>);

impl Env for SetClock {
    fn now(&self) -> Timestamp {
        *self.0.lock().unwrap()
    }

    fn random_id(&self) -> uuid::Uuid {
        uuid::Uuid::new_v4()
    }

    fn process_name(&self) -> String {
        "set clock".into()
    }

    fn spawn(&self, name: &str, work: LocalWork) -> partwise_base::Result<()> {
        System.spawn(name, work)
    }
}

/// A site's job on a schedule, in a store whose clock moves only when it is told to.
struct Scheduled {
    clock: Arc<SetClock>,
    store: Store,
}

impl Scheduled {
    async fn add(site: &Site, cron: &str, now: &str) -> Self {
        let clock = Arc::new(SetClock(Mutex::new(now.parse().unwrap())));
        let url = format!("sqlite://{}", site.path("state.db").display());
        let store = Store::open(Some(&url), clock.clone()).await.unwrap();
        let file = partwise_plan::load_job(&site.path("job.toml")).unwrap();
        schedule::add(&store, file, cron.into(), Vec::new(), false)
            .await
            .unwrap();
        Self { clock, store }
    }

    /// As a coordinator would that has been away for so long.
    async fn fire_after(&self, span: SignedDuration) {
        *self.clock.0.lock().unwrap() += span;
        schedule::fire_due(&self.store, &ProcessId("test".into()))
            .await
            .unwrap();
    }

    async fn notifications(&self) -> i64 {
        self.store.backlog("job").await.unwrap().pending
    }
}

fn job(from: &str, to: &str) -> String {
    let param = |default| format!("{{ type = 'timestamp', default = '{default}' }}");
    let work = step("sql = 'UPDATE source SET n = n + 1 WHERE at >= :from AND at < :to'");
    format!(
        "timezone = 'America/New_York'\nparams.from = {}\nparams.to = {}\n{work}",
        param(from),
        param(to)
    )
}

/// Lets some hours pass, ten minutes at a time. Returns each run's `from` and `to`, as instants.
#[tokio::main(flavor = "current_thread")]
async fn periods(site: &Site, cron: &str, start: &str, hours: i64) -> Vec<[Timestamp; 2]> {
    let scheduled = Scheduled::add(site, cron, start).await;
    for _ in 0..hours * 6 {
        scheduled.fire_after(SignedDuration::from_mins(10)).await;
    }
    let store = scheduled.store;
    let zone = store.schedules().await.unwrap().remove(0).file.job.zone;
    let instant = |value: &Value| match *value {
        Value::Instant(instant) => instant,
        Value::Timestamp(local) => {
            assert!(
                !calendar::is_repeated(local, &zone),
                "{value} has two meanings"
            );
            calendar::from_local(local, &zone)
        }
        _ => panic!("{value} is no time"),
    };
    let mut periods = Vec::new();
    while let Ok(run) = store.run(RunId(periods.len() as i64 + 1)).await {
        periods.push(
            ["from", "to"]
                .map(|name| calendar::to_instant(instant(&run.job.params.0[name])).unwrap()),
        );
    }
    periods
}

#[test]
fn every_period_has_one_run() {
    for start in [SPRING, AUTUMN] {
        for (cron, from, to, runs) in [
            ("*/30 * * * *", "now - 30 minutes", "now", 142),
            ("0 * * * *", "now - 1 hour", "now", 71),
            ("0 * * * *", "now - 70 minutes", "now - 10 minutes", 71),
            ("0 * * * *", "now", "now + 1 hour", 71),
            ("0 */2 * * *", "now - 2 hours", "now", 35),
            ("30 2,14 * * *", "now - 12 hours", "now", 6),
            ("30 1,13 * * *", "now - 12 hours", "now", 6),
            ("30 2 * * *", "now - 1 day", "now", 3),
            ("0 5 * * *", "now - 24 hours", "now", 3),
        ] {
            let site = Site::new(&Db::new(Kind::Sqlite), &job(from, to));
            let periods = periods(&site, cron, start, 71);
            assert_eq!(periods.len(), runs, "{cron} from {start}");
            for pair in periods.windows(2) {
                assert!(
                    pair[0][0] < pair[0][1] && pair[0][1] == pair[1][0],
                    "{cron}, {from}: {pair:?}"
                );
            }
        }
    }
}

#[test]
fn the_runs_of_the_repeated_hour_meet_each_row_once() {
    for db in [Kind::Postgres, Kind::MySql].map(Db::new) {
        db.run(&format!(
            "CREATE TABLE source (n INT, at {})",
            db.pick("timestamptz", "TIMESTAMP NULL", "")
        ));
        db.insert(
            "source",
            (27..45).map(|tens| format!("0, '2024-11-03 {:02}:{}0'", tens / 6, tens % 6)),
        );
        let site = Site::new(&db, &job("now - 30 minutes", "now"))
            .with("PARTWISE_STATE", "sqlite://state.db");
        let runs = periods(&site, "*/30 * * * *", "2024-11-03T04:40:00Z", 3).len();
        for run in 1..=runs {
            site.partwise(&format!("resume {run}")).exits(0);
        }
        db.assert_incremented(1);
    }
}

#[test]
fn six_fields_mean_what_spring_and_quartz_agree_on() {
    let site = || Site::new(&Db::new(Kind::Sqlite), &job("now", "now"));
    for cron in [
        "0 0 9 ? * 2-6",
        "0 0 9 ? * 6#3",
        "0 0 9 * * 1 2030",
        "0 0 9 13 * FRI",
        "0 9 */2 * MON",
    ] {
        let site = site();
        let arguments = ["schedule", "add", "job.toml", cron];
        Process::start(site.command(&site.program).args(arguments))
            .wait()
            .exits(2)
            .says("two meanings");
    }
    // From Saturday the 2nd to Friday the 8th.
    for (cron, days) in [
        ("0 0 9 ? * MON-WED", "04 05 06"),
        ("0 0 9 * * 1", "04"),
        ("0 0/30 9 5 * ?", "05 05"),
        ("0 0 9 3-5 * +MON", "04"),
        ("0 9 */2 * +MON-WED", "05"),
        ("0 9 3 * MON", "03 04"),
    ] {
        let periods = periods(&site(), cron, AUTUMN, 7 * 24);
        let fired: Vec<String> = periods
            .iter()
            .map(|[time, _]| time.strftime("%d").to_string())
            .collect();
        assert_eq!(fired.join(" "), days, "{cron}");
    }
}

#[tokio::test]
async fn the_advice_for_a_missed_firing_has_its_values_and_repeats_no_other() {
    let by_day = "params.day = { type = 'date', default = 'today' }\n";
    for (params, command) in [
        (by_day, "job.toml -p day=2024-05-02"),
        ("", "partwise status --job job"),
    ] {
        let site = Site::empty();
        let work = "[[step]]\nname = 'work'\ncommand = ['true']";
        site.write("job.toml", format!("{params}{work}"));
        let scheduled = Scheduled::add(&site, NIGHTLY, MIDNIGHT).await;
        scheduled.fire_after(SignedDuration::from_hours(51)).await;
        let list = schedule_status::list(&scheduled.store, None).await.unwrap();
        assert_eq!(list[0].missed[0].firings, 2);
        let advice = &list[0].advice[0];
        assert!(advice.command.ends_with(command), "{advice:?}");
        assert!(!advice.text.contains("repeat"), "{advice:?}");
    }
}

#[tokio::test]
async fn a_day_of_missed_hours_is_advised_until_it_is_pruned() {
    let site = Site::empty();
    let job = "params.day = { type = 'date', default = 'today' }\n\
               [[step]]\nname = 'work'\ncommand = ['true']";
    site.write("job.toml", job);
    let scheduled = Scheduled::add(&site, "0 * * * *", MIDNIGHT).await;
    scheduled.fire_after(SignedDuration::from_hours(33)).await;
    let store = &scheduled.store;
    let list = schedule_status::list(store, None).await.unwrap();
    assert!(list[0].advice[0].command.ends_with("-p day=2024-05-01"));
    assert!(list[0].advice[0].text.contains("would repeat its work"));

    let state = site.path("state.db");
    site.partwise(&format!(
        "prune --older-than 1d --state sqlite://{}",
        state.display()
    ))
    .exits(0);
    let list = schedule_status::list(store, None).await.unwrap();
    assert_eq!(list[0].advice, []);
}

/// Each firing asks the database for its values. Nothing sends the notifications.
fn site_that_asks(url: &str) -> Site {
    let site = Site::empty();
    let job = format!(
        "databases.app = '{url}'\n\
         params.id = {{ type = 'integer', each.sql = 'SELECT id FROM tenant' }}\n\
         [[step]]\nname = 'work'\nassert = 'SELECT :id > 0'\n\
         [[notify]]\non = 'missed'\nurl = '${{HOOK}}'"
    );
    site.write("job.toml", job);
    site
}

#[test]
fn a_firing_that_could_not_start_is_told_of_again_when_it_is_passed_over() {
    let db = Db::new(Kind::Sqlite);
    let site = site_that_asks(&db.with_source(0).url);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let scheduled = runtime.block_on(Scheduled::add(&site, NIGHTLY, MIDNIGHT));
    let told_after = |hours| {
        runtime.block_on(scheduled.fire_after(SignedDuration::from_hours(hours)));
        runtime.block_on(scheduled.notifications())
    };
    assert_eq!([3, 1, 24].map(told_after), [1, 1, 2]);
    db.run("CREATE TABLE tenant AS SELECT 1 AS id");
    assert_eq!([1, 1].map(told_after), [3, 3]);
}

#[tokio::test]
async fn an_outage_at_a_late_firing_is_told_of_only_when_it_has_lasted() {
    let site = site_that_asks(&format!("postgres://app@127.0.0.1:{}/app", free_port()));
    let scheduled = Scheduled::add(&site, NIGHTLY, MIDNIGHT).await;
    for (seconds, told) in [(3 * 3600, 0), (29, 0), (1, 1), (60, 1)] {
        let span = SignedDuration::from_secs(seconds);
        scheduled.fire_after(span).await;
        assert_eq!(scheduled.notifications().await, told, "after {span}");
    }
}

#[tokio::test]
async fn a_schedule_that_is_added_again_keeps_its_overdue_firing_and_blames_no_coordinator() {
    let site = site_that_asks("${UNSET}");
    let scheduled = Scheduled::add(&site, NIGHTLY, MIDNIGHT).await;
    scheduled.fire_after(SignedDuration::from_hours(27)).await;
    site.edit("each.sql = 'SELECT id FROM tenant'", "default = 1");
    let corrected = partwise_plan::load_job(&site.path("job.toml")).unwrap();
    let store = &scheduled.store;
    let added = schedule::add(store, corrected, NIGHTLY.into(), Vec::new(), false).await;
    assert_eq!(added.unwrap().due.to_string(), "2024-05-01T02:00:00Z");
    scheduled.fire_after(SignedDuration::ZERO).await;
    let list = schedule_status::list(store, None).await.unwrap();
    assert!(list[0].missed[0].cause.contains("could not start"));
}
