//! Output files: written under a hidden name, and renamed when they are whole.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use flate2::write::GzEncoder;
use partwise_common::database::ColumnInfo;
use partwise_common::plan::{Destination, Flow, Plan};
use partwise_common::tenure::Tenure;
use partwise_common::{Context, Error, Result, bail, error, files};
use partwise_data::{Cell, csv};
use tempfile::TempPath;

use super::{Groups, next_batch};

enum Output {
    Plain(BufWriter<File>),
    Gzip(Box<GzEncoder<File>>),
}

/// Dropped, it removes itself.
pub struct Draft {
    output: Output,
    hidden: TempPath,
    path: PathBuf,
}

impl Draft {
    fn create(plan: &Plan, to: &Destination, attempt: i64) -> Result<Self> {
        let path = to.file(&plan.run)?;
        let home = plan.run.file.folder();
        // Making it anew would hide a volume that is not mounted.
        if path.starts_with(home) && !home.is_dir() {
            bail!(
                Permanent,
                "this process cannot see the job's folder, {}; mount it at the same path",
                home.display()
            );
        }
        let hidden = |attempt| {
            path.with_file_name(format!(
                ".{}.{}.{attempt}.partial",
                path.file_name().unwrap_or_default().display(),
                &plan.run.uuid[..8]
            ))
        };
        (1..attempt).for_each(|earlier| _ = std::fs::remove_file(hidden(earlier)));
        let file = std::fs::create_dir_all(folder(&path))
            .and_then(|()| File::create(hidden(attempt)))
            .at(|| path.display())?;
        let output = match files::is_gzip(&path) {
            true => Output::Gzip(Box::new(GzEncoder::new(
                file,
                flate2::Compression::default(),
            ))),
            false => Output::Plain(BufWriter::new(file)),
        };
        Ok(Self {
            output,
            hidden: TempPath::try_from_path(hidden(attempt))?,
            path,
        })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = match &mut self.output {
            Output::Plain(file) => file.write_all(bytes),
            Output::Gzip(file) => file.write_all(bytes),
        };
        written.at(|| self.path.display())
    }

    fn finish(self) -> Result<(TempPath, PathBuf)> {
        let file = match self.output {
            Output::Plain(file) => file
                .into_inner()
                .map_err(std::io::IntoInnerError::into_error),
            Output::Gzip(file) => file.finish(),
        };
        file.and_then(|file| file.sync_all())
            .at(|| self.path.display())?;
        Ok((self.hidden, self.path))
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

fn header<'a>(to: &Destination, names: impl Iterator<Item = &'a String>) -> String {
    let (delimiter, guard) = to.csv_style();
    let mut line = String::new();
    csv::write_row(
        names.map(|name| Cell::Text(name)),
        delimiter,
        guard,
        &mut line,
    );
    line
}

pub async fn publish(drafts: Vec<Draft>, tenure: &Tenure) -> Result<()> {
    let whole = drafts
        .into_iter()
        .map(Draft::finish)
        .collect::<Result<Vec<_>>>()?;
    if !whole.is_empty()
        && !tenure
            .store()
            .gate(&tenure.held, tenure.run.revision)
            .await?
            .open
    {
        return Err(Error::superseded());
    }
    for (hidden, path) in whole {
        hidden
            .persist(&path)
            .map_err(|failed| failed.error)
            .and_then(|()| File::open(folder(&path))?.sync_all())
            .at(|| path.display())?;
    }
    Ok(())
}

pub async fn of_groups(
    plan: &Plan,
    to: &Destination,
    columns: &[ColumnInfo],
    mut groups: Groups,
    tenure: &mut Tenure,
) -> Result<Draft> {
    let mut draft = Draft::create(plan, to, tenure.held.attempt)?;
    let (delimiter, guard) = to.csv_style();
    draft.write(header(to, columns.iter().map(|column| &column.name)).as_bytes())?;
    while let Some(batch) = next_batch(&mut groups).await? {
        let mut text = String::new();
        (0..batch.len())
            .for_each(|row| csv::write_row(batch.row(row), delimiter, guard, &mut text));
        draft.write(text.as_bytes())?;
        tenure.counts.written += batch.len() as i64;
    }
    Ok(draft)
}

/// Partitions are numbered in key order, so their blocks need only be put end to end.
pub async fn join_blocks(plan: &Plan, flow: &Flow, tenure: &Tenure) -> Result<Vec<Draft>> {
    let partials = tenure.store().partials(tenure.held.step).await?;
    let mut drafts = Vec::new();
    for (stream, to) in flow.destinations.iter().enumerate() {
        let mut draft = Draft::create(plan, to, tenure.held.attempt)?;
        let mut first = None;
        for partial in partials.iter().filter(|partial| partial.stream == stream) {
            let block = tenure.store().block(partial.id).await?;
            let (names, rows) = csv::split_block(&block).ok_or_else(|| {
                error!(
                    Permanent,
                    "a partial was stored by a newer Partwise; upgrade this process"
                )
            })?;
            match &first {
                None => draft.write(first.insert(names.to_vec()))?,
                Some(first) if first != names => bail!(
                    Permanent,
                    "some rows have other columns than the rest; name the file's with `columns`"
                ),
                Some(_) => {}
            }
            draft.write(rows)?;
        }
        if first.is_none() {
            let picks = to.picks(&flow.columns).unwrap_or_default();
            draft.write(header(to, picks.iter().map(|&at| &flow.columns[at].name)).as_bytes())?;
        }
        drafts.push(draft);
    }
    Ok(drafts)
}
