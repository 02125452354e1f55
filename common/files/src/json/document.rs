//! The records of a JSON document, one at a time. This only finds where each value ends; a record's
//! own grammar is checked when it is parsed.

use std::io::BufRead;

use jiter::Jiter;
use partwise_base::{Error, Result, bail, error, suggest};

use super::Texts;
use super::cursor::{Fault, MOST_DEPTH};
use super::record::steps;
use crate::text::{LONGEST_RECORD, Utf8};

/// So many keys are named when `records` finds nothing.
const KEYS_NAMED: usize = 50;

#[derive(Clone, Copy, PartialEq)]
enum Keeping {
    Text,
    Nothing,
}

pub struct Document {
    text: Utf8,
    /// The closing marks of what the records stand in, outermost first. With none, they are values
    /// that follow one another.
    around: Vec<u8>,
    current: String,
    number: u64,
    has_ended: bool,
}

impl Document {
    pub fn open(text: Utf8, pointer: Option<&str>) -> Result<Self> {
        let mut document = Self {
            text,
            around: Vec::new(),
            current: String::new(),
            number: 0,
            has_ended: false,
        };
        let path = pointer.filter(|it| !it.is_empty()).map_or(vec![], steps);
        if document.peek()?.is_none() {
            document.has_ended = true;
            return Ok(document);
        }
        for step in &path {
            document.enter(step)?;
        }
        match document.peek()? {
            Some(b'[') => {
                document.text.consume(1);
                document.around.push(b']');
            }
            Some(b'{') if path.is_empty() => {}
            _ if path.is_empty() => bail!(
                Permanent,
                "it is not JSON, which begins with [ or {{; set `format`"
            ),
            _ => return Err(document.fault("`records` points at something that is no array")),
        }
        Ok(document)
    }

    fn fault(&self, cause: &str) -> Error {
        error!(Permanent, "line {}: {cause}", self.text.line())
    }

    fn cut_short(&self) -> Error {
        self.fault("the JSON ends too soon, so it is cut short; fetch the file again")
    }

    /// The next byte that is not space.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let bytes = self.text.fill_buf()?;
            let solid = bytes.trim_ascii_start();
            let next = solid.first().copied();
            let spaces = bytes.len() - solid.len();
            self.text.consume(spaces);
            if next.is_some() || spaces == 0 {
                return Ok(next);
            }
        }
    }

    /// Takes one of some marks, and says which.
    fn expect(&mut self, marks: &[u8]) -> Result<u8> {
        let found = self.peek()?.ok_or_else(|| self.cut_short())?;
        if !marks.contains(&found) {
            let wanted: Vec<String> = marks.iter().map(|it| char::from(*it).into()).collect();
            return Err(self.fault(&format!(
                "it is not JSON: {} is missing",
                wanted.join(" or ")
            )));
        }
        self.text.consume(1);
        Ok(found)
    }

    /// Whether another item follows in an array or an object. If not, its closing mark is taken.
    fn has_item(&mut self, closing: u8, is_first: bool) -> Result<bool> {
        if is_first && self.peek()? != Some(closing) {
            return Ok(true);
        }
        Ok(self.expect(&[b',', closing])? == b',')
    }

    fn key(&mut self) -> Result<String> {
        self.value(Keeping::Text)?;
        let key = Jiter::new(self.current.as_bytes())
            .next_str()
            .map(String::from);
        let key = key.map_err(|_| self.fault("it is not JSON: a key is not in quotes"))?;
        self.expect(b":")?;
        Ok(key)
    }

    /// Moves to a member of the object that begins here, or to an item of the array.
    fn enter(&mut self, step: &str) -> Result<()> {
        let closing = match self.expect(b"{[")? {
            b'{' => b'}',
            _ => b']',
        };
        let mut passed = Vec::new();
        let mut index = 0u64;
        while self.has_item(closing, index == 0)? {
            let name = if closing == b'}' {
                self.key()?
            } else {
                index.to_string()
            };
            if name == step {
                self.around.push(closing);
                return Ok(());
            }
            self.value(Keeping::Nothing)?;
            passed.extend((passed.len() < KEYS_NAMED).then_some(name));
            index += 1;
        }
        bail!(
            Permanent,
            "`records`: the file has no `{step}` there; {}",
            suggest(step, passed)
        )
    }

    /// Passes over the value that begins here.
    fn value(&mut self, keeping: Keeping) -> Result<()> {
        self.peek()?;
        let mut kept = std::mem::take(&mut self.current).into_bytes();
        kept.clear();
        let mut end = ValueEnd::default();
        loop {
            let bytes = self.text.fill_buf()?;
            if bytes.is_empty() {
                return Err(self.cut_short());
            }
            let found = end.find(bytes);
            let len = found.unwrap_or(bytes.len());
            if keeping == Keeping::Text {
                kept.extend_from_slice(&bytes[..len]);
            }
            self.text.consume(len);
            if end.depth > MOST_DEPTH {
                return Err(self.fault(&format!("the JSON is nested more than {MOST_DEPTH} deep")));
            }
            if kept.len() > LONGEST_RECORD {
                return Err(self.fault(
                    "a record passes the limit of 16 MB; if it holds the rows, point `records` at \
                     their array",
                ));
            }
            if found.is_some() {
                self.current = String::from_utf8(kept).unwrap_or_default();
                return Ok(());
            }
        }
    }

    /// Reads what follows the records, which shows whether the file is whole.
    fn finish(&mut self) -> Result<()> {
        while let Some(closing) = self.around.pop() {
            while self.has_item(closing, false)? {
                if closing == b'}' {
                    self.key()?;
                }
                self.value(Keeping::Nothing)?;
            }
        }
        match self.peek()? {
            None => Ok(()),
            Some(_) => Err(self.fault("more follows the document's end; give each its own file")),
        }
    }

    /// A lone object that holds a list of objects is far more likely their wrapping than a row.
    fn check_not_a_wrapping(&mut self) -> Result<()> {
        if self.number > 1 || self.peek()?.is_some() {
            return Ok(());
        }
        let Ok(object) = serde_json::from_str(&self.current) else {
            return Ok(());
        };
        if let Some(pointer) = list_of_objects(&object) {
            bail!(
                Permanent,
                "it is one object; if the rows are those in it, set records = {pointer:?}, and if \
                 it is the row itself, put it in [ ]"
            );
        }
        if holds_only_collections(&object) {
            bail!(
                Permanent,
                "it is one object, which seems to hold whole columns or rows; ask for a list of \
                 records, as pandas writes with orient = \"records\", or if it is one row, put it in [ ]"
            );
        }
        Ok(())
    }
}

