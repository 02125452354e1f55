//! PostgreSQL's binary COPY format.

use std::fmt::Write;
use std::ops::Range;

use crate::{Batch, Cell, Column, decimal};

const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: [u8; 2] = [255, 255];
const NEGATIVE: u16 = 0x4000;
const MOST_PLACES: u16 = 0x3FFF;
const SPECIAL: [(u16, &str); 3] = [(0xC000, "NaN"), (0xD000, "Infinity"), (0xF000, "-Infinity")];

/// The types whose binary form we know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Wire {
    Bool,
    Int2,
    Int4,
    Int8,
    Oid,
    Float4,
    Float8,
    Numeric,
    Text,
    Jsonb,
    Bytes,
    Date,
    Timestamp,
    Instant,
}

impl Wire {
    pub fn of(oid: u32) -> Option<Self> {
        Some(match oid {
            16 => Self::Bool,
            17 => Self::Bytes,
            20 => Self::Int8,
            21 => Self::Int2,
            23 => Self::Int4,
            19 | 25 | 114 | 1042 | 1043 => Self::Text,
            26 => Self::Oid,
            700 => Self::Float4,
            701 => Self::Float8,
            1082 => Self::Date,
            1114 => Self::Timestamp,
            1184 => Self::Instant,
            1700 => Self::Numeric,
            3802 => Self::Jsonb,
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn decode(self, bytes: &[u8], into: &mut Column) -> Option<()> {
        match self {
            Self::Bool => into.push(Cell::Bool(*bytes.first()? != 0)),
            Self::Int2 => into.push(Cell::Int(i16::from_be_bytes(bytes.try_into().ok()?).into())),
            Self::Int4 => into.push(Cell::Int(i32::from_be_bytes(bytes.try_into().ok()?).into())),
            Self::Int8 => into.push(Cell::Int(i64::from_be_bytes(bytes.try_into().ok()?))),
            Self::Oid => into.push(Cell::Int(u32::from_be_bytes(bytes.try_into().ok()?).into())),
            Self::Float4 => into.push(Cell::Float(
                f32::from_be_bytes(bytes.try_into().ok()?).into(),
            )),
            Self::Float8 => into.push(Cell::Float(f64::from_be_bytes(bytes.try_into().ok()?))),
            Self::Numeric => decode_numeric(bytes, into)?,
            Self::Text => into.push(Cell::Text(std::str::from_utf8(bytes).ok()?)),
            Self::Jsonb => into.push(Cell::Text(std::str::from_utf8(bytes.get(1..)?).ok()?)),
            Self::Bytes => into.push(Cell::Bytes(bytes)),
            Self::Date => into.push(Cell::Date(i32::from_be_bytes(bytes.try_into().ok()?))),
            Self::Timestamp => {
                into.push(Cell::Timestamp(i64::from_be_bytes(bytes.try_into().ok()?)))
            }
            Self::Instant => into.push(Cell::Instant(i64::from_be_bytes(bytes.try_into().ok()?))),
        }
        Some(())
    }

    /// The cell has been coerced to the column's kind, so the casts lose nothing.
    #[inline]
    fn encode(self, cell: Cell<'_>, out: &mut Vec<u8>) {
        match (cell, self) {
            (Cell::Null, _) => {}
            (Cell::Bool(v), _) => out.push(v.into()),
            (Cell::Int(v), Self::Int2) => out.extend((v as i16).to_be_bytes()),
            (Cell::Int(v), Self::Int4 | Self::Oid) => out.extend((v as i32).to_be_bytes()),
            (Cell::Int(v) | Cell::Timestamp(v) | Cell::Instant(v), _) => {
                out.extend(v.to_be_bytes())
            }
            (Cell::Float(v), Self::Float4) => out.extend((v as f32).to_be_bytes()),
            (Cell::Float(v), _) => out.extend(v.to_be_bytes()),
            (Cell::Decimal(v), _) => encode_numeric(v, out),
            (Cell::Text(v), _) => {
                out.extend((self == Self::Jsonb).then_some(1));
                out.extend_from_slice(v.as_bytes());
            }
            (Cell::Bytes(v), _) => out.extend_from_slice(v),
            (Cell::Date(v), _) => out.extend(v.to_be_bytes()),
        }
    }
}

/// Adds the row in one message of a COPY to a batch. `None` if the bytes are not such a row.
#[inline]
pub fn decode_message(message: &[u8], wires: &[Wire], into: &mut Batch) -> Option<()> {
    let mut rest = if message.first() == Some(&b'P') {
        message.strip_prefix(HEADER)?
    } else {
        message
    };
    while let Some((count, fields)) = rest
        .split_first_chunk::<2>()
        .filter(|(count, _)| **count != TRAILER)
    {
        (usize::from(u16::from_be_bytes(*count)) == wires.len()).then_some(())?;
        rest = fields;
        for (wire, column) in wires.iter().zip(&mut into.columns) {
            let (len, tail) = rest.split_first_chunk()?;
            rest = tail;
            match usize::try_from(i32::from_be_bytes(*len)) {
                Ok(len) => wire.decode(rest.split_off(..len)?, column)?,
                Err(_) => column.push(Cell::Null),
            }
        }
        into.end_row();
    }
    Some(())
}

/// Encodes the rows of one COPY, a piece at a time.
pub struct Encoder<'a> {
    batch: &'a Batch,
    left: Range<usize>,
    /// Without them it writes the text format, for tables with a type that has no [`Wire`].
    wires: Option<&'a [Wire]>,
    has_begun: bool,
}

impl<'a> Encoder<'a> {
    pub fn new(batch: &'a Batch, rows: Range<usize>, wires: Option<&'a [Wire]>) -> Self {
        Self {
            batch,
            left: rows,
            wires,
            has_begun: false,
        }
    }

    pub fn is_done(&self) -> bool {
        self.has_begun && self.left.is_empty()
    }

    /// Adds the next rows to `out`.
    pub fn next_piece(&mut self, most_rows: usize, out: &mut Vec<u8>) {
        let count = self.left.len().min(most_rows);
        let rows = self.left.start..self.left.start + count;
        self.left.start = rows.end;
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let Some(wires) = self.wires else {
            return encode_text(self.batch, rows, out);
        };
        if is_first {
            out.extend(HEADER);
        }
        encode_binary(self.batch, rows, wires, out);
        if self.left.is_empty() {
            out.extend(TRAILER);
        }
    }
}

fn encode_binary(batch: &Batch, rows: Range<usize>, wires: &[Wire], out: &mut Vec<u8>) {
    for row in rows {
        out.extend((wires.len() as u16).to_be_bytes());
        for (wire, cell) in wires.iter().zip(batch.row(row)) {
            let start = out.len() + 4;
            out.extend((-1i32).to_be_bytes());
            if !cell.is_null() {
                wire.encode(cell, out);
                let len = (out.len() - start) as u32;
                out[start - 4..start].copy_from_slice(&len.to_be_bytes());
            }
        }
    }
}

fn encode_text(batch: &Batch, rows: Range<usize>, out: &mut Vec<u8>) {
    let mut text = String::new();
    for row in rows {
        for (index, cell) in batch.row(row).enumerate() {
            out.extend((index > 0).then_some(b'\t'));
            if cell.is_null() {
                out.extend(b"\\N");
            }
            text.clear();
            let _ = write!(text, "{cell}");
            for byte in text.bytes() {
                match byte {
                    b'\\' => out.extend(b"\\\\"),
                    b'\t' => out.extend(b"\\t"),
                    b'\n' => out.extend(b"\\n"),
                    b'\r' => out.extend(b"\\r"),
                    _ => out.push(byte),
                }
            }
        }
        out.push(b'\n');
    }
}

/// A numeric is a count, a weight, a sign and a scale, then digits in base 10,000.
fn decode_numeric(bytes: &[u8], into: &mut Column) -> Option<()> {
    let (words, _) = bytes.as_chunks::<2>();
    let ([count, weight, sign, scale], digits) = words.split_first_chunk()?;
    let weight = i32::from(i16::from_be_bytes(*weight));
    let sign = u16::from_be_bytes(*sign);
    if let Some((_, name)) = SPECIAL.iter().find(|(code, _)| *code == sign) {
        into.push(Cell::Decimal(name));
        return Some(());
    }
    let group = |power: i32| {
        usize::try_from(weight - power)
            .ok()
            .and_then(|at| digits.get(at))
            .map_or(0, |group| u16::from_be_bytes(*group))
    };
    let scale = u16::from_be_bytes(*scale);
    // Anything else would come out as some other number.
    let is_valid = usize::from(u16::from_be_bytes(*count)) == digits.len()
        && matches!(sign, 0 | NEGATIVE)
        && scale <= MOST_PLACES
        && (weight <= 0 || group(weight) > 0)
        && digits.iter().all(|it| u16::from_be_bytes(*it) < 10_000);
    is_valid.then_some(())?;
    let put = |out: &mut String, group: u16| {
        out.extend(
            [group / 1000, group / 100, group / 10, group]
                .map(|digit| char::from(b'0' + (digit % 10) as u8)),
        );
    };
    into.push_decimal(|out| {
        out.extend((sign == NEGATIVE).then_some('-'));
        out.push_str(itoa::Buffer::new().format(group(weight.max(0))));
        (0..weight).rev().for_each(|power| put(out, group(power)));
        out.extend((scale > 0).then_some('.'));
        let end = out.len() + usize::from(scale);
        (1..=scale.div_ceil(4)).for_each(|place| put(out, group(-i32::from(place))));
        out.truncate(end);
    });
    Some(())
}

fn encode_numeric(text: &str, out: &mut Vec<u8>) {
    let mut put = |word: u16| out.extend(word.to_be_bytes());
    let Some((negative, whole, fraction)) = decimal::parts(text) else {
        let sign = SPECIAL
            .iter()
            .find(|(_, name)| *name == text)
            .unwrap_or(&SPECIAL[0])
            .0;
        return [0, 0, sign, 0].into_iter().for_each(put);
    };
    let whole = whole.trim_start_matches('0');
    let fraction = &fraction[..fraction.len().min(MOST_PLACES.into())];
    let before = whole.len().div_ceil(4);
    let after = fraction.len().div_ceil(4);
    let sign = if negative { NEGATIVE } else { 0 };
    [
        (before + after) as u16,
        (before as u16).wrapping_sub(1),
        sign,
        fraction.len() as u16,
    ]
    .into_iter()
    .for_each(&mut put);
    let value = |digits: &[u8]| {
        digits
            .iter()
            .fold(0, |sum, b| sum * 10 + u16::from(b - b'0'))
    };
    whole
        .as_bytes()
        .rchunks(4)
        .rev()
        .for_each(|group| put(value(group)));
    fraction
        .as_bytes()
        .chunks(4)
        .for_each(|group| put(value(group) * 10u16.pow(4 - group.len() as u32)));
}
