//! Reads CSV files. A position is a place inside one of them.

use std::collections::BTreeMap;

use async_trait::async_trait;
use partwise_common::database::{Consumer, Database};
use partwise_common::files::{self, Header, Records};
use partwise_common::job::{Read, Step};
use partwise_common::plan::FileSource;
use partwise_common::progress::{FILE, FileEntry, LINE, Position, Reject, Scope};
use partwise_common::{Context, Result, bail};
use partwise_data::{Batch, Cell, Value};

use super::cells::{Parsed, Parser};
use super::{Source, misfit};
use crate::pipeline::Feed;

const REJECTS_PER_SAVE: usize = 256;

struct Open {
    index: usize,
    /// The file as it was when it was opened.
    entry: FileEntry,
    records: Records,
    header: Option<Header>,
}

pub struct Files<'a> {
    read: &'a Read,
    source: &'a FileSource,
    scope: Scope,
    /// After a resume a file may differ from the plan, so long as what has been read of it does not.
    may_be_mended: bool,
    /// Whether each row carries its origin. Rows that are only summed are rejected here or not at all.
    traced: bool,
    parser: Option<Parser<'a>>,
    open: Option<Open>,
    batch: Batch,
    rejects: Vec<Reject>,
}

fn new_batch(source: &FileSource, traced: bool) -> Batch {
    // The nameless column is a checksum of the record before, by which a replay knows its line.
    let hidden = [FILE, LINE, ""]
        .into_iter()
        .filter(|_| traced)
        .map(String::from);
    let mut batch = Batch::new(
        source
            .fields
            .iter()
            .map(|field| field.name.clone())
            .chain(hidden)
            .collect(),
    );
    batch.visible = source.fields.len();
    batch.origin = (source.fields.len()..batch.names.len()).collect();
    batch
}

fn end_row(batch: &mut Batch, file: &Open, previous: u32) {
    if let [name, line, checksum] = &mut batch.columns[batch.visible..] {
        name.push(Cell::Text(&file.entry.name));
        line.push(Cell::Int(file.records.line as i64));
        checksum.push(Cell::Int(previous.into()));
    }
    batch.end_row();
}

impl<'a> Files<'a> {
    pub fn new(
        step: &Step,
        read: &'a Read,
        source: &'a FileSource,
        scope: Scope,
        may_be_mended: bool,
    ) -> Self {
        let traced = !step.aggregates() || !step.process.is_empty();
        Self {
            read,
            source,
            scope,
            may_be_mended,
            traced,
            parser: None,
            open: None,
            batch: new_batch(source, traced),
            rejects: Vec::new(),
        }
    }

    fn stat(&self, name: &str) -> Result<FileEntry> {
        files::entry(
            name.into(),
            &self.source.pattern.base.join(name).metadata()?,
        )
    }

    fn open(&mut self, index: usize, name: &str) -> Result<Open> {
        if self.parser.is_none() {
            self.parser = Some(Parser::new(self.read, &self.source.fields)?);
        }
        let entry = self.stat(name)?;
        let path = self.source.pattern.base.join(name);
        let mut records = Records::open(&path, files::encoding(self.read)?)?;
        let header = Header::find(&mut records, &path, self.read, &self.source.fields)?;
        Ok(Open {
            index,
            entry,
            records,
            header,
        })
    }

    fn open_at(&mut self, index: usize, planned: &FileEntry, from: &Position) -> Result<Open> {
        if !self.may_be_mended && self.stat(&planned.name)? != *planned {
            bail!(
                Permanent,
                "the file changed after the step was planned; when it is whole, run again"
            );
        }
        let mut file = self.open(index, &planned.name)?;
        if let Position::File {
            index: at,
            offset: offset @ 1..,
            line,
            crc,
        } = *from
            && at == index
            && !file.records.seek((offset, line, crc))?
        {
            bail!(
                Permanent,
                "the file has changed before line {line}, in rows that are written; put those back as they were, or start over with --fresh"
            );
        }
        Ok(file)
    }

    /// Takes the record that the file stands at.
    #[inline]
    fn take_record(&mut self, file: &Open, previous: u32, to: &mut Feed<'_>) {
        let Some((parser, header)) = self.parser.as_ref().zip(file.header.as_ref()) else {
            return;
        };
        match parser.parse(&file.records, header, &mut self.batch) {
            Parsed::Row => return end_row(&mut self.batch, file, previous),
            Parsed::Filtered => to.tenure.counts.filtered += 1,
            Parsed::Rejected(cause) => {
                let mut raw = new_batch(self.source, true);
                parser.push_raw(&file.records, header, &mut raw);
                end_row(&mut raw, file, previous);
                self.rejects.push(Reject::of(&raw, 0, &cause));
            }
        }
        self.batch.discard_row();
        to.tenure.counts.read += 1;
    }

