//! `scripts/simulate` builds and runs this.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use clap::Parser;
use clap::builder::PossibleValuesParser;
use partwise_base::lock;
use partwise_simulator::{Detail, History, Tally, run, workload_names, workloads_of};

/// Runs histories of Partwise under simulated faults, each from its seed.
#[derive(Parser)]
struct Arguments {
    /// How many seeds to try.
    #[arg(default_value_t = 1000)]
    histories: u64,
    /// The first of them.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Prints the whole trace of this one history.
    #[arg(long, conflicts_with_all = ["histories", "from", "workload", "seconds", "keep_going"])]
    seed: Option<u64>,
    /// With every statement and message.
    #[arg(long, requires = "seed")]
    calls: bool,
    /// Passes over the seeds whose job lacks a step of this name.
    #[arg(long, value_parser = PossibleValuesParser::new(workload_names()))]
    workload: Option<String>,
    /// Stops after so many seconds.
    #[arg(long)]
    seconds: Option<u64>,
    /// Goes on after a failure, and prints one line for each.
    #[arg(long)]
    keep_going: bool,
}

#[derive(Default)]
struct Summary {
    histories: u64,
    failures: u64,
    simulated: Duration,
    workloads: BTreeMap<&'static str, u64>,
    tally: Tally,
}

impl Summary {
    fn add(&mut self, history: &History) {
        self.histories += 1;
        self.failures += u64::from(history.violation.is_some());
        self.simulated += history.took;
        self.tally.add(&history.tally);
        for workload in &history.workloads {
            *self.workloads.entry(workload).or_default() += 1;
        }
    }

    fn print(&self, took: Duration) {
        for counts in [&self.workloads, &self.tally.faults, &self.tally.reached] {
            for (name, count) in counts {
                println!("{count:>10}  {name}");
            }
            println!();
        }
        println!(
            "{} histories with {} faults, {:.1} hours simulated in {:.0} s: {} failed",
            self.histories,
            self.tally.all_faults(),
            self.simulated.as_secs_f64() / 3600.0,
            took.as_secs_f64(),
            self.failures
        );
    }
}

/// Returns whether all have passed.
fn run_many(arguments: &Arguments) -> bool {
    let began = Instant::now();
    let limit = arguments.seconds.map_or(Duration::MAX, Duration::from_secs);
    let taken = AtomicU64::new(0);
    let summary = Mutex::new(Summary::default());
    let work = || {
        while began.elapsed() < limit && (arguments.keep_going || lock(&summary).failures == 0) {
            let place = taken.fetch_add(1, Ordering::Relaxed);
            if place >= arguments.histories {
                return;
            }
            let seed = arguments.from.wrapping_add(place);
            let wanted = arguments.workload.as_deref();
            if wanted.is_some_and(|name| !workloads_of(seed).contains(&name)) {
                continue;
            }
            let history = run(seed, Detail::Events);
            match &history.violation {
                Some(text) if arguments.keep_going => println!("seed {seed}: {text}"),
                Some(_) => println!("{}", history.report()),
                None => {}
            }
            lock(&summary).add(&history);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let summary = lock(&summary);
    summary.print(began.elapsed());
    if summary.histories == 0 {
        eprintln!("no history has run; allow more seeds or more time");
    }
    summary.histories > 0 && summary.failures == 0
}

fn run_one(seed: u64, shows_calls: bool) -> bool {
    let detail = match shows_calls {
        true => Detail::Calls,
        false => Detail::Events,
    };
    let history = run(seed, detail);
    println!("{}", history.trace.join("\n"));
    history.violation.is_none()
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let has_passed = match arguments.seed {
        Some(seed) => run_one(seed, arguments.calls),
        None => run_many(&arguments),
    };
    u8::from(!has_passed).into()
}
