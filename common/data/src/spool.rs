//! Rows put aside to be read back in order, in memory while they are few.

use std::io::{self, BufReader, Read, Seek, Write};

use tempfile::SpooledTempFile;

use crate::{Batch, sortkey};

const IN_MEMORY: usize = 4 << 20;

pub struct Spool {
    file: BufReader<SpooledTempFile>,
    bytes: Vec<u8>,
    rows: u64,
}

impl Default for Spool {
    fn default() -> Self {
        Self {
            file: BufReader::new(SpooledTempFile::new(IN_MEMORY)),
            bytes: Vec::new(),
            rows: 0,
        }
    }
}

impl Spool {
    pub fn push(&mut self, batch: &Batch) -> io::Result<()> {
        self.bytes.clear();
        for row in 0..batch.len() {
            let start = self.bytes.len();
            self.bytes.extend([0; 8]);
            batch
                .row(row)
                .for_each(|cell| sortkey::encode(cell, &mut self.bytes));
            let len = (self.bytes.len() - start - 8) as u64;
            self.bytes[start..start + 8].copy_from_slice(&len.to_le_bytes());
        }
        self.rows += batch.len() as u64;
        self.file.get_mut().write_all(&self.bytes)
    }

    /// Ends the writing.
    pub fn rewind(&mut self) -> io::Result<()> {
        self.file.rewind()
    }

    /// Moves the next row to a batch. False when there is none.
    pub fn pop(&mut self, into: &mut Batch) -> io::Result<bool> {
        if self.rows == 0 {
            return Ok(false);
        }
        let mut len = [0; 8];
        self.file.read_exact(&mut len)?;
        self.bytes.resize(u64::from_le_bytes(len) as usize, 0);
        self.file.read_exact(&mut self.bytes)?;
        let mut row = &self.bytes[..];
        for column in &mut into.columns {
            sortkey::decode(&mut row, column).ok_or(io::ErrorKind::InvalidData)?;
        }
        into.end_row();
        self.rows -= 1;
        Ok(true)
    }
}
