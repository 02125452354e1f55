//! Servers as a company has them: poolers, standbys, clusters, limits, and URLs from elsewhere.

mod broker;
mod connections;
mod errors;
mod failover;
mod flushes;
mod lost_commits;
mod mysql_wire;
mod pooler;
mod urls;
mod watchdog;
