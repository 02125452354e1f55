//! A folder with a job file, and the processes that a user would start in it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{Db, Kind, server, until};

pub struct Site {
    folder: TempDir,
    pub env: BTreeMap<String, String>,
    pub store: Option<Db>,
    pub program: PathBuf,
}

pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// What a command took, in bytes.
#[derive(Debug)]
pub struct Cost {
    pub memory: u64,
    pub bytes_read: u64,
}

impl Site {
    pub fn empty() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            env: BTreeMap::new(),
            store: None,
            program: env!("CARGO_BIN_EXE_partwise").into(),
        }
    }

    pub fn new(db: &Db, job: &str) -> Self {
        let site = Self::empty()
            .with("APP_URL", &db.url)
            .with("PARTWISE_SLOTS", "2");
        site.write("job.toml", job);
        site
    }

    pub fn with(mut self, variable: &str, value: &str) -> Self {
        self.env.insert(variable.into(), value.into());
        self
    }

    pub fn with_postgres_store(mut self) -> Self {
        let url = self.store.insert(Db::new(Kind::Postgres)).url.clone();
        self.with("PARTWISE_STATE", &url)
            .with("PARTWISE_LEASE", "2s")
    }

    pub fn clustered(self) -> Self {
        self.with_postgres_store()
            .with("PARTWISE_BROKER", &server("PARTWISE_TEST_RABBITMQ"))
    }

    pub fn store(&self) -> &Db {
        self.store.as_ref().unwrap()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// The names of the files in a folder and below it, hidden ones too, in order.
    pub fn names_in(&self, folder: &str) -> Vec<String> {
        let mut names = Vec::new();
        for entry in self.path(folder).read_dir().into_iter().flatten() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            let path = format!("{folder}/{name}");
            match self.path(&path).is_dir() {
                true => names.extend(self.names_in(&path).iter().map(|it| format!("{name}/{it}"))),
                false => names.push(name),
            }
        }
        names.sort();
        names
    }

    /// Runs the job until a failpoint kills it, after so many passes.
    #[track_caller]
    pub fn killed_at(&self, point: &str, passes: u32) {
        let setting = format!("{point}={passes}*off->return(kill)");
        let outcome = self.start_failing("run job.toml", &setting).wait();
        assert_eq!(outcome.code, None, "{}", outcome.stderr);
    }

    /// Types a piece of advice into a shell.
    #[track_caller]
    pub fn follow(&self, advice: &Value) -> Outcome {
        let command = advice["command"].as_str().unwrap();
        self.under("true", command.strip_prefix("partwise ").unwrap())
    }

    /// Changes the job file, as a user who fixes it would.
    pub fn edit(&self, from: &str, to: &str) {
        assert!(self.read("job.toml").contains(from));
        self.write("job.toml", self.read("job.toml").replace(from, to));
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        // Nothing of the caller's deployment or proxies leaks in.
        let inherited = std::env::vars().filter(|(name, _)| {
            !name.starts_with("PARTWISE_")
                && !name.starts_with("AWS_")
                && !name.to_lowercase().ends_with("_proxy")
        });
        command
            .env_clear()
            .envs(inherited)
            .envs(&self.env)
            .current_dir(self.folder.path())
            .stdin(Stdio::null());
        command
    }

    pub fn start_failing(&self, arguments: &str, failpoints: &str) -> Process {
        Process::start(
            self.command(&self.program)
                .args(arguments.split(' '))
                .env("FAILPOINTS", failpoints),
        )
    }

    pub fn start(&self, arguments: &str) -> Process {
        self.start_failing(arguments, "")
    }

    pub fn worker(&self) -> Process {
        self.start("worker").once_it_says("worker is up")
    }

    pub fn coordinator(&self) -> Process {
        self.coordinator_on(0)
    }

    pub fn coordinator_on(&self, port: u16) -> Process {
        self.start(&format!("coordinator --listen 127.0.0.1:{port}"))
            .once_it_says("listening on")
    }

    #[track_caller]
    pub fn partwise(&self, arguments: &str) -> Outcome {
        self.start(arguments).wait()
    }

    /// Runs a command under what a line of shell sets, such as a `ulimit`.
    #[track_caller]
    pub fn under(&self, limits: &str, arguments: &str) -> Outcome {
        let script = format!("{limits}; exec \"$0\" {arguments}");
        Process::start(self.command("sh").args(["-c", &script]).arg(&self.program)).wait()
    }

    /// The kernel adds a child's figures to those of the parent that has waited for it.
    #[track_caller]
    pub fn measure(&self, arguments: &str) -> Cost {
        let script = "import resource, subprocess, sys\n\
                      subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)\n\
                      print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)\n\
                      print(open('/proc/self/io').read().split()[1])";
        let mut command = self.command("python3");
        command
            .args(["-c", script])
            .arg(&self.program)
            .args(arguments.split(' '));
        let printed = Process::start(&mut command).wait().exits(0).stdout;
        let mut figures = printed.lines().map(|line| line.parse().unwrap());
        Cost {
            memory: figures.next().unwrap(),
            bytes_read: figures.next().unwrap(),
        }
    }

    /// Runs the job to completion, and returns its first step.
    #[track_caller]
    pub fn run(&self) -> Value {
        self.partwise("run job.toml --json").exits(0).json()["steps"][0].clone()
    }

    /// Runs the job, which must end with a status and a message.
    #[track_caller]
    pub fn refuses(&self, code: i32, words: &str) -> Outcome {
        self.partwise("run job.toml --json").exits(code).says(words)
    }

    /// Run 1, or null before there is one.
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.partwise("status 1 --json").stdout).unwrap_or_default()
    }

    #[track_caller]
    pub fn list(&self, arguments: &str) -> Vec<Value> {
        self.partwise(&format!("{arguments} --json"))
            .exits(0)
            .json()
            .as_array()
            .unwrap()
            .clone()
    }

    #[track_caller]
    pub fn until_state(&self, state: &str) {
        until(&format!("a run that is {state}"), || {
            let status = self.status();
            assert!(
                status["state"] != "failed" || state == "failed",
                "{status:#}"
            );
            status["state"] == state
        });
    }

    #[track_caller]
    pub fn until_waiting_for(&self, words: &str) {
        until(&format!("a run that waits for {words}"), || {
            self.status()["waiting"]
                .as_str()
                .is_some_and(|reason| reason.contains(words))
        });
    }
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let child = command
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub fn output(&self) -> String {
        std::fs::read_to_string(&self.stdout).unwrap()
            + &std::fs::read_to_string(&self.stderr).unwrap()
    }

    #[track_caller]
    pub fn once_it_says(self, words: &str) -> Self {
        until(words, || self.output().contains(words));
        self
    }

    /// Waits until a failpoint has stopped it.
    #[track_caller]
    pub fn once_frozen(self) -> Self {
        let status = format!("/proc/{}/status", self.child.id());
        until("a frozen process", || {
            std::fs::read_to_string(&status)
                .unwrap()
                .contains("(stopped)")
        });
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_alive(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        until("the process's end", || !self.is_alive());
        let read = |file| std::fs::read_to_string(file).unwrap();
        Outcome {
            code: self.child.wait().unwrap().code(),
            stdout: read(&self.stdout),
            stderr: read(&self.stderr),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let output = self.output();
            eprintln!(
                "--- process {} ---\n{}",
                self.child.id(),
                &output[output.floor_char_boundary(output.len().saturating_sub(3000))..]
            );
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "{}\n{:.1500}",
            self.stderr,
            self.stdout
        );
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.stderr.contains(words) || self.stdout.contains(words),
            "no {words:?} in:\n{}\n{:.1500}",
            self.stderr,
            self.stdout
        );
        self
    }

    #[track_caller]
    pub fn hides(self, words: &str) -> Self {
        assert!(
            !self.stderr.contains(words) && !self.stdout.contains(words),
            "{words:?} shows in:\n{}\n{}",
            self.stderr,
            self.stdout
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{cause} in {self:?}"))
    }
}
