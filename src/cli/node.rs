//! Wires a process up: its store, its transport, its heartbeat and its own workers, if it has any.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use partwise_base::retry::RetryPolicy;
use partwise_base::{Notice, Result, bail, error};
use partwise_coordinator::web::Password;
use partwise_coordinator::{Coordinator, web};
use partwise_protocol::heartbeat::Heartbeat;
use partwise_protocol::store::Store;
use partwise_protocol::{Role, transport};
use partwise_worker::{Options, Worker};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::arguments::Settings;

const DEFAULT_PORT: u16 = 8080;
/// Slots hand back within a second unless a call is stuck, and the ledger covers for that.
const DRAIN_TIME: Duration = Duration::from_secs(5);

pub struct Node {
    pub coordinator: Coordinator,
    /// Fires on SIGTERM and Ctrl-C, and when the process's own workers fail.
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
pub fn memory(settings: &Settings) -> usize {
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

/// Waits for a store that is down, for as long as `retry_for`. `None` if told to stop first.
pub async fn wait_for_store(
    settings: &Settings,
    retry_for: Duration,
    stop: &CancellationToken,
) -> Result<Option<Store>> {
    let opening = async || super::open_store(settings).await;
    wait_out_outage(retry_for, stop, opening).await
}

/// Repeats work through an outage, which it logs once. `None` if told to stop first.
async fn wait_out_outage<T>(
    retry_for: Duration,
    stop: &CancellationToken,
    work: impl AsyncFn() -> Result<T>,
) -> Result<Option<T>> {
    let notice = Notice::default();
    let trying = async || {
        let outcome = work().await;
        if let Err(cause) = &outcome
            && cause.is_temporary()
            && notice.get().is_none()
        {
            tracing::warn!("waiting: {cause}");
        }
        outcome
    };
    let waiting = RetryPolicy::waiting(retry_for).run(&notice, trying);
    stop.run_until_cancelled(waiting).await.transpose()
}

impl Node {
    pub async fn start(
        settings: &Settings,
        mut options: Options,
        store: Store,
        role: Role,
        stop: CancellationToken,
    ) -> Result<Self> {
        // Ending a cancelled run takes neither a broker nor a slot.
        let broker = settings.broker.as_deref().filter(|_| role != Role::Cancel);
        let transport = transport::open(broker, store.id())?;
        match transport.check().await {
            // A broker that is down is waited for later; one that refuses us will go on refusing.
            Err(cause) if !cause.is_temporary() => return Err(cause),
            _ => {}
        }
        let slots = match role {
            Role::Coordinator | Role::Run if transport.is_shared() => 0,
            Role::Coordinator | Role::Run | Role::Worker => slots(settings),
            Role::Cancel | Role::Notify => 0,
        };
        let heartbeat = Heartbeat::join(store, role, slots, settings.lease.0).await?;
        options.memory = memory(settings);
        // Whoever starts `run` or `coordinator` without a broker runs their own jobs.
        options.allow_exec |= role != Role::Worker;
        let coordinator = Coordinator {
            heartbeat: heartbeat.clone(),
            transport: transport.clone(),
            listeners: options.listeners.clone(),
        };
        let mut node = Self {
            coordinator,
            stop: stop.clone(),
            workers: None,
        };
        if slots == 0 {
            return Ok(node);
        }
        match Worker::start(heartbeat, transport, options, stop.clone()) {
            Ok(working) => {
                node.workers = Some(tokio::spawn(async move {
                    // A process whose slots have failed must not stay up and look ready.
                    let _stop_afterwards = stop.drop_guard();
                    working.await
                }));
                Ok(node)
            }
            Err(cause) => node.shut_down().await.and(Err(cause)),
        }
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
        role: Role,
        listener: Option<TcpListener>,
    ) -> Result<Option<Self>> {
        let password = match (role, &listener) {
            (Role::Coordinator, Some(listener)) => page_password(listener)?,
            _ => None,
        };
        let stop = stop_on_signal()?;
        let started = CancellationToken::new();
        let mut stand_in = JoinSet::new();
        if let Some(listener) = &listener {
            let early = axum::serve(
                TcpListener::from_std(listener.as_fd().try_clone_to_owned()?.into())?,
                web::routes_while_starting(),
            );
            stand_in.spawn(
                early
                    .with_graceful_shutdown(started.clone().cancelled_owned())
                    .into_future(),
            );
        }
        // The store may also go down between its opening and the first heartbeat.
        let starting = async || {
            let store = super::open_store(settings).await?;
            // A node that fails to start fires its own token, which must not pass for a signal.
            Self::start(settings, options.clone(), store, role, stop.child_token()).await
        };
        let Some(node) = wait_out_outage(Duration::MAX, &stop, starting).await? else {
            return Ok(None);
        };
        started.cancel();
        // Until it is gone, it could take a connection, and say that the store is unreachable.
        stand_in.shutdown().await;
        let heartbeat = &node.coordinator.heartbeat;
        tracing::info!(
            name = heartbeat.process.name,
            slots = heartbeat.process.slots,
            "{role} is up"
        );
        if let Some(listener) = listener {
            tracing::info!("listening on http://{}", listener.local_addr()?);
            tokio::spawn(
                axum::serve(listener, web::routes(heartbeat.clone(), password)).into_future(),
            );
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
                "a worker needs --broker or PARTWISE_BROKER; \
                 without a broker, `run` brings its own workers"
            );
        }
        if settings.state.is_none() {
            tracing::warn!(
                "no --state or PARTWISE_STATE, \
                 so this worker serves only runs that start in its own folder"
            );
        }
        let Some(node) =
            Self::serving(settings, options, Role::Worker, bind(listen).await?).await?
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
        let Some(node) = Self::serving(settings, options, Role::Coordinator, listener).await?
        else {
            return Ok(());
        };
        node.coordinator.serve(node.stop.clone()).await;
        node.shut_down().await
    }
}

fn page_password(listener: &TcpListener) -> Result<Option<Password>> {
    let password = Password::from_environment()?;
    if password.is_none() && !listener.local_addr()?.ip().is_loopback() {
        tracing::warn!(
            "the status page shows rejected values to whoever can reach it; set {}",
            Password::VARIABLE
        );
    }
    Ok(password)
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
