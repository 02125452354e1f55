//! The merge's half: sorted runs joined as a stream.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::state::State;
use super::{Function, KeyRange, Output, Part, Sameness, block};
use crate::{Batch, Cell, sortkey};

/// Runs open at once, each with one block in memory. More are merged in passes.
const FAN_IN: usize = 48;

/// The offset and length of each block.
type SortedRun = VecDeque<(u64, usize)>;

fn damaged() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "a sum passed 38 digits, or a stored partial is damaged",
    )
}

/// A step's runs, in a temporary file.
pub struct SortedRuns {
    file: Arc<File>,
    len: u64,
    streams: BTreeMap<usize, BTreeMap<u64, SortedRun>>,
}

impl SortedRuns {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            file: Arc::new(tempfile::tempfile()?),
            len: 0,
            streams: BTreeMap::new(),
        })
    }

    /// The blocks of one run must come in order.
    pub fn append(&mut self, stream: usize, run: u64, block: &[u8]) -> io::Result<()> {
        if block.first() != Some(&block::VERSION) {
            return Err(io::Error::other(
                "a partial was stored by a newer Partwise; upgrade this process",
            ));
        }
        let place = self.write(block)?;
        self.streams
            .entry(stream)
            .or_default()
            .entry(run)
            .or_default()
            .push_back(place);
        Ok(())
    }

    fn write(&mut self, block: &[u8]) -> io::Result<(u64, usize)> {
        self.file.write_all_at(block, self.len)?;
        self.len += block.len() as u64;
        Ok((self.len - block.len() as u64, block.len()))
    }

    fn open(&mut self, stream: usize, parts: &[Part]) -> io::Result<Groups> {
        let mut runs: VecDeque<SortedRun> = self
            .streams
            .remove(&stream)
            .unwrap_or_default()
            .into_values()
            .collect();
        while runs.len() > FAN_IN {
            let some = runs.drain(..FAN_IN.min(runs.len() - FAN_IN + 1));
            let mut groups = Groups::new(self.file.clone(), some, parts)?;
            let mut merged = SortedRun::new();
            let mut block = block::Block::default();
            while groups.advance()? {
                block.put_key(&groups.key);
                groups
                    .states
                    .iter()
                    .for_each(|state| state.encode(&mut block.bytes));
                if block.is_full() || groups.readers.is_empty() {
                    merged.push_back(self.write(&std::mem::take(&mut block).bytes)?);
                }
            }
            runs.push_back(merged);
        }
        Groups::new(self.file.clone(), runs.into_iter(), parts)
    }
}

struct RunReader {
    run: SortedRun,
    block: Vec<u8>,
    key: Vec<u8>,
    /// Where in the block the key's states begin.
    states: usize,
}

impl RunReader {
    fn key(&self) -> &[u8] {
        &self.key
    }

    /// Moves to the group that starts `left` bytes before the block's end. False at the run's end.
    fn seek(&mut self, mut left: usize, file: &File) -> io::Result<bool> {
        while left == 0 {
            let Some((offset, len)) = self.run.pop_front() else {
                return Ok(false);
            };
            self.block.resize(len, 0);
            file.read_exact_at(&mut self.block, offset)?;
            left = len - 1;
        }
        let mut rest = &self.block[self.block.len() - left..];
        block::take_key(&mut rest, &mut self.key).ok_or_else(damaged)?;
        self.states = self.block.len() - rest.len();
        Ok(true)
    }
}

/// The groups of one stream, each once, in key order.
struct Groups {
    file: Arc<File>,
    /// Sorted with the least key last.
    readers: Vec<RunReader>,
    parts: Vec<Part>,
    key: Vec<u8>,
    states: Vec<State>,
}

impl Groups {
    fn new(
        file: Arc<File>,
        runs: impl Iterator<Item = SortedRun>,
        parts: &[Part],
    ) -> io::Result<Self> {
        let states = parts.iter().map(State::empty).collect();
        let mut groups = Self {
            file,
            readers: Vec::new(),
            parts: parts.to_vec(),
            key: Vec::new(),
            states,
        };
        for run in runs {
            groups.requeue(
                RunReader {
                    run,
                    block: Vec::new(),
                    key: Vec::new(),
                    states: 0,
                },
                0,
            )?;
        }
        Ok(groups)
    }