fn holds_only_collections(value: &serde_json::Value) -> bool {
    let is_a_collection = |it: &serde_json::Value| it.is_object() || it.is_array();
    let members = value.as_object().filter(|it| !it.is_empty());
    members.is_some_and(|it| it.values().all(is_a_collection))
}

fn list_of_objects(value: &serde_json::Value) -> Option<String> {
    if let Some(items) = value.as_array() {
        return items
            .first()
            .is_none_or(|it| it.is_object())
            .then(String::new);
    }
    let mut members = value.as_object()?.iter();
    members.find_map(|(key, value)| Some(format!("/{key}{}", list_of_objects(value)?)))
}

/// Finds the end of a value whose text comes in parts.
#[derive(Default)]
struct ValueEnd {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl ValueEnd {
    /// It also stops where the value is too deep.
    fn find(&mut self, bytes: &[u8]) -> Option<usize> {
        for (at, byte) in bytes.iter().enumerate() {
            match (self.is_in_string, byte) {
                _ if self.is_escaped => self.is_escaped = false,
                (true, b'\\') => self.is_escaped = true,
                (true, b'"') if self.depth == 0 => return Some(at + 1),
                (_, b'"') => self.is_in_string = !self.is_in_string,
                (false, b'{' | b'[') if self.depth == MOST_DEPTH => {
                    self.depth += 1;
                    return Some(at);
                }
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']' | b',' | b' ' | b'\n') if self.depth == 0 => return Some(at),
                (false, b'}' | b']') if self.depth == 1 => return Some(at + 1),
                (false, b'}' | b']') => self.depth -= 1,
                _ => {}
            }
        }
        None
    }
}

impl Texts for Document {
    fn advance(&mut self) -> Result<bool> {
        if self.has_ended {
            return Ok(false);
        }
        let has_record = match self.around.is_empty() {
            true => self.peek()?.is_some(),
            false => self.has_item(b']', self.number == 0)?,
        };
        if !has_record {
            self.has_ended = true;
            self.around.pop();
            self.finish()?;
            return Ok(false);
        }
        self.value(Keeping::Text)?;
        if self.current.is_empty() {
            return Err(self.fault("it is not JSON: a value is missing"));
        }
        self.number += 1;
        if self.around.is_empty() {
            self.check_not_a_wrapping()?;
        }
        Ok(true)
    }

    fn current(&self) -> &str {
        &self.current
    }

    fn number(&self) -> u64 {
        self.number
    }

    /// After a record that is no JSON, the others' ends cannot be trusted.
    fn check_fault(&self, fault: &Fault) -> Result<()> {
        if Jiter::new(self.current.as_bytes()).next_skip().is_ok() {
            return Ok(());
        }
        Err(self.fault(&format!("record {}: {}", self.number, fault.cause)))
    }
}
