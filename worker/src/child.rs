//! Users' programs. They never go through a shell, and none outlives its worker.

use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use partwise_base::{Result, bail, error, lock};
use rustix::process::{Pid, Signal};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::task::JoinHandle;

const KEPT_BYTES: usize = 2000;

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

impl Child {
    pub fn start(arguments: &[String], folder: &Path, stdin: Stdio, stdout: Stdio) -> Result<Self> {
        let name = arguments.first().cloned().unwrap_or_default();
        let mut command = Command::new(if name.contains('/') {
            folder.join(&name)
        } else {
            name.clone().into()
        });
        // In a group of its own, Ctrl-C does not reach it and its own children die with it.
        command
            .args(arguments.iter().skip(1))
            .stdin(stdin)
            .stdout(stdout)
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        if folder.is_dir() {
            command.current_dir(folder);
        }
        tie_to_worker(&mut command);
        let mut process = command.spawn().map_err(|cause| {
            error!(
                Permanent,
                "cannot start {name}: {cause}; is it installed, and on the PATH?"
            )
        })?;
        let tail = Arc::<Mutex<Vec<u8>>>::default();
        let stderr = process.stderr.take();
        let kept = tail.clone();
        let listener = tokio::spawn(async move {
            let Some(mut stderr) = stderr else { return };
            let mut buffer = [0; 4096];
            while let Ok(len @ 1..) = stderr.read(&mut buffer).await {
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
}

/// A `command` step. Its output goes to our standard error, which keeps `--json` clean.
pub async fn run(arguments: &[String], folder: &Path) -> Result<()> {
    let mut child = Child::start(arguments, folder, Stdio::null(), std::io::stderr().into())?;
    let status = child.process.wait().await?;
    if !status.success() {
        bail!(
            Transient,
            "{} ended with {status}{}",
            child.name.clone(),
            child.last_words().await
        );
    }
    Ok(())
}
