//! End to end: the real binary against real servers. `scripts/test` starts them.

#[macro_use]
mod support;

mod aggregates;
mod bounds;
mod chaos;
mod cluster;
mod constraints;
mod copies;
mod csv;
mod databases;
mod docs;
mod examples;
mod failpoints;
mod faults;
mod files;
mod formats;
mod groups;
mod guards;
mod http;
mod job_file;
mod keys;
mod limits;
mod matrix;
mod merges;
mod one_thread;
mod operations;
mod programs;
mod rejects;
mod replay;
mod rollback;
mod runs;
mod schedules;
mod secrets;
mod settings;
mod slots;
mod types;
mod upgrade;
mod values;
mod writers;
