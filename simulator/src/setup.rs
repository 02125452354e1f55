//! What a seed decides before its history begins.

use std::time::Duration;

use crate::faults::Fault;
use crate::random::{chance, number, pick};
use crate::workloads::{self, Workload};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Site {
    /// Each command brings its own slots, and there is no broker.
    Laptop,
    Cluster {
        coordinators: i64,
        workers: i64,
    },
}

/// How the run for a day comes about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Command,
    /// One command with `--each` makes them all.
    Set,
    Schedule {
        catch_up: bool,
    },
}

#[derive(Debug)]
pub struct Setup {
    pub site: Site,
    pub start: Start,
    /// Those of the storm. One more follows it.
    pub days: usize,
    pub slots: usize,
    pub lease: Duration,
    pub memory: usize,
    pub has_scratch: bool,
    pub overlap: bool,
    pub at_once: i64,
    pub attempts: i64,
    pub steps_side_by_side: bool,
    /// If so, then as with PostgreSQL a process has several connections, nobody hears of its
    /// death, and a transaction that it leaves idle is ended.
    pub store_is_a_server: bool,
    /// Whether the same happens to its transactions in the data, as it does when it is evicted.
    pub data_ends_idle_transactions: bool,
    /// The most milliseconds that a usual call takes.
    pub store_latency: i64,
    pub data_latency: i64,
    /// A few kinds at a time go deeper than all at once, where one would keep undoing the other.
    pub faults: Vec<Fault>,
    pub fault_rate: f64,
    /// How often a standby catches up, for each commit.
    pub standby_rate: f64,
}

fn choose_faults(workloads: &[Box<dyn Workload>]) -> Vec<Fault> {
    let share = pick(&[0.15, 0.3, 0.6]);
    let mut faults: Vec<Fault> = Fault::ALL.to_vec();
    faults.retain(|fault| match fault {
        Fault::StoreGoesBack | Fault::TargetGoesBack => false,
        Fault::Kill | Fault::Freeze => chance(0.6),
        _ => chance(share),
    });
    // Were both to go back, nothing might be left to show it.
    if chance(0.3) && workloads.iter().all(|it| it.may_lose_store()) {
        faults.push(Fault::StoreGoesBack);
    } else if chance(0.5) && workloads.iter().all(|it| it.may_lose_target()) {
        faults.push(Fault::TargetGoesBack);
    }
    faults
}

impl Setup {
    pub fn choose() -> (Self, Vec<Box<dyn Workload>>) {
        let workloads = workloads::choose();
        let site = match chance(0.25) {
            true => Site::Laptop,
            false => Site::Cluster {
                coordinators: number(1..=2),
                workers: number(1..=3),
            },
        };
        let start = match number(1..=10) {
            1 | 2 => Start::Set,
            3 | 4 if site != Site::Laptop => Start::Schedule {
                catch_up: chance(0.5),
            },
            _ => Start::Command,
        };
        let is_slow = workloads.iter().any(|it| it.wants_splits());
        let mut setup = Self {
            site,
            start,
            days: match start {
                Start::Command => pick(&[1, 1, 2]),
                _ => pick(&[2, 2, 3]),
            },
            slots: pick(&[1, 2, 2, 3]),
            lease: Duration::from_millis(pick(&[600, 1000, 2000])),
            memory: pick(&[1, 1 << 20]),
            has_scratch: chance(0.2),
            overlap: chance(0.3),
            at_once: number(1..=2),
            attempts: pick(&[2, 5, 100]),
            steps_side_by_side: chance(0.6),
            store_is_a_server: site != Site::Laptop && chance(0.8),
            data_ends_idle_transactions: chance(0.6),
            store_latency: pick(&[1, 1, 4]),
            data_latency: if is_slow { 50 } else { pick(&[1, 4, 15]) },
            faults: choose_faults(&workloads),
            fault_rate: pick(&[0.01, 0.02, 0.04]),
            standby_rate: pick(&[0.05, 0.1, 0.3]),
        };
        // Some guards matter only if one kind of fault strikes in one gap of a whole run.
        let sharpest = [Fault::StoreGoesBack, Fault::TargetGoesBack, Fault::Freeze];
        let chosen = sharpest.iter().find(|it| setup.faults.contains(it));
        if let Some(&fault) = chosen.filter(|_| chance(0.3)) {
            setup
                .faults
                .retain(|other| *other == fault || *other == Fault::Cancel);
            setup.fault_rate = 0.06;
        }
        (setup, workloads)
    }

    pub fn job(&self, workloads: &[Box<dyn Workload>]) -> String {
        let Self {
            overlap,
            at_once,
            attempts,
            ..
        } = self;
        let mut job = format!(
            "name = 'job'
             overlap = {overlap}
             at_once = {at_once}
             params.day = {{ type = 'date', default = 'today' }}
             databases = {{ app = 'sqlite://app.db', other = 'sqlite://other.db' }}
             [[notify]]
             on = ['completed', 'failed']
             url = 'http://service.invalid/'
             json = {{ day = '{{day}}', event = '{{event}}' }}\n"
        );
        for workload in workloads {
            let name = workload.name();
            job += &format!("[[step]]\nname = '{name}'\nattempts = {attempts}\n");
            if self.steps_side_by_side {
                job += "after = []\n";
            }
            job += &(workload.keys() + "\n");
        }
        job
    }
}
