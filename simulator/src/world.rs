//! All that one history consists of. The seams are the same for every thread, and each thread
//! finds its own history here.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use tokio_util::sync::CancellationToken;

use crate::audit::Audit;
use crate::edges::{Broker, Clock, Database, Disk, Place, Scheduler, Webhook};
use crate::nemesis::Nemesis;
use crate::operator::Operator;
use crate::setup::Setup;
use crate::trace::Trace;
use crate::workloads::Workload;

pub struct World {
    pub setup: Setup,
    pub workloads: Vec<Box<dyn Workload>>,
    pub folder: PathBuf,
    pub clock: Clock,
    pub scheduler: Scheduler,
    /// In the order of [`Place::ALL`].
    pub databases: [Database; 3],
    pub broker: Broker,
    pub disk: Disk,
    pub webhook: Webhook,
    pub nemesis: Nemesis,
    pub operator: Operator,
    pub audit: Audit,
    pub trace: Trace,
    pub has_failed: CancellationToken,
}

thread_local! {
    static WORLD: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

pub fn set_world(world: Option<World>) -> Option<Rc<World>> {
    WORLD.replace(world.map(Rc::new))
}

pub fn try_world() -> Option<Rc<World>> {
    WORLD.with_borrow(Clone::clone)
}

pub fn world() -> Rc<World> {
    try_world().expect("a history is under way on this thread")
}

impl World {
    pub fn database(&self, place: Place) -> &Database {
        &self.databases[place as usize]
    }
}
