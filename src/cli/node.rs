//! Wires a process up: its store, its transport, its heartbeat and its own workers, if it has any.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use partwise_common::heartbeat::Heartbeat;
use partwise_common::store::Store;
use partwise_common::{Result, bail, broker, error};
use partwise_coordinator::{Coordinator, web};
use partwise_worker::{Options, Worker};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::arguments::Settings;

const DEFAULT_PORT: u16 = 8080;
/// Slots hand back within a second unless a call is stuck, and the ledger covers for that.
const DRAIN_TIME: Duration = Duration::from_secs(5);

pub struct Node {
    pub coordinator: Coordinator,
    /// Fires on SIGTERM and Ctrl-C.
    pub stop: CancellationToken,
    workers: Option<JoinHandle<Result<()>>>,
}

pub fn slots(settings: &Settings) -> usize {
    settings.slots.map_or_else(
        || {
            std::thread::available_parallelism()
                .map_or(2, usize::from)
                .max(2)
        },
        usize::from,
    )
}

/// Half of what the process may use, which leaves room for batches and the merge.
fn memory(settings: &Settings) -> usize {
    let limit = |path| {
        std::fs::read_to_string(path)
            .ok()?
            .trim()
            .parse::<u64>()
            .ok()
    };
    let limits = [
        limit("/sys/fs/cgroup/memory.max"),
        limit("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
    ];
    settings
        .memory
        .unwrap_or(limits.into_iter().flatten().fold(4 << 30, u64::min) / 2) as usize
}

pub fn stop_on_signal() -> Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let fired = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => fired.cancel(),
            _ = interrupt.recv() => fired.cancel(),
        }
    });
    Ok(stop)
}

/// Waits for a store that is down, for as long as `patience`. `None` if told to stop first.
pub async fn open_store(
    settings: &Settings,
    patience: Duration,
    stop: &CancellationToken,
) -> Result<Option<Store>> {
    let began = Instant::now();
    let mut told = false;
    let opening = async {
        loop {
            match Store::open(settings.state.as_deref()).await {
                Err(cause) if cause.passes() && began.elapsed() < patience => {
                    if !std::mem::replace(&mut told, true) {
                        tracing::warn!("waiting: {cause}");
                    }
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
                opened => return opened,
            }
        }
    };
    stop.run_until_cancelled(opening).await.transpose()
}

impl Node {
    pub async fn start(
        settings: &Settings,
        mut options: Options,
        store: Store,
        role: &'static str,
        stop: CancellationToken,
    ) -> Result<Self> {
        let transport = broker::open(
            settings.broker.as_deref().filter(|_| role != "cancel"),
            store.id(),
        )?;
        // A broker that is down is waited for later; one that refuses us will go on refusing.
        if let Some(cause) = transport
            .check()
            .await
            .err()
            .filter(|cause| !cause.passes())
        {
            return Err(cause);
        }
        let works = role == "worker" || role != "cancel" && !transport.is_shared();
        let heartbeat = Heartbeat::join(
            store,
            role,
            if works { slots(settings) } else { 0 },
            settings.lease.0,
        )
        .await?;
        options.memory = memory(settings);
        // Whoever starts `run` or `coordinator` without a broker runs their own jobs.
        options.allow_exec |= role != "worker";
        let coordinator = Coordinator {
            heartbeat: heartbeat.clone(),
            transport: transport.clone(),
            listeners: options.listeners.clone(),
        };
        let workers =
            works.then(|| tokio::spawn(Worker::run(heartbeat, transport, options, stop.clone())));
        Ok(Self {
            coordinator,
            stop,
            workers,
        })
    }

    /// Drains the workers and gives up every lease.
    pub async fn shut_down(self) -> Result<()> {
        self.stop.cancel();
        let drained = match self.workers {
            Some(workers) => tokio::time::timeout(DRAIN_TIME, workers)
                .await
                .ok()
                .and_then(Result::ok),
            None => None,
        };
        self.coordinator.heartbeat.leave().await;
        drained.unwrap_or(Ok(()))
    }

    async fn serving(
        settings: &Settings,
        options: Options,
        role: &'static str,
        listener: Option<TcpListener>,
    ) -> Result<Option<Self>> {
        let stop = stop_on_signal()?;
        let started = CancellationToken::new();
        if let Some(listener) = &listener {
            let early = axum::serve(
                TcpListener::from_std(listener.as_fd().try_clone_to_owned()?.into())?,
                web::routes_while_starting(),
            );
            tokio::spawn(
                early
                    .with_graceful_shutdown(started.clone().cancelled_owned())
                    .into_future(),
            );
        }
        let Some(store) = open_store(settings, Duration::MAX, &stop).await? else {
            return Ok(None);
        };
        let node = Self::start(settings, options, store, role, stop).await?;
        started.cancel();
        let heartbeat = &node.coordinator.heartbeat;
        tracing::info!(
            name = heartbeat.process.name,
            slots = heartbeat.process.slots,
            "{role} is up"
        );
        if let Some(listener) = listener {
            tracing::info!("listening on http://{}", listener.local_addr()?);
            tokio::spawn(axum::serve(listener, web::routes(heartbeat.clone())).into_future());
        }
        Ok(Some(node))
    }

    pub async fn serve_as_worker(
        settings: &Settings,
        options: Options,
        listen: Option<SocketAddr>,
    ) -> Result<()> {
        if settings.broker.is_none() {
            bail!(
                Usage,
                "a worker needs --broker or PARTWISE_BROKER; without a broker, `run` brings its own workers"
            );
        }
        if settings.state.is_none() {
            tracing::warn!(
                "no --state or PARTWISE_STATE, so this worker serves only runs that start in its own folder"
            );
        }
        let Some(node) = Self::serving(settings, options, "worker", bind(listen).await?).await?
        else {
            return Ok(());
        };
        node.stop.cancelled().await;
        node.shut_down().await
    }

    pub async fn serve_as_coordinator(
        settings: &Settings,
        options: Options,
        listen: Option<SocketAddr>,
    ) -> Result<()> {
        let listener = match bind(listen).await? {
            None => bind(Some((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()))
                .await
                .inspect_err(|cause| tracing::warn!("no status page: {cause}"))
                .unwrap_or(None),
            chosen => chosen,
        };
        let Some(node) = Self::serving(settings, options, "coordinator", listener).await? else {
            return Ok(());
        };
        node.coordinator.serve(node.stop.clone()).await;
        node.shut_down().await
    }
}

async fn bind(address: Option<SocketAddr>) -> Result<Option<TcpListener>> {
    let Some(address) = address else {
        return Ok(None);
    };
    TcpListener::bind(address).await.map(Some).map_err(|cause| {
        error!(
            Usage,
            "cannot listen on {address}: {cause}; choose another with --listen"
        )
    })
}
