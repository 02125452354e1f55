//! An XML document as elements and their text, with the limits that keep its memory flat.

use std::io::{self, BufRead, Read};

use encoding_rs::{Encoding, UTF_8};
use partwise_base::{Error, Result, bail, error};
use partwise_job::{FileFormat, FileRead};
use quick_xml::XmlVersion::Implicit1_0;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};

use crate::InputFile;
use crate::text::{LONGEST_RECORD, Start, Utf8};

const MOST_DEPTH: usize = 200;

/// Names are local: they have no prefix.
pub enum Item {
    Open {
        name: String,
        attributes: Vec<(String, String)>,
    },
    Text(String),
    Close,
}

/// Keeps the text that has been read since it was last cleared, up to a limit.
struct Recording {
    text: Utf8,
    kept: Vec<u8>,
}

impl Read for Recording {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(into)?;
        self.consume(len);
        Ok(len)
    }
}

impl BufRead for Recording {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.kept.len() > LONGEST_RECORD {
            let line = self.text.line();
            let advice = "check `records`";
            return Err(error!(
                Permanent,
                "line {line}: a record passes the limit of 16 MB; {advice}"
            )
            .into());
        }
        self.text.fill_buf()
    }

    fn consume(&mut self, len: usize) {
        if len > 0
            && let Ok(bytes) = self.text.fill_buf()
        {
            self.kept.extend_from_slice(&bytes[..len]);
        }
        self.text.consume(len);
    }
}

pub struct Events {
    reader: quick_xml::Reader<Recording>,
    buffer: Vec<u8>,
    depth: usize,
    has_root: bool,
    pub warning: Option<String>,
}

fn declared_encoding(start: &[u8]) -> Result<Option<&'static Encoding>> {
    let start = String::from_utf8_lossy(start);
    let Ok(Event::Decl(declaration)) = quick_xml::Reader::from_str(&start).read_event() else {
        return Ok(None);
    };
    let Some(Ok(label)) = declaration.encoding() else {
        return Ok(None);
    };
    let encoding = Encoding::for_label_no_replacement(label.as_bytes());
    let unknown = || {
        error!(
            Permanent,
            "it declares the encoding {label:?}; set `encoding` in `read`"
        )
    };
    // What could be read as ASCII is not UTF-16, whatever it says.
    Ok(Some(encoding.ok_or_else(unknown)?.output_encoding()))
}

fn open(element: &BytesStart<'_>) -> Result<Item, quick_xml::Error> {
    let mut attributes = Vec::new();
    for attribute in element.attributes() {
        let attribute = attribute?;
        if attribute.key.as_namespace_binding().is_none() {
            let value = attribute.normalized_value(Implicit1_0)?;
            attributes.push((attribute.key.local_name().as_ref().into(), value.into()));
        }
    }
    Ok(Item::Open {
        name: element.local_name().as_ref().into(),
        attributes,
    })
}

impl Events {
    pub fn open(input: &InputFile, read: &FileRead) -> Result<Self> {
        let start = Start::of(input, FileFormat::Xml)?;
        let mut warning = None;
        let encoding = match start.marked {
            Some(marked) => marked,
            // A declaration may be wrong, and then the job is the only way to say so.
            None if read.encoding != UTF_8 => {
                let declared = declared_encoding(&start.bytes).ok().flatten();
                warning = declared.filter(|it| *it != read.encoding).map(|declared| {
                    format!(
                        "it declares {}, and is read as {}; unless it is mistaken, take `encoding` out",
                        declared.name(),
                        read.encoding.name()
                    )
                });
                read.encoding
            }
            None => declared_encoding(&start.bytes)?.unwrap_or(UTF_8),
        };
        let mut reader = quick_xml::Reader::from_reader(Recording {
            text: Utf8::new(start.decode(encoding)),
            kept: Vec::new(),
        });
        reader.config_mut().expand_empty_elements = true;
        Ok(Self {
            reader,
            buffer: Vec::new(),
            depth: 0,
            has_root: input.entry.is_empty(),
            warning,
        })
    }

    /// The document's own text, since the last `forget`.
    pub fn spelled(&self) -> &[u8] {
        &self.reader.get_ref().kept
    }

    pub fn forget(&mut self) {
        self.reader.get_mut().kept.clear();
    }

    pub fn fault(&self, cause: impl std::fmt::Display) -> Error {
        error!(
            Permanent,
            "line {}: {cause}",
            self.reader.get_ref().text.line()
        )
    }

    fn malformed(&self, cause: quick_xml::Error) -> Error {
        match &cause {
            quick_xml::Error::Io(cause) => {
                match cause.get_ref().and_then(|it| it.downcast_ref::<Error>()) {
                    Some(own) => own.clone(),
                    None => io::Error::new(cause.kind(), cause.to_string()).into(),
                }
            }
            _ => self.fault(format!(
                "the XML is cut short or malformed ({cause}); fetch the file again"
            )),
        }
    }

    /// `None` at the end of a whole document.
    pub fn next(&mut self) -> Result<Option<Item>> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let item = loop {
            buffer.clear();
            let event = self.reader.read_event_into(&mut buffer);
            match event.map_err(|cause| self.malformed(cause))? {
                Event::Eof if self.depth > 0 || !self.has_root => {
                    return Err(self
                        .fault("the XML ends too soon, so it is cut short; fetch the file again"));
                }
                Event::Eof => break None,
                event => match self.item(event)? {
                    Some(item) => break Some(item),
                    None => continue,
                },
            }
        };
        self.buffer = buffer;
        Ok(item)
    }

    /// `None` for what holds no data.
    fn item(&mut self, event: Event<'_>) -> Result<Option<Item>> {
        let text = match event {
            Event::Start(element) => {
                self.has_root = true;
                self.depth += 1;
                if self.depth > MOST_DEPTH {
                    return Err(
                        self.fault(format!("the XML is nested more than {MOST_DEPTH} deep"))
                    );
                }
                return open(&element)
                    .map(Some)
                    .map_err(|cause| self.malformed(cause));
            }
            Event::End(_) => {
                self.depth -= 1;
                return Ok(Some(Item::Close));
            }
            Event::Text(text) => text.xml10_content().into_owned(),
            Event::CData(text) => text.xml10_content().into_owned(),
            Event::GeneralRef(name) => {
                let letter = name
                    .resolve_char_ref()
                    .map_err(|cause| self.malformed(cause))?;
                let text = letter
                    .map(String::from)
                    .or(resolve_predefined_entity(&name).map(String::from));
                let unknown = format!("the entity &{}; is not expanded; ask for its text", &*name);
                text.ok_or_else(|| self.fault(unknown))?
            }
            // An attribute's default there would be lost in silence.
            Event::DocType(text) if text.contains("<!ENTITY") || text.contains("<!ATTLIST") => {
                return Err(self.fault(
                    "its DOCTYPE declares entities or attributes, which are never expanded, since \
                     they can grow without end or read other files; ask for XML without them",
                ));
            }
            _ => return Ok(None),
        };
        if self.depth == 0 && !text.trim().is_empty() {
            bail!(
                Permanent,
                "it is not XML: it has text outside any element; set `format`"
            );
        }
        Ok((self.depth > 0).then_some(Item::Text(text)))
    }
}
