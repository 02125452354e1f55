//! The wanted values of one JSON record, found in one pass over its text.

use std::ops::Range;

use jiter::{Jiter, Peek};
use partwise_data::spelling::same_name;
use partwise_data::{Cell, Kind};

use super::cursor::{Cursor, Fault};
use crate::cells::Found;
use crate::sightings::{HAS_NONE, Sightings};
use crate::{FoundColumn, Missed, Reading};

/// So many of an object's keys are remembered, and sampled.
const MOST_KEYS: usize = 4096;

/// The steps of a JSON pointer. Any other text is one key.
pub fn steps(from: &str) -> Vec<String> {
    match from.strip_prefix('/') {
        Some(path) => path
            .split('/')
            .map(|it| it.replace("~1", "/").replace("~0", "~"))
            .collect(),
        None => vec![from.into()],
    }
}

/// A place in a record at which, or below which, something is wanted.
#[derive(Default)]
struct Node {
    key: String,
    /// The fields whose value this is, each with the place of this spelling among its own.
    fields: Vec<(usize, usize)>,
    children: Vec<Node>,
    /// The keys of the last object here, since the next probably has the same.
    known_keys: Vec<KnownKey>,
}

struct KnownKey {
    key: String,
    /// From the `{` or `,` before it to its colon. The same bytes need not be parsed again.
    spelled: Vec<u8>,
    /// Several children may differ only in letter case.
    children: Vec<usize>,
    refusal: Option<String>,
}

/// A field's value in the record's text.
#[derive(Clone)]
struct Pick {
    span: Range<usize>,
    /// The lowest wins: an earlier spelling, and then exact letter case.
    rank: (usize, bool),
    is_ambiguous: bool,
}

pub struct Picker {
    root: Node,
    missed: Missed,
    picks: Vec<Option<Pick>>,
    /// For each field, whether it wants its value as JSON text.
    wants_json: Vec<bool>,
    pub sightings: Sightings,
}

impl Node {
    fn child(&mut self, key: String) -> &mut Self {
        let known = self.children.iter().position(|child| child.key == key);
        let index = known.unwrap_or(self.children.len());
        if known.is_none() {
            self.children.push(Self {
                key,
                ..Self::default()
            });
        }
        &mut self.children[index]
    }

    /// Passes over an object's `nth` key, and gives its place in `known_keys`. `None` at the end.
    #[inline]
    fn next_key(
        &mut self,
        json: &mut Cursor<'_>,
        nth: usize,
        missed: Option<&Missed>,
    ) -> Result<Option<usize>, Fault> {
        let place = nth.min(MOST_KEYS);
        if self
            .known_keys
            .get(place)
            .is_some_and(|it| json.passes(&it.spelled))
        {
            return Ok(Some(place));
        }
        let start = json.at;
        let key = json.read(|it| {
            let key = if nth == 0 {
                it.known_object()
            } else {
                it.next_key()
            };
            Ok(key?.map(String::from))
        })?;
        let Some(key) = key else {
            return Ok(None);
        };
        let known = self.learn(&key, json.since(start), missed);
        match self.known_keys.get_mut(place) {
            Some(old) => *old = known,
            None => self.known_keys.push(known),
        }
        Ok(Some(place))
    }

    fn learn(&self, key: &str, spelled: &[u8], missed: Option<&Missed>) -> KnownKey {
        let all = 0..self.children.len();
        let mut children: Vec<usize> = all
            .filter(|it| same_name(&self.children[*it].key, key))
            .collect();
        // A record may have both `id` and `ID`, or only one of them.
        if children.iter().any(|it| self.children[*it].key == key) {
            children.retain(|it| self.children[*it].key == key);
        }
        let refusal = missed
            .filter(|_| children.is_empty())
            .and_then(|it| it.refusal(key));
        KnownKey {
            key: key.into(),
            spelled: spelled.into(),
            children,
            refusal,
        }
    }

    /// Passes over the value that begins here, and notes what is wanted of it.
    fn visit(
        &mut self,
        json: &mut Cursor<'_>,
        is_loose: bool,
        missed: Option<&Missed>,
        picks: &mut [Option<Pick>],
    ) -> Result<(), Fault> {
        let peek = json.read(Jiter::peek)?;
        let start = json.at;
        match peek {
            Peek::Object if !self.children.is_empty() => {
                self.visit_object(json, is_loose, missed, picks)?
            }
            Peek::Array if !self.children.is_empty() => self.visit_array(json, is_loose, picks)?,
            _ => json.skip_value()?,
        }
        for &(field, spelling) in &self.fields {
            let rank = (spelling, is_loose);
            match &mut picks[field] {
                Some(pick) if pick.rank == rank => pick.is_ambiguous = true,
                Some(pick) if pick.rank < rank => {}
                slot => {
                    *slot = Some(Pick {
                        span: start..json.at,
                        rank,
                        is_ambiguous: false,
                    })
                }
            }
        }
        Ok(())
    }

