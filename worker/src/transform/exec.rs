//! `exec`: a long-lived program that answers one line of JSON with one.

use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use partwise_base::{Error, Notice, Result, Wait, bail, error};
use partwise_data::Cell;
use partwise_plan::StepPlan;
use serde_json::Value as Json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

use tokio::time::Instant;

use super::by_row::RowWork;
use super::{Attempt, Row};
use crate::child::Child;

const LONGEST_LINE: u64 = 16 << 20;
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LONGEST_LOOK_FOR_MORE: Duration = Duration::from_millis(50);
const LOOKS_BEFORE_HUNG: u32 = 60;

pub struct Exec {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Exec {
    pub fn start(arguments: &[String], plan: &StepPlan) -> Result<Self> {
        let mut child = Child::start(
            &plan.job.arguments(arguments)?,
            plan.job.file.folder(),
            Stdio::piped(),
            Stdio::piped(),
        )?;
        let pipes = child.process.stdin.take().zip(child.process.stdout.take());
        let (input, output) =
            pipes.ok_or_else(|| error!(Transient, "{} has no pipes", child.name))?;
        Ok(Self {
            child,
            input,
            output: BufReader::new(output),
        })
    }
}

async fn read_answers(
    output: &mut BufReader<ChildStdout>,
    child: &Child,
    rows: &mut [Row],
    notice: &Notice,
) -> Result<()> {
    let mut line = Vec::new();
    let began = Instant::now();
    let count = rows.len() as u32;
    for row in rows {
        line.clear();
        let mut limited = (&mut *output).take(LONGEST_LINE);
        let mut looks = 0;
        while tokio::time::timeout(LOOK_EVERY, limited.read_until(b'\n', &mut line))
            .await
            .is_err()
        {
            looks += 1;
            notice.set(
                Wait::Answer,
                format!(
                    "{} to answer; does it flush each line?{}",
                    child.name,
                    child.stderr()
                ),
            );
            if looks == LOOKS_BEFORE_HUNG {
                bail!(
                    Permanent,
                    "gave no answer for a minute; it must write and flush \
                     one line for each that it reads"
                );
            }
        }
        if looks > 0 {
            notice.clear();
        }
        match serde_json::from_slice(&line) {
            Ok(Json::Null) => row.filter(),
            Ok(Json::Object(columns)) => match columns.get("$error") {
                Some(Json::String(cause)) => row.reject(cause),
                Some(cause) => row.reject(cause),
                None => row.replace(columns),
            },
            _ if line.len() as u64 == LONGEST_LINE => {
                bail!(
                    Permanent,
                    "answered with a line that passes the limit of 16 MB"
                )
            }
            _ if !line.ends_with(b"\n") => {
                bail!(Transient, "ended before it had answered every row")
            }
            _ => bail!(
                Permanent,
                "answered {}, which is neither a JSON object nor null",
                Cell::Text(String::from_utf8_lossy(&line).trim()).brief()
            ),
        }
    }
    // One line too many has shifted every later answer to the wrong row, and the last is still to
    // come.
    let patience = (began.elapsed() * 2 / count.max(1)).min(LONGEST_LOOK_FOR_MORE);
    if tokio::time::timeout(patience, output.fill_buf())
        .await
        .is_ok_and(|more| more.is_ok_and(|bytes| !bytes.is_empty()))
    {
        bail!(Permanent, "answered more lines than it was given rows");
    }
    Ok(())
}

#[async_trait(?Send)]
impl RowWork for Exec {
    async fn process(&mut self, rows: &mut Vec<Row>, attempt: Attempt<'_>) -> Result<()> {
        let lines: String = rows
            .iter()
            .map(|row| row.to_json().to_string() + "\n")
            .collect();
        // Both at once, or two full pipes would wait for each other. A failed write shows in the
        // answers.
        let writing = self.input.write_all(lines.as_bytes()).map(Ok::<_, Error>);
        let Err(cause) = tokio::try_join!(
            writing,
            read_answers(&mut self.output, &self.child, rows, attempt.notice)
        ) else {
            return Ok(());
        };
        Err(self.child.blame(cause).await)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{Bench, Emitted, batch};

    async fn answering(script: &str) -> partwise_base::Result<Emitted> {
        let job = "read = { table = 'source' }\nprocess = { exec = ['sh', 'answer.sh'] }";
        let sql = "CREATE TABLE source (id INTEGER PRIMARY KEY)";
        let bench = Bench::with_files(&[("answer.sh", script)], sql, job).await;
        bench.transform(batch(&["id"], &[&[1], &[2], &[3]])).await
    }

    #[tokio::test]
    async fn each_answer_changes_filters_or_rejects_its_row() {
        let script = r#"read a; echo '{"id": 1, "n": 5}'; read b; echo null
                        read c; echo '{"$error": "no"}'; read end"#;
        let left = answering(script).await.unwrap();
        assert_eq!(left.rows, ["1|5"]);
        assert_eq!(left.dropped.filtered, 1);
        assert_eq!(left.rejected_places(), ["id = 3"]);
    }

    #[tokio::test]
    async fn a_program_that_ends_early_fails_the_batch() {
        assert!(answering("read a; echo null").await.is_err());
    }
}