    fn requeue(&mut self, mut reader: RunReader, left: usize) -> io::Result<()> {
        if reader.seek(left, &self.file)? {
            let at = self
                .readers
                .partition_point(|other| other.key() >= reader.key());
            self.readers.insert(at, reader);
        }
        Ok(())
    }

    fn peek(&self) -> Option<&[u8]> {
        self.readers.last().map(RunReader::key)
    }

    fn skip_to(&mut self, from: &[u8]) -> io::Result<()> {
        while self.peek().is_some_and(|key| key < from) {
            self.advance()?;
        }
        Ok(())
    }

    fn advance(&mut self) -> io::Result<bool> {
        let Some(least) = self.readers.last() else {
            return Ok(false);
        };
        self.key.clear();
        self.key.extend_from_slice(least.key());
        self.states
            .iter_mut()
            .zip(&self.parts)
            .for_each(|(state, part)| *state = State::empty(part));
        while let Some(reader) = self.readers.pop_if(|reader| reader.key() == self.key) {
            let mut rest = &reader.block[reader.states..];
            for (state, part) in self.states.iter_mut().zip(&self.parts) {
                state.absorb(part, &mut rest).ok_or_else(damaged)?;
            }
            let left = rest.len();
            self.requeue(reader, left)?;
        }
        Ok(true)
    }
}

/// The finished rows of one output: its keys, then its functions.
pub struct Merge {
    output: Output,
    groups: Groups,
    distinct: Vec<Groups>,
    places: Vec<Option<u32>>,
    range: KeyRange,
    /// With no keys there is one row even for no input, as in SQL.
    owes_a_row: bool,
}

impl Merge {
    /// `places` gives, for each function that is a mean, the decimal places to round it to.
    pub fn new(
        runs: &mut SortedRuns,
        stream: usize,
        output: &Output,
        places: Vec<Option<u32>>,
        range: KeyRange,
    ) -> io::Result<Self> {
        let mut groups = runs.open(stream, &output.parts())?;
        groups.skip_to(&range.from)?;
        let mut distinct = Vec::new();
        for next in 1..output.streams() {
            let mut values = runs.open(stream + next, &[])?;
            values.skip_to(&range.from)?;
            distinct.push(values);
        }
        Ok(Self {
            output: output.clone(),
            groups,
            distinct,
            places,
            range,
            owes_a_row: output.keys.is_empty(),
        })
    }

    /// The sort key of the next group, from which another merge could go on.
    pub fn next_key(&self) -> Option<&[u8]> {
        self.groups.peek().filter(|key| self.range.ends_after(key))
    }

    /// Adds rows until the batch is full, holds `most_rows`, or none are left.
    pub fn fill(&mut self, batch: &mut Batch, most_rows: usize) -> io::Result<()> {
        while !batch.is_full() && batch.len() < most_rows {
            if self.next_key().is_none() && !self.owes_a_row {
                break;
            }
            self.owes_a_row = false;
            self.groups.advance()?;
            let (keys, figures) = batch.columns.split_at_mut(self.output.keys.len());
            let mut key = &self.groups.key[..];
            for (column, own) in keys.iter_mut().zip(&self.output.keys) {
                sortkey::decode(&mut key, column).ok_or_else(damaged)?;
                if own.sameness == Sameness::Number {
                    column.make_last_an_integer();
                }
            }
            let mut states = self.groups.states.iter();
            let mut distinct = self.distinct.iter_mut();
            for ((function, column), places) in
                self.output.functions.iter().zip(figures).zip(&self.places)
            {
                let mut state = || states.next().ok_or_else(damaged);
                match function {
                    Function::CountDistinct(_) => {
                        let values = distinct.next().ok_or_else(damaged)?;
                        column.push(Cell::Int(count_values(values, &self.groups.key)?));
                    }
                    Function::Avg(_) => state()?.finish_mean(state()?, *places, column),
                    _ => state()?.finish(column),
                }
            }
            batch.end_row();
        }
        Ok(())
    }
}

fn count_values(values: &mut Groups, group: &[u8]) -> io::Result<i64> {
    const NULL: &[u8] = &[0];
    let mut count = 0;
    while let Some(value) = values.peek().and_then(|key| key.strip_prefix(group)) {
        count += i64::from(value != NULL);
        values.advance()?;
    }
    Ok(count)
}