    fn visit_object(
        &mut self,
        json: &mut Cursor<'_>,
        is_loose: bool,
        missed: Option<&Missed>,
        picks: &mut [Option<Pick>],
    ) -> Result<(), Fault> {
        let mut nth = 0;
        while let Some(index) = self.next_key(json, nth, missed)? {
            let known = &self.known_keys[index];
            match (&known.children[..], &known.refusal) {
                ([], Some(refusal)) if json.read(Jiter::peek)? != Peek::Null => {
                    return Err(refusal.clone().into());
                }
                ([], _) => json.skip_value()?,
                ([others @ .., last], _) => {
                    let mut visit = |child: usize, json: &mut Cursor<'_>| {
                        let child = &mut self.children[child];
                        let is_loose = is_loose || child.key != known.key;
                        child.visit(json, is_loose, None, picks)
                    };
                    for other in others {
                        visit(*other, &mut json.clone())?;
                    }
                    visit(*last, json)?;
                }
            }
            nth += 1;
        }
        Ok(())
    }

    fn visit_array(
        &mut self,
        json: &mut Cursor<'_>,
        is_loose: bool,
        picks: &mut [Option<Pick>],
    ) -> Result<(), Fault> {
        let mut next = json.read(Jiter::known_array)?;
        let mut index = 0usize;
        while next.is_some() {
            match self
                .children
                .iter_mut()
                .find(|it| it.key.parse() == Ok(index))
            {
                Some(child) => child.visit(json, is_loose, None, picks)?,
                None => json.skip_value()?,
            }
            next = json.read(Jiter::array_step)?;
            index += 1;
        }
        Ok(())
    }
}

impl Picker {
    pub fn new(reading: &Reading) -> Self {
        let mut root = Node::default();
        for (position, field) in reading.fields.iter().enumerate() {
            for (rank, spelling) in field.spellings().iter().enumerate() {
                let path = match field.column.from {
                    Some(_) => steps(spelling),
                    None => vec![spelling.clone()],
                };
                let node = path.into_iter().fold(&mut root, Node::child);
                node.fields.push((position, rank));
            }
        }
        let is_json =
            |it: &partwise_job::FileField| [it.own, it.target].contains(&Some(Kind::Json));
        Self {
            root,
            missed: reading.missed.clone(),
            picks: vec![None; reading.fields.len()],
            wants_json: reading.fields.iter().map(is_json).collect(),
            sightings: Sightings::new(reading),
        }
    }

    #[inline]
    pub fn pick(&mut self, text: &str) -> Result<(), Fault> {
        self.picks.fill(None);
        let mut json = Cursor::new(text);
        let is_an_object = json.read(Jiter::peek)? == Peek::Object;
        self.root
            .visit(&mut json, false, Some(&self.missed), &mut self.picks)?;
        json.read(Jiter::finish)?;
        let mut has_any = false;
        for (field, _) in self.picks.iter().enumerate().filter(|it| it.1.is_some()) {
            self.sightings.note(field);
            has_any = true;
        }
        match (has_any, is_an_object) {
            (true, _) => Ok(()),
            (false, true) => Err(String::from(HAS_NONE).into()),
            (false, false) => Err(String::from("it is not a JSON object").into()),
        }
    }

    /// `text` is that of the last `pick`.
    #[inline]
    pub fn found<'t>(&self, text: &'t str, field: usize) -> Found<'t> {
        let Some(pick) = &self.picks[field] else {
            return Found::NULL;
        };
        if pick.is_ambiguous {
            return Found::Unfit("stands twice in the record".into());
        }
        let value = &text[pick.span.clone()];
        match value.as_bytes() {
            [b'n', ..] => Found::NULL,
            _ if self.wants_json[field] => Found::Text(value.into()),
            [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => {
                Found::Text(value[1..value.len() - 1].into())
            }
            [b'"', ..] => match Jiter::new(value.as_bytes()).next_str() {
                Ok(unescaped) => Found::Text(unescaped.to_owned().into()),
                Err(fault) => Found::Unfit(format!("is no text: {}", fault.error_type).into()),
            },
            [b't', ..] => Found::Value(Cell::Bool(true)),
            [b'f', ..] => Found::Value(Cell::Bool(false)),
            [b'{' | b'[', ..] => Found::Text(value.into()),
            _ => Found::Number(value.into()),
        }
    }
}

/// The keys of some records, in the order in which they first come.
#[derive(Default)]
pub struct Sample(Vec<FoundColumn>);

impl Sample {
    pub fn add(&mut self, text: &str) -> Result<(), Fault> {
        let mut json = Jiter::new(text.as_bytes());
        let mut next = json.next_object()?.map(String::from);
        while let Some(name) = next {
            let kind = match json.peek()? {
                Peek::Null => None,
                Peek::String => Some(Kind::Text(None)),
                Peek::Object | Peek::Array => Some(Kind::Json),
                _ => Some(Kind::Any),
            };
            let has_room = self.0.len() < MOST_KEYS;
            match self.0.iter_mut().find(|it| it.name == name) {
                Some(known) if known.kind.is_none() => known.kind = kind,
                Some(known) if kind.is_some() && known.kind != kind => known.kind = Some(Kind::Any),
                None if has_room => self.0.push(FoundColumn { name, kind }),
                _ => {}
            }
            json.next_skip()?;
            next = json.next_key()?.map(String::from);
        }
        Ok(())
    }

    /// One that has only been NULL may yet be anything.
    pub fn columns(mut self) -> Vec<FoundColumn> {
        for column in &mut self.0 {
            column.kind.get_or_insert(Kind::Any);
        }
        self.0
    }
}