    /// Reads until the batch is full or `rows` are used up. False at the file's end.
    fn fill(&mut self, file: &mut Open, rows: &mut u64, to: &mut Feed<'_>) -> Result<bool> {
        let most_rejects = to.tenure.spare().min(REJECTS_PER_SAVE);
        while *rows > 0 && !self.batch.is_full() && self.rejects.len() <= most_rejects {
            let previous = if self.traced {
                file.records.record_crc()
            } else {
                0
            };
            if !file.records.advance()? {
                if self.stat(&file.entry.name)? != file.entry {
                    bail!(
                        Permanent,
                        "the file changed while it was read; when it is whole, run again"
                    );
                }
                return Ok(false);
            }
            if !file.records.is_blank() {
                self.take_record(file, previous, to);
                *rows -= 1;
            }
        }
        Ok(true)
    }

    async fn hand_on(&mut self, to: &mut Feed<'_>) -> Result<()> {
        to.tenure.reject(std::mem::take(&mut self.rejects)).await?;
        if !self.batch.is_empty() {
            to.take(&self.batch).await?;
            self.batch.clear();
        }
        Ok(())
    }

    /// `wanted` gives each line with the checksum of the record that stood before it.
    fn replay_file(
        &mut self,
        name: &str,
        mut wanted: BTreeMap<i64, i64>,
        to: &mut Feed<'_>,
    ) -> Result<()> {
        let mut file = self.open(0, name)?;
        let mut follows_a_reject = false;
        while let Some((&line, &checksum)) = wanted.first_key_value() {
            let previous = file.records.record_crc();
            let moved = !file.records.advance()? || file.records.line as i64 > line;
            let found = file.records.line as i64 == line;
            if moved
                || found && !follows_a_reject && checksum != 0 && checksum != i64::from(previous)
            {
                bail!(
                    Permanent,
                    "line {line} is not where it was; mend rejected rows in place, adding and removing no line (leave one empty to drop its row)"
                );
            }
            follows_a_reject = found;
            if found && wanted.pop_first().is_some() && file.records.is_blank() {
                to.tenure.counts.read += 1;
                to.tenure.counts.filtered += 1;
            } else if found {
                self.take_record(&file, previous, to);
            }
        }
        Ok(())
    }

    async fn replay(&mut self, origins: &[Vec<Value>], to: &mut Feed<'_>) -> Result<()> {
        let mut files = BTreeMap::<&String, BTreeMap<i64, i64>>::new();
        for origin in origins {
            let [Value::Text(name), Value::Int(line), Value::Int(checksum)] = &origin[..] else {
                return Err(misfit());
            };
            files.entry(name).or_default().insert(*line, *checksum);
        }
        for (name, wanted) in files {
            self.replay_file(name, wanted, to).at(|| name)?;
        }
        self.hand_on(to).await
    }
}

#[async_trait(?Send)]
impl Source for Files<'_> {
    async fn read_chunk(
        &mut self,
        _: Option<&mut Database>,
        from: &Position,
        mut rows: u64,
        to: &mut Feed<'_>,
    ) -> Result<Position> {
        if let Scope::Replay(origins) = self.scope.clone() {
            self.replay(&origins, to).await?;
            return Ok(Position::Done);
        }
        let mut index = if let Position::File { index, .. } = from {
            *index
        } else {
            0
        };
        loop {
            let Scope::Files(files) = &self.scope else {
                return Err(misfit());
            };
            let Some(planned) = files.get(index).cloned() else {
                return Ok(Position::Done);
            };
            let mut file = match self.open.take().filter(|file| file.index == index) {
                Some(file) => file,
                None => self.open_at(index, &planned, from).at(|| &planned.name)?,
            };
            let more = self.fill(&mut file, &mut rows, to).at(|| &planned.name)?;
            self.hand_on(to).await?;
            index += usize::from(!more);
            let file = self.open.insert(file);
            if more && rows == 0 {
                let (offset, line, crc) = file.records.position();
                return Ok(Position::File {
                    index,
                    offset,
                    line,
                    crc,
                });
            }
        }
    }
}
