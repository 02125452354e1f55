//! The line between a process and a database, on which calls and replies are delayed and lost.
//!
//! The database's end is a task of its own, so a call that has been sent goes on without its sender.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use partwise_base::{Error, Result, bail, error};
use partwise_data::Value;
use partwise_sql::sqlite::simulated::{Reply, ResultColumn, Server, Session, Status};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::{Kind, Place, Process};
use crate::faults::Fault;
use crate::world::world;
use crate::{audit, nemesis, random, trace};

/// PostgreSQL's store has the same limit.
const IDLE_IN_TRANSACTION: Duration = Duration::from_secs(3);
/// Two handles serve all sessions, so none can have a setting of its own.
const FORBID_WRITES: &str = "PRAGMA query_only = ON";

struct Request {
    sql: String,
    arguments: Vec<Value>,
    reply: oneshot::Sender<Result<Reply>>,
}

/// The process's end.
pub struct Connection {
    place: Place,
    session: u64,
    requests: mpsc::UnboundedSender<Request>,
}

/// The database's end.
struct Backend {
    place: Place,
    session: u64,
    client: Rc<Process>,
    lock_timeout: Duration,
    is_in_transaction: bool,
    is_read_only: bool,
}

fn broken() -> Error {
    error!(Outage[Unreachable], "the connection is broken")
}

fn shorten(sql: &str) -> String {
    let words: Vec<&str> = sql.split_whitespace().collect();
    words.join(" ").chars().take(150).collect()
}

/// Stands for what `shorten` leaves out, so that two traces differ if any statement does.
fn digest(sql: &str) -> String {
    // A note there names its source by the file's inode.
    if sql.contains("partwise_checkpoint") {
        return String::new();
    }
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(sql);
    format!("#{:04x}", digest as u16)
}

impl Backend {
    async fn serve(mut self, mut requests: mpsc::UnboundedReceiver<Request>) {
        let world = world();
        let ends_idle_transactions = match self.place {
            Place::Store => world.setup.store_is_a_server,
            _ => world.setup.data_ends_idle_transactions,
        };
        loop {
            let may_time_out = ends_idle_transactions && self.is_in_transaction;
            let request = tokio::select! {
                biased;
                request = requests.recv() => request,
                () = self.client.death.cancelled() => None,
                () = async { sleep(IDLE_IN_TRANSACTION).await }, if may_time_out => None,
            };
            let Some(request) = request else { break };
            if self.answer(request).await.is_none() {
                break;
            }
        }
        world.database(self.place).end_session(self.session);
    }

    async fn travel(&self) {
        let setup = &world().setup;
        let most = match self.place {
            Place::Store => setup.store_latency,
            _ => setup.data_latency,
        };
        match random::number(0..=most) {
            0 => {}
            millis => sleep(Duration::from_millis(millis as u64)).await,
        }
    }

    /// `None` ends the session. So does dropping the reply's sender, as far as the process can tell.
    async fn answer(&mut self, request: Request) -> Option<()> {
        let Request {
            sql,
            arguments,
            reply,
        } = request;
        let mut reply = Some(reply);
        let may_commit = match self.is_in_transaction {
            true => sql == "COMMIT",
            false => !sql.starts_with("SELECT") && !sql.starts_with("BEGIN"),
        };
        let mut faults = vec![Fault::LostCall, Fault::LostReply, Fault::SlowReply];
        if may_commit {
            faults.extend([Fault::StalledCommit, Fault::LateCommit]);
        }
        let what = || format!("{}: {}", self.place, shorten(&sql));
        let fault = nemesis::strike(&self.client, &sql, &what, &faults);
        match fault {
            Some(Fault::LostCall) => return None,
            Some(Fault::StalledCommit) => nemesis::delay().await,
            Some(Fault::LateCommit) => {
                reply = None;
                nemesis::delay().await;
            }
            _ => self.travel().await,
        }
        let answer = self.execute(&sql, &arguments).await?;
        match fault {
            Some(Fault::LostReply) => return None,
            Some(Fault::SlowReply) => nemesis::delay().await,
            _ => {}
        }
        reply?.send(answer).ok()
    }

