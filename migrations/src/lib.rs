//! The state store's schema. A released migration never changes; a new one is appended.

/// Version `n` is the first `n` of these. Each is written once, for PostgreSQL and SQLite:
/// `{id}` is a key that numbers itself and `{bytes}` the binary type.
pub const MIGRATIONS: &[&str] = &[
    include_str!("../sql/0001_initial.sql"),
    include_str!("../sql/0002_phases.sql"),
    include_str!("../sql/0003_databases.sql"),
    include_str!("../sql/0004_redo.sql"),
    include_str!("../sql/0005_files.sql"),
    include_str!("../sql/0006_sets.sql"),
    include_str!("../sql/0007_on_call.sql"),
];
