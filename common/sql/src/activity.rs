//! What the watchdog knows of a session, and what it can learn from another.

use std::cell::Cell;
use std::rc::Rc;

/// Tells one server from the others behind the same address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    pub name: String,
    /// By its own clock, in microseconds. Zero if it does not say.
    pub started: i64,
}

/// By what a server finds a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Trace {
    Process(i64),
    /// Behind a pooler: a lock that each of its transactions holds.
    Lock(i64),
    /// There is nothing to find it by, or no server to ask.
    #[default]
    None,
}

#[derive(Clone, Debug, Default)]
pub struct SessionId {
    /// Which of the URL's hosts it is connected to.
    pub host: usize,
    pub server: Instance,
    /// By the server's clock, in microseconds.
    pub began: i64,
    pub trace: Trace,
}

/// What a server says of one of its sessions.
pub enum Activity {
    Working,
    Blocked {
        by: String,
    },
    /// It waits for its client to take a reply.
    Sending,
    /// It waits for its client to say something.
    Idle,
    Gone,
}

/// What a driver has sent and heard. A call may be many exchanges on a slow line, in which the
/// server is mostly idle though all is well.
#[derive(Clone, Default)]
pub struct Traffic(Rc<Counters>);

#[derive(Default)]
struct Counters {
    events: Cell<u64>,
    last_sent: Cell<usize>,
}

impl Traffic {
    /// Before each message, since the reply to the last one has come.
    pub fn sending(&self, bytes: usize) {
        self.0.last_sent.set(bytes);
        self.heard();
    }

    /// For each row of a long reply.
    pub fn heard(&self) {
        self.0.events.update(|events| events + 1);
    }

    /// It changes for as long as the line is alive.
    pub fn events(&self) -> u64 {
        self.0.events.get()
    }

    pub fn last_sent(&self) -> usize {
        self.0.last_sent.get()
    }
}
