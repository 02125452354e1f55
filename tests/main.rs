//! End to end: the real binary against real servers. `scripts/test` starts them.

#[macro_use]
mod support;

mod aggregates;
mod bounds;
mod chaos;
mod cluster;
mod copies;
mod docs;
mod examples;
mod failpoints;
mod faults;
mod files;
mod formats;
mod http;
mod job_file;
mod keys;
mod limits;
mod merges;
mod one_thread;
mod operations;
mod programs;
mod rejects;
mod replay;
mod rollback;
mod runs;
mod slots;
mod types;
mod upgrade;
mod writers;
