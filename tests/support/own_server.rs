//! A server for one test alone, which may crash it, add nodes to it or change its global settings.

use std::process::Command;

use tempfile::TempDir;

use super::{Db, Kind};

pub struct OwnServer {
    /// As `scripts/servers` calls it.
    name: &'static str,
    options: String,
    folder: TempDir,
}

impl OwnServer {
    pub fn start(kind: Kind) -> Self {
        Self::start_with(kind, "")
    }

    /// `options` are for the server's command line.
    pub fn start_with(kind: Kind, options: &str) -> Self {
        Self::named(["postgres", "mysql"][kind as usize], options)
    }

    pub fn broker() -> Self {
        Self::named("rabbitmq", "")
    }

    fn named(name: &'static str, options: &str) -> Self {
        let server = Self {
            name,
            options: options.into(),
            folder: TempDir::new().unwrap(),
        };
        server.script("start", "");
        server
    }

    /// The script leaves out the servers whose variables are set.
    fn command(&self, command: &str) -> Command {
        let name = self.name.to_uppercase();
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers"));
        script
            .args([command.as_ref(), self.folder.path()])
            .env_remove(format!("PARTWISE_TEST_{name}"))
            .env(format!("{name}_OPTIONS"), &self.options);
        script
    }

    /// Runs a command of `scripts/servers`, such as `add standby` or `kill rabbitmq2`.
    #[track_caller]
    pub fn script(&self, command: &str, arguments: &str) -> String {
        let printed = tempfile::NamedTempFile::new().unwrap();
        let mut script = self.command(command);
        script.args(arguments.split_whitespace());
        let status = script.stdout(printed.reopen().unwrap()).status().unwrap();
        assert!(status.success(), "servers {command} {arguments}");
        std::fs::read_to_string(printed).unwrap()
    }

    /// The value that the script has given to `PARTWISE_TEST_` and a name.
    pub fn variable(&self, name: &str) -> String {
        let exports = std::fs::read_to_string(self.folder.path().join("env")).unwrap();
        let start = format!("export PARTWISE_TEST_{}=", name.to_uppercase());
        let value = exports.lines().find_map(|line| line.strip_prefix(&start));
        value.unwrap().to_owned()
    }

    pub fn database(&self) -> Db {
        let kind = match self.name {
            "postgres" => Kind::Postgres,
            _ => Kind::MySql,
        };
        Db::on(kind, &self.variable(self.name))
    }

    /// Kills it, and waits until it is back.
    pub fn crash(&self) {
        self.script("crash", self.name);
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        let _ = self.command("stop").status();
    }
}
