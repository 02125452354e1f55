//! `exec = { command, batch }`: a long-lived program that takes batches, and answers each row by its
//! id. docs/programs.md has the protocol.
//!
//! The answers come on a pipe of their own, so nothing that the program prints can pass for one.

mod answer;
mod replies;
mod request;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use partwise_base::{Notice, Result, Wait, bail, error};
use partwise_data::{Batch, Origin};
use partwise_job::{BatchProgram, Span};
use partwise_plan::StepPlan;
pub use replies::Replies;
use request::Requests;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio::process::ChildStdin;

use super::offspring::Offspring;
use super::{Attempt, Transform};
use crate::child::Child;
use crate::chunk::Dropped;

const LONGEST_LINE: u64 = 16 << 20;
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Program {
    input: ChildStdin,
    output: Output,
    most_rows: usize,
    params: serde_json::Value,
    timezone: String,
    next_id: u64,
    next_batch: u64,
    offspring: Offspring,
}

struct Output {
    child: Child,
    answers: BufReader<Receiver>,
    timeout: Duration,
}

/// Runs of about `most` rows, each of which ends between two partition keys.
fn cut(batch: &Batch, most: usize) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for tie in batch.runs_of(Origin::Tie) {
        match runs.last_mut() {
            Some(last) if last.len() + tie.len() <= most => last.end = tie.end,
            _ => runs.push(tie),
        }
    }
    runs
}

impl Output {
    async fn read_line(
        &mut self,
        line: &mut Vec<u8>,
        replies: &Replies<'_>,
        notice: &Notice,
    ) -> Result<()> {
        line.clear();
        let mut limited = (&mut self.answers).take(LONGEST_LINE);
        let look_every = LOOK_EVERY.min(self.timeout);
        let mut silence = Duration::ZERO;
        while tokio::time::timeout(look_every, limited.read_until(b'\n', line))
            .await
            .is_err()
        {
            silence += look_every;
            let awaited = replies.awaited();
            notice.set(
                Wait::Answer,
                format!(
                    "{} to answer; {awaited}{}",
                    self.child.name,
                    self.child.stderr()
                ),
            );
            if silence >= self.timeout {
                bail!(
                    Permanent,
                    "gave no answer on descriptor 3 for {}; {awaited}. If it is only slow, raise \
                     `timeout` in `exec`",
                    Span(self.timeout)
                );
            }
        }
        if !silence.is_zero() {
            notice.clear();
        }
        match line.last() {
            Some(b'\n') => Ok(()),
            _ if line.len() as u64 == LONGEST_LINE => bail!(
                Permanent,
                "answered with a line that passes the limit of 16 MB; {}",
                replies.awaited()
            ),
            _ => bail!(Transient, "ended; {}", replies.awaited()),
        }
    }

    async fn read_all(&mut self, replies: &mut Replies<'_>, notice: &Notice) -> Result<()> {
        let mut line = Vec::new();
        while !replies.are_complete() {
            self.read_line(&mut line, replies, notice).await?;
            replies.take(&line)?;
        }
        Ok(())
    }
}

impl Program {
    pub fn start(keys: &BatchProgram, plan: &StepPlan) -> Result<Self> {
        let job = &plan.job;
        let (mut child, answers) =
            Child::start_answering(&job.arguments(&keys.command)?, job.file.folder())?;
        let input = child.process.stdin.take();
        Ok(Self {
            input: input.ok_or_else(|| error!(Transient, "{} has no pipes", child.name))?,
            output: Output {
                child,
                answers: BufReader::with_capacity(1 << 16, answers),
                timeout: keys.timeout,
            },
            most_rows: keys.batch,
            params: job.params.to_json(),
            timezone: job.job().zone_name().into(),
            next_id: 1,
            next_batch: 1,
            offspring: Offspring::default(),
        })
    }

    async fn exchange(&mut self, batch: &Batch, notice: &Notice) -> Result<()> {
        let mut requests = Requests::new(batch, &self.params, &self.timezone);
        let mut open = VecDeque::new();
        for rows in cut(batch, self.most_rows) {
            requests.push(self.next_batch, rows.clone(), self.next_id);
            open.push_back((self.next_batch, rows));
            self.next_batch += 1;
        }
        let mut replies = Replies::new(batch, self.next_id, open, &mut self.offspring);
        self.next_id += batch.len() as u64;

        // Both at once, or two full pipes would wait for each other.
        let mut reading = std::pin::pin!(self.output.read_all(&mut replies, notice));
        tokio::select! {
            biased;
            // A failed write shows in the answers.
            _ = self.input.write_all(&requests.bytes) => reading.await,
            outcome = &mut reading => {
                outcome?;
                bail!(Permanent, "answered rows that it had not read")
            }
        }
    }
}

#[async_trait(?Send)]
impl Transform for Program {
    async fn apply(&mut self, batch: &mut Batch, attempt: Attempt<'_>) -> Result<Dropped> {
        match self.exchange(batch, attempt.notice).await {
            Ok(()) => Ok(self.offspring.replace(batch)),
            Err(cause) => Err(self.output.child.blame(cause).await),
        }
    }
}
