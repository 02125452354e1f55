//! XML, streamed. Each element that `records` names is a row.

mod events;

use std::borrow::Cow;
use std::collections::BTreeSet;

use events::{Events, Item};
use partwise_base::{Result, bail, suggest};
use partwise_data::Batch;
use partwise_data::spelling::same_name;
use partwise_job::{FileFormat, FileRead};

use crate::cells::{Cells, Found};
use crate::sightings::{HAS_NONE, Sightings};
use crate::{FileCut, Format, FoundColumn, InputFile, Missed, Parsed, Reader, Reading};

/// So many records show what columns a file has.
const RECORDS_SAMPLED: usize = 1000;
const MOST_NAMES: usize = 4096;
/// So many elements are named when `records` finds none.
const NAMES_SUGGESTED: usize = 50;

pub struct Xml;

/// A column's `from`: up from the record, then down by names. The last may be an `@attribute`.
struct Path {
    field: usize,
    up: usize,
    down: Vec<String>,
}

#[derive(Clone, Default)]
enum Slot {
    #[default]
    Missing,
    Text(String),
    Unfit(&'static str),
}

/// An element that is open.
struct Element {
    name: String,
    text: String,
    has_children: bool,
    /// For each path that would start here, what has been found at its end. Empty until one has.
    slots: Vec<Slot>,
    /// The paths that a record has taken from here.
    taken: Vec<usize>,
}

struct XmlReader {
    events: Events,
    /// The record's name, after any of its parents'.
    records: Vec<String>,
    paths: Vec<Path>,
    open: Vec<Element>,
    /// The record's place in `open`, while it is.
    record_depth: Option<usize>,
    number: u64,
    /// For each field of the last record.
    values: Vec<Slot>,
    /// The names of the last record's own attributes its children, and their attributes.
    names: Vec<String>,
    has_own_text: bool,
    other_elements: BTreeSet<String>,
    cells: Cells,
    missed: Missed,
    sightings: Sightings,
    has_ended: bool,
}

/// Names match without their prefixes.
fn steps(path: &str) -> Vec<String> {
    let local = |step: &str| match step.split_once(':') {
        Some((prefix, name)) if prefix.starts_with('@') => format!("@{name}"),
        Some((_, name)) => name.to_owned(),
        None => step.to_owned(),
    };
    let steps = path
        .split('/')
        .filter(|step| !matches!(*step, "" | "." | "text()"));
    steps.map(local).collect()
}

fn is_named(name: &str, wanted: &str) -> bool {
    name.eq_ignore_ascii_case(wanted) || !name.is_ascii() && same_name(name, wanted)
}

impl XmlReader {
    fn open(input: &InputFile, reading: &Reading) -> Result<Self> {
        let mut paths = Vec::new();
        for (field, wanted) in reading.fields.iter().enumerate() {
            let mut spellings = wanted.spellings().to_vec();
            if wanted.column.from.is_none() {
                spellings.push(format!("@{}", wanted.name));
            }
            for spelling in spellings {
                let mut down = steps(&spelling);
                let up = down.iter().take_while(|step| *step == "..").count();
                down.drain(..up);
                if spelling.contains(['[', '*', '(']) && !spelling.ends_with("text()")
                    || spelling.starts_with('/')
                    || spelling.contains("//")
                {
                    bail!(
                        Permanent,
                        "`from` is names from the record on, as in \"Amt/@Ccy\" or \"../Id\"; \
                         {spelling:?} is more of XPath than that"
                    );
                }
                paths.push(Path { field, up, down });
            }
        }
        Ok(Self {
            events: Events::open(input, &reading.read)?,
            records: steps(reading.read.records.as_deref().unwrap_or_default()),
            paths,
            open: Vec::new(),
            record_depth: None,
            number: 0,
            values: Vec::new(),
            names: Vec::new(),
            has_own_text: false,
            other_elements: BTreeSet::new(),
            cells: Cells::new(reading, FileFormat::Xml)?,
            missed: reading.missed.clone(),
            sightings: Sightings::new(reading),
            has_ended: false,
        })
    }