    async fn execute(&mut self, sql: &str, arguments: &[Value]) -> Option<Result<Reply>> {
        if sql == FORBID_WRITES {
            self.is_read_only = true;
            return Some(Ok(Reply::default()));
        }
        let world = world();
        let database = world.database(self.place);
        let deadline = tokio::time::Instant::now() + self.lock_timeout;
        loop {
            let has_lost_transaction = self.is_in_transaction && !database.is_held_by(self.session);
            if has_lost_transaction || database.is_cut(self.session) {
                return None;
            }
            let (outcome, has_committed) = database.call(self.session, sql, arguments);
            let left = deadline.saturating_duration_since(tokio::time::Instant::now());
            if outcome.must_wait && timeout(left, database.unlocked.notified()).await.is_ok() {
                continue;
            }
            self.is_in_transaction = database.is_held_by(self.session);
            trace::call(|| {
                let result = match &outcome.reply {
                    Ok(reply) => format!("{:?}, {} rows", reply.counts, reply.rows.len()),
                    Err(cause) => cause.to_string(),
                };
                let name = &self.client.name;
                let sql = format!("{} {}", shorten(sql), digest(sql));
                format!("{name} > {}: {sql} = {result}", self.place)
            });
            if outcome.has_written && self.is_read_only {
                trace::violation(format_args!("a session that may only read has run {sql}"));
            }
            if has_committed {
                audit::after_commit(self.place, &self.client);
                nemesis::after_commit(self.place);
            }
            return Some(outcome.reply);
        }
    }
}

impl Connection {
    pub fn open(place: Place, lock_timeout: Duration) -> Result<Self> {
        let world = world();
        let client = world.scheduler.current();
        let Some(session) = world.database(place).connect() else {
            bail!(Outage[Unreachable], "the connection is refused");
        };
        let backend = Backend {
            place,
            session,
            client,
            lock_timeout,
            is_in_transaction: false,
            is_read_only: false,
        };
        let (requests, receiver) = mpsc::unbounded_channel();
        tokio::task::spawn_local(backend.serve(receiver));
        Ok(Self {
            place,
            session,
            requests,
        })
    }

    /// The answer, if the caller is the auditor.
    fn call_at_once(&self, sql: &str, arguments: &[Value]) -> Option<Result<Reply>> {
        let world = world();
        let database = world.database(self.place);
        match world.scheduler.current().kind {
            Kind::Auditor => return Some(database.call(self.session, sql, arguments).0.reply),
            Kind::Nobody => trace::violation("a task was spawned without `tasks::owned`"),
            Kind::Application | Kind::Partwise => {}
        }
        None
    }
}

/// Gives the nemesis a chance just before a call. False if the process may then not go on.
fn may_send(sql: &str) -> bool {
    let process = world().scheduler.current();
    let what = || format!("before {}", shorten(sql));
    nemesis::strike(&process, sql, &what, &[]);
    process.may_run()
}

#[async_trait]
impl Session for Connection {
    async fn call(&mut self, sql: &str, arguments: Vec<Value>) -> Result<Reply> {
        if let Some(answer) = self.call_at_once(sql, &arguments) {
            return answer;
        }
        if !may_send(sql) {
            tokio::task::yield_now().await;
        }
        let (reply, answer) = oneshot::channel();
        let request = Request {
            sql: sql.into(),
            arguments,
            reply,
        };
        self.requests.send(request).map_err(|_| broken())?;
        answer.await.map_err(|_| broken())?
    }

    fn describe(&self, query: &str) -> Result<Vec<ResultColumn>> {
        world().database(self.place).describe(self.session, query)
    }

    /// The product asks in the middle of a transaction, and no workload has a foreign key.
    fn status(&self) -> Result<Status> {
        let world = world();
        if !world.database(self.place).is_held_by(self.session) {
            return Err(broken());
        }
        Ok(Status {
            is_in_transaction: true,
            has_broken_keys: false,
        })
    }
}

pub struct Seam;

impl Server for Seam {
    fn connect(&self, file: &Path, lock_timeout: Duration) -> Result<Box<dyn Session>> {
        let mut places = Place::ALL.iter();
        let place = places.find(|place| file.ends_with(place.file_name()));
        let place = *place.expect("one of the history's databases");
        Ok(Box::new(Connection::open(place, lock_timeout)?))
    }

    fn store_connections(&self) -> usize {
        match world().setup.store_is_a_server {
            true => partwise_protocol::store::POSTGRES_CONNECTIONS,
            false => 1,
        }
    }
}
