//! A program with a processor and a listener of its own, and the whole command line around them:
//!
//!     cargo run --example rust-processor -- run examples/rust-processor/job.toml

use partwise::{BoxError, Event, Partwise, Row};

fn per_item(rows: &mut [Row]) -> Result<(), BoxError> {
    for row in rows {
        match (row.get::<i64>("cents")?, row.get::<i64>("items")?) {
            (Some(0), _) => row.filter(),
            (Some(cents), Some(items)) => row.set("cents_per_item", cents / items),
            _ => row.reject("the order has no price or no count"),
        }
    }
    Ok(())
}

fn report(event: &Event) {
    match event {
        Event::Run { run, state, .. } => eprintln!("heard: run {run} is {state}"),
        Event::Step { step, state, .. } => eprintln!("heard: step {step} is {state}"),
        Event::Partition {
            step,
            partition,
            state,
            ..
        } => eprintln!("heard: {step} #{partition} is {state}"),
        Event::Reject { place, cause, .. } => eprintln!("heard: rejected {place}: {cause}"),
        _ => {}
    }
}

fn main() -> std::process::ExitCode {
    Partwise::new()
        .processor("per-item", per_item)
        .listener(report)
        .main()
}