    /// Whether the innermost open elements have these names.
    fn ends_in(&self, names: &[String]) -> bool {
        let mut both = self.open.iter().rev().zip(names.iter().rev());
        names.len() <= self.open.len() && both.all(|(it, name)| is_named(&it.name, name))
    }

    /// Gives a value of the innermost element, or of an attribute that stands for one, to the paths
    /// that end there.
    fn offer(&mut self, value: impl Fn() -> Slot) -> Result<()> {
        for index in 0..self.paths.len() {
            let path = &self.paths[index];
            let Some(start) = self.open.len().checked_sub(path.down.len() + 1) else {
                continue;
            };
            if !self.ends_in(&path.down) {
                continue;
            }
            if self.open[start].taken.contains(&index) {
                let name = &self.cells.fields[path.field].name;
                return Err(self.events.fault(format!(
                    "a value for column {name} comes after a record that it may belong to. The file \
                     is streamed, so `..` reaches only one value that stands before the record"
                )));
            }
            let slots = &mut self.open[start].slots;
            slots.resize(self.paths.len(), Slot::Missing);
            slots[index] = match slots[index] {
                Slot::Missing => value(),
                _ => Slot::Unfit("has more than one value; make those elements the `records`"),
            };
        }
        Ok(())
    }

    fn push(&mut self, name: String) {
        self.open.push(Element {
            name,
            text: String::new(),
            has_children: false,
            slots: Vec::new(),
            taken: Vec::new(),
        });
    }

    /// Notes the path of the innermost element, if it is a value that could be a column.
    fn note_name(&mut self) {
        let Some(depth) = self.record_depth.filter(|_| self.names.len() < MOST_NAMES) else {
            return;
        };
        match &self.open[depth + 1..] {
            [own] => self.names.push(own.name.trim_start_matches('@').into()),
            // `xsi:nil` only says that the child is NULL.
            [child, attribute] if attribute.name.starts_with('@') && attribute.name != "@nil" => {
                self.names
                    .push(format!("{}/{}", child.name, attribute.name))
            }
            _ => {}
        }
    }

    fn begin(&mut self, name: String, attributes: Vec<(String, String)>) -> Result<()> {
        if let Some(parent) = self.open.last_mut() {
            parent.has_children = true;
        }
        if self.number == 0 && self.other_elements.len() < NAMES_SUGGESTED {
            self.other_elements.insert(name.clone());
        }
        self.push(name);
        if self.ends_in(&self.records) {
            if self.record_depth.is_some() {
                return Err(self.events.fault(
                    "a record stands inside another; name its parent too, as in records = \
                     \"Parent/Record\"",
                ));
            }
            self.record_depth = Some(self.open.len() - 1);
            self.names.clear();
        }
        for (name, value) in attributes {
            self.push(format!("@{name}"));
            self.note_name();
            self.offer(|| Slot::Text(value.clone()))?;
            self.open.pop();
        }
        Ok(())
    }

    /// Returns whether that was a record.
    fn end(&mut self) -> Result<bool> {
        let Some(element) = self.open.last_mut() else {
            return Ok(false);
        };
        let text = std::mem::take(&mut element.text);
        if element.has_children {
            self.offer(|| {
                Slot::Unfit("has elements, and no value of its own; name one in `from`")
            })?;
        } else {
            self.offer(|| Slot::Text(text.clone()))?;
        }
        self.note_name();
        let is_a_record = self.record_depth == Some(self.open.len() - 1);
        if is_a_record {
            self.has_own_text = !text.trim().is_empty();
            self.take_values();
        }
        self.open.pop();
        Ok(is_a_record)
    }

    fn take_values(&mut self) {
        self.values = vec![Slot::Missing; self.cells.fields.len()];
        for (index, path) in self.paths.iter().enumerate() {
            if !matches!(self.values[path.field], Slot::Missing) {
                continue;
            }
            let Some(start) = self.open.iter_mut().rev().nth(path.up) else {
                continue;
            };
            if !start.taken.contains(&index) {
                start.taken.push(index);
            }
            self.values[path.field] = start.slots.get(index).cloned().unwrap_or_default();
            if !matches!(self.values[path.field], Slot::Missing) {
                self.sightings.note(path.field);
            }
        }
        self.record_depth = None;
        self.number += 1;
    }

