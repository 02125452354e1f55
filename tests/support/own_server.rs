//! A database server for one test alone, which may crash it or change its global settings.

use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Db, Kind};

pub struct OwnServer {
    kind: Kind,
    folder: TempDir,
}

impl OwnServer {
    pub fn start(kind: Kind) -> Self {
        let server = Self {
            kind,
            folder: TempDir::new().unwrap(),
        };
        assert!(server.script("start", ""));
        server
    }

    fn variable(&self) -> &'static str {
        ["PARTWISE_TEST_POSTGRES", "PARTWISE_TEST_MYSQL"][self.kind as usize]
    }

    /// The script leaves out the servers whose variables are set.
    fn script(&self, command: &str, server: &str) -> bool {
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers"))
            .args([command.as_ref(), self.folder.path(), server.as_ref()])
            .env_remove(self.variable())
            .stdout(Stdio::null())
            .status()
            .is_ok_and(|status| status.success())
    }

    pub fn database(&self) -> Db {
        let exports = std::fs::read_to_string(self.folder.path().join("env")).unwrap();
        let line = exports.lines().find(|line| line.contains(self.variable()));
        Db::on(self.kind, line.unwrap().split_once('=').unwrap().1)
    }

    /// Kills it, and waits until it is back.
    pub fn crash(&self) {
        assert!(self.script("crash", ["postgres", "mysql"][self.kind as usize]));
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.script("stop", "");
    }
}
