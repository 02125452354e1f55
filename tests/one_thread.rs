//! With another `Env`, the real coordinator, worker and store run in one thread, from a seed.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use partwise_coordinator::Coordinator;
use partwise_coordinator::launch::{self, Launch, Repeat, Request};
use partwise_protocol::env::{Env, LocalWork};
use partwise_protocol::heartbeat::Heartbeat;
use partwise_protocol::store::{Run, Store};
use partwise_protocol::{Role, RunState, transport};
use partwise_worker::{Options, Worker};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::support::*;

const NEW_YEAR_2001: i64 = 978_307_200_000;

struct Seeded {
    random: Mutex<fastrand::Rng>,
    began: Instant,
}

impl Env for Seeded {
    fn now(&self) -> jiff::Timestamp {
        let millis = self.began.elapsed().as_millis() as i64;
        jiff::Timestamp::from_millisecond(NEW_YEAR_2001 + millis).unwrap()
    }

    fn random_id(&self) -> uuid::Uuid {
        uuid::Uuid::from_u128(self.random.lock().unwrap().u128(..))
    }

    fn process_name(&self) -> String {
        "seeded".into()
    }

    fn spawn(&self, _: &str, work: LocalWork) -> partwise_base::Result<()> {
        tokio::task::spawn_local(work());
        Ok(())
    }
}

async fn copy(site: &Site, seed: u64) -> partwise_base::Result<Run> {
    let env = Seeded {
        random: Mutex::new(fastrand::Rng::with_seed(seed)),
        began: Instant::now(),
    };
    let url = format!("sqlite://{}", site.path("state.db").display());
    let store = Store::open(Some(&url), Arc::new(env)).await?;
    let file = partwise_plan::load_job(&site.path("job.toml"))?;
    let request = Request {
        file: &file,
        params: &Default::default(),
        key: None,
        skip: &[],
        repeat: Repeat::No,
        set: None,
    };
    let Launch::New(run) = launch::launch(&store, &request).await? else {
        panic!("no new run")
    };

    let heartbeat = Heartbeat::join(store.clone(), Role::Run, 3, Duration::from_secs(30)).await?;
    let transport = transport::open(None, store.id())?;
    let stop = CancellationToken::new();
    let working = Worker::start(
        heartbeat.clone(),
        transport.clone(),
        Options::default(),
        stop.clone(),
    )?;
    let coordinator = Coordinator {
        heartbeat,
        transport,
        listeners: Default::default(),
    };
    let driving = async {
        let _stop_afterwards = stop.drop_guard();
        coordinator.drive(run).await
    };
    tokio::try_join!(working, driving)?;
    assert_eq!(store.run_row(run).await?.state, RunState::Completed);
    store.run(run).await
}

#[test]
fn ids_and_dates_come_from_the_env_alone() {
    let [first, same_seed, other_seed] = [1, 1, 2].map(|seed| {
        let db = Db::new(Kind::Sqlite);
        let site = Site::new(db.with_source(100), &copy_step("chunk = 7"));
        site.edit("${APP_URL}", &db.url);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let run = tokio::task::LocalSet::new()
            .block_on(&runtime, copy(&site, seed))
            .unwrap();
        db.assert_copied_once();
        run
    });
    assert_eq!(
        (&first.uuid, &first.store),
        (&same_seed.uuid, &same_seed.store)
    );
    assert_ne!(first.uuid, other_seed.uuid);
    assert!((0..PATIENCE.as_millis() as i64).contains(&(first.created - NEW_YEAR_2001)));
}