    fn found(&self, field: usize) -> Found<'_> {
        match &self.values[field] {
            Slot::Missing => Found::NULL,
            Slot::Text(text) => Found::Text(text.into()),
            Slot::Unfit(why) => Found::Unfit((*why).into()),
        }
    }
}

impl Format for Xml {
    fn columns(
        &self,
        input: &InputFile,
        read: &FileRead,
        _: &[String],
    ) -> Result<Vec<FoundColumn>> {
        let mut reader = XmlReader::open(input, &Reading::of_columns(read, Vec::new()))?;
        let mut names: Vec<String> = Vec::new();
        while reader.number < RECORDS_SAMPLED as u64 && reader.advance()? {
            for name in reader.names.drain(..) {
                if names.len() < MOST_NAMES && !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        Ok(names.into_iter().map(FoundColumn::untyped).collect())
    }

    fn reader(
        &self,
        input: &InputFile,
        reading: &Reading,
        _: Option<&FileCut>,
    ) -> Result<Box<dyn Reader>> {
        Ok(Box::new(XmlReader::open(input, reading)?))
    }
}

impl Reader for XmlReader {
    fn advance(&mut self) -> Result<bool> {
        loop {
            if self.record_depth.is_none() {
                self.events.forget();
            }
            match self.events.next()? {
                Some(Item::Open { name, attributes }) => self.begin(name, attributes)?,
                Some(Item::Text(text)) => {
                    // Between elements it is only layout, of which a large file has much.
                    if let Some(element) = self.open.last_mut().filter(|it| !it.has_children) {
                        element.text += &text;
                        if element.text.len() > crate::text::LONGEST_RECORD {
                            return Err(self.events.fault("a text passes the limit of 16 MB"));
                        }
                    }
                }
                Some(Item::Close) if self.end()? => return Ok(true),
                Some(Item::Close) => {}
                None => {
                    self.has_ended = true;
                    return Ok(false);
                }
            }
        }
    }

    fn is_blank(&self) -> bool {
        false
    }

    fn line(&self) -> u64 {
        self.number
    }

    fn parse(&self, into: &mut Batch) -> Parsed {
        let is_unread =
            |name: &&String| !self.cells.fields.iter().any(|it| is_named(name, &it.name));
        let mut unread = self.names.iter().filter(is_unread);
        if let Some(refusal) = unread.find_map(|name| self.missed.refusal(name)) {
            return Parsed::Rejected(refusal);
        }
        let own = self.paths.iter().filter(|path| path.up == 0);
        let mut own = own.map(|path| &self.values[path.field]).peekable();
        let looks_inside = own.peek().is_some() || self.paths.is_empty();
        let has_none = looks_inside && own.all(|it| matches!(it, Slot::Missing));
        if self.has_own_text && (has_none || matches!(self.missed, Missed::Any)) {
            let cause = "it has its own text; read that in `columns`, with from = \".\"";
            return Parsed::Rejected(cause.into());
        }
        if has_none {
            // A record that has been emptied drops its row.
            return match self.names.is_empty() {
                true => Parsed::Filtered,
                false => Parsed::Rejected(HAS_NONE.into()),
            };
        }
        self.cells.parse(|field| self.found(field), into)
    }

    fn take_warnings(&mut self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.events.warning.take());
        if !std::mem::take(&mut self.has_ended) {
            return warnings;
        }
        if self.number == 0 && !self.other_elements.is_empty() {
            let name = self.records.join("/");
            let advice = suggest(&name, &self.other_elements);
            warnings.push(format!(
                "it has no element `{name}`, and so no rows; {advice}"
            ));
        } else {
            warnings.extend(self.sightings.warnings(&self.cells.fields));
        }
        warnings
    }

    fn push_raw(&self, into: &mut Batch) {
        self.cells.push_raw(|field| self.found(field), into);
    }

    fn record(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.events.spelled())
    }
}
