//! Wires processes up, as the command line does, and starts coordinators and workers anew.

use std::sync::Arc;
use std::time::Duration;

use partwise_base::{Result, tasks};
use partwise_coordinator::Coordinator;
use partwise_protocol::heartbeat::Heartbeat;
use partwise_protocol::store::Store;
use partwise_protocol::transport::{self, Transport};
use partwise_protocol::{ProcessId, Role};
use partwise_worker::{Options, Worker};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::edges::{BrokerLink, Kind, Place, ProcessEnv};
use crate::setup::Site;
use crate::world::world;
use crate::{random, trace};

const DRAIN_TIME: Duration = Duration::from_secs(5);

pub async fn open_store() -> Result<Store> {
    let world = world();
    let file = world.folder.join(Place::Store.file_name());
    let url = format!("sqlite://{}", file.display());
    let store = Store::open(Some(&url), Arc::new(ProcessEnv)).await?;
    let scratch = world.folder.join("scratch");
    store.with_scratch(scratch.to_str().filter(|_| world.setup.has_scratch))
}

/// The kernel would free a dead process's lock. Here it still has the file open, so another takes
/// that file's place.
fn free_lock_at_death(id: &ProcessId) {
    let world = world();
    let locks = world.folder.join(Place::Store.file_name() + ".locks");
    let file = locks.join(&id.0);
    let death = world.scheduler.current().death.clone();
    tokio::task::spawn_local(async move {
        death.cancelled().await;
        if std::fs::remove_file(&file).is_ok() {
            std::fs::write(file, "").unwrap();
        }
    });
}

pub struct Node {
    pub coordinator: Coordinator,
    pub stop: CancellationToken,
    workers: Option<JoinHandle<Result<()>>>,
}

impl Node {
    pub async fn start(store: Store, role: Role) -> Result<Self> {
        let world = world();
        let setup = &world.setup;
        let stop = world.scheduler.current().stop.child_token();
        let has_broker = setup.site != Site::Laptop && role != Role::Cancel;
        let transport: Arc<dyn Transport> = match has_broker {
            true => Arc::new(BrokerLink),
            false => transport::open(None, store.id())?,
        };
        let slots = match role {
            Role::Worker => setup.slots,
            Role::Run if !has_broker => setup.slots,
            _ => 0,
        };
        let heartbeat = Heartbeat::join(store, role, slots, setup.lease).await?;
        if !setup.store_is_a_server {
            free_lock_at_death(&heartbeat.process.id);
        }
        let mut workers = None;
        if slots > 0 {
            let options = Options {
                memory: setup.memory,
                ..Options::default()
            };
            let working =
                Worker::start(heartbeat.clone(), transport.clone(), options, stop.clone());
            workers = Some(tasks::spawn(working?));
        }
        let coordinator = Coordinator {
            heartbeat,
            transport,
            listeners: Default::default(),
        };
        Ok(Self {
            coordinator,
            stop,
            workers,
        })
    }

    pub async fn shut_down(self) {
        self.stop.cancel();
        if let Some(workers) = self.workers {
            let _ = timeout(DRAIN_TIME, workers).await;
        }
        self.coordinator.heartbeat.leave().await;
    }
}

async fn serve(role: Role) -> Result<()> {
    let node = Node::start(open_store().await?, role).await?;
    match role {
        Role::Coordinator => node.coordinator.serve(node.stop.clone()).await,
        _ => node.stop.cancelled().await,
    }
    node.shut_down().await;
    Ok(())
}

async fn keep_up(role: Role) {
    let world = world();
    loop {
        let process = world.scheduler.add(role.word(), Kind::Partwise);
        let name = process.name.clone();
        world.scheduler.start(&process, async move {
            if let Err(cause) = serve(role).await {
                trace::event(format_args!("{name} cannot start: {cause}"));
            }
        });
        process.death.cancelled().await;
        sleep(random::millis(20..=1500)).await;
    }
}

pub fn start_cluster() {
    if let Site::Cluster {
        coordinators,
        workers,
    } = world().setup.site
    {
        for (role, count) in [(Role::Coordinator, coordinators), (Role::Worker, workers)] {
            for _ in 0..count {
                tokio::task::spawn_local(keep_up(role));
            }
        }
    }
}
