//! End to end: the real binary against real servers. `scripts/test` starts them.

#[macro_use]
mod support;

mod aggregates;
mod batches;
mod bounds;
mod chaos;
mod cluster;
mod constraints;
mod copies;
mod csv;
mod databases;
mod docs;
mod examples;
mod expressions;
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
mod logic;
mod lookups;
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
mod totals;
mod trial;
mod types;
mod upgrade;
mod values;
mod writers;
