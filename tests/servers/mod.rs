//! Servers as a company has them: poolers, standbys, clusters, limits, and URLs from elsewhere.

mod broker;
mod connections;
mod errors;
mod failover;
mod lost_commits;
mod pooler;
mod urls;
mod watchdog;
