//! Users' programs. They never go through a shell, and none outlives its worker.

use std::io::PipeWriter;
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use partwise_base::{Class, Code, Error, Result, bail, environment, error, lock};
use rustix::process::{Pid, Signal};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::process::Command;
use tokio::task::JoinHandle;

const KEPT_BYTES: usize = 2000;
/// Where a program that takes batches writes its answers.
const ANSWERS: RawFd = 3;

/// What becomes of a program's standard error, beside keeping its end.
#[derive(Clone, Copy, PartialEq)]
enum Prints {
    Dropped,
    Logged,
}

pub struct Child {
    pub process: tokio::process::Child,
    pub name: String,
    group: Option<Pid>,
    tail: Arc<Mutex<Vec<u8>>>,
    listener: JoinHandle<()>,
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(group) = self.group {
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
    }
}

/// Has the kernel kill the child when this slot's thread ends, however it ends.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn tie_to_worker(command: &mut Command) {
    // SAFETY: the closure makes one system call and allocates nothing, as a forked child requires.
    unsafe {
        command.pre_exec(|| {
            Ok(rustix::process::set_parent_process_death_signal(Some(
                Signal::KILL,
            ))?)
        })
    };
}

#[cfg(not(target_os = "linux"))]
fn tie_to_worker(_command: &mut Command) {}

/// Gives the child a pipe for its answers, and sends what it prints to its standard error.
#[allow(unsafe_code)]
fn give_pipe(command: &mut Command, pipe: PipeWriter) {
    // SAFETY: the closure makes two system calls and allocates nothing, as a forked child requires.
    // The descriptor that it replaces is one of the runtime's first, which the child never uses.
    unsafe {
        command.pre_exec(move || {
            let mut answers = ManuallyDrop::new(OwnedFd::from_raw_fd(ANSWERS));
            rustix::io::dup2(&pipe, &mut answers)?;
            Ok(rustix::stdio::dup2_stdout(rustix::stdio::stderr())?)
        })
    };
}

/// Logs the whole lines at the start of `unlogged`, and takes them out.
fn log_lines(name: &str, unlogged: &mut Vec<u8>) {
    let whole = match unlogged.iter().rposition(|&byte| byte == b'\n') {
        Some(end) => end + 1,
        None if unlogged.len() > 1 << 16 => unlogged.len(),
        None => return,
    };
    for line in String::from_utf8_lossy(&unlogged[..whole]).lines() {
        tracing::info!("{name}: {}", environment::scrub(line.into()));
    }
    unlogged.drain(..whole);
}

impl Child {
    pub fn start(arguments: &[String], folder: &Path, stdin: Stdio, stdout: Stdio) -> Result<Self> {
        let connect = |command: &mut Command| _ = command.stdin(stdin).stdout(stdout);
        Self::spawn(arguments, folder, Prints::Dropped, connect)
    }

    /// For a program that answers on a pipe of its own, which is returned.
    pub fn start_answering(arguments: &[String], folder: &Path) -> Result<(Self, Receiver)> {
        let (reader, writer) = std::io::pipe()?;
        let child = Self::spawn(arguments, folder, Prints::Logged, |command| {
            command.stdin(Stdio::piped());
            give_pipe(command, writer);
        })?;
        Ok((child, Receiver::from_owned_fd(reader.into())?))
    }

    fn spawn(
        arguments: &[String],
        folder: &Path,
        prints: Prints,
        connect: impl FnOnce(&mut Command),
    ) -> Result<Self> {
        let name = arguments.first().cloned().unwrap_or_default();
        let mut command = Command::new(if name.contains('/') {
            folder.join(&name)
        } else {
            name.clone().into()
        });
        connect(&mut command);
        // In a group of its own, Ctrl-C does not reach it and its own children die with it.
        command
            .args(arguments.iter().skip(1))
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        if folder.is_dir() {
            command.current_dir(folder);
        }
        tie_to_worker(&mut command);
        let mut process = command.spawn().map_err(|cause| {
            error!(
                Permanent[ProgramFailed],
                "cannot start {name}: {cause}; is it installed, and on the PATH?"
            )
        })?;
        let tail = Arc::<Mutex<Vec<u8>>>::default();
        let stderr = process.stderr.take();
        let kept = tail.clone();
        let logged_as = name.clone();
        let listener = tokio::spawn(async move {
            let Some(mut stderr) = stderr else { return };
            let mut buffer = [0; 4096];
            let mut unlogged = Vec::new();
            while let Ok(len @ 1..) = stderr.read(&mut buffer).await {
                if prints == Prints::Logged {
                    unlogged.extend(&buffer[..len]);
                    log_lines(&logged_as, &mut unlogged);
                }
                let mut kept = lock(&kept);
                kept.extend(&buffer[..len]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
            }
        });
        Ok(Self {
            group: process.id().and_then(|id| Pid::from_raw(id as i32)),
            process,
            name,
            tail,
            listener,
        })
    }

    /// The end of its standard error, to close a message with.
    pub fn stderr(&self) -> String {
        let tail = lock(&self.tail);
        match String::from_utf8_lossy(&tail).trim() {
            "" => String::new(),
            text => format!(". Its standard error ends:\n{text}"),
        }
    }

    /// The same, once what is still in the pipe has come through.
    pub async fn last_words(&mut self) -> String {
        let _ = tokio::time::timeout(Duration::from_millis(200), &mut self.listener).await;
        self.stderr()
    }

    /// Completes the error of an `exec`, which says what the program did, with its name and its end.
    pub async fn blame(&mut self, cause: Error) -> Error {
        let words = self.last_words().await;
        // Its pipes close a moment before its status can be had.
        let patience = match cause.class {
            Class::Transient => Duration::from_secs(1),
            _ => Duration::ZERO,
        };
        let status = match tokio::time::timeout(patience, self.process.wait()).await {
            Ok(Ok(status)) => format!(" ({status})"),
            _ => String::new(),
        };
        cause
            .reworded(|cause| format!("exec: {} {cause}{status}{words}", self.name))
            .with_code(Code::ProgramFailed)
    }
}

/// A `command` step. Its output goes to our standard error, which keeps `--json` clean.
pub async fn run(
    arguments: &[String],
    folder: &Path,
    variables: [(&str, String); 2],
) -> Result<()> {
    let mut child = Child::spawn(arguments, folder, Prints::Dropped, |command| {
        command.stdin(Stdio::null());
        command.stdout(std::io::stderr());
        command.envs(variables);
    })?;
    let status = child.process.wait().await?;
    if !status.success() {
        bail!(
            Transient[ProgramFailed],
            "{} ended with {status}{}",
            child.name.clone(),
            child.last_words().await
        );
    }
    Ok(())
}
