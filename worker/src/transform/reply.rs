//! The body of a service's reply.

use std::io::{self, ErrorKind, Write};

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use partwise_base::{Error, Result, bail, environment, error};
use reqwest::Response;
use reqwest::header::CONTENT_ENCODING;

use super::client::failure;

const MOST_BYTES: usize = 16 << 20;
/// More is read than is shown, so that a secret at the cut is still known for one.
const BYTES_READ_TO_SHOW: usize = 4096;
const LETTERS_SHOWN: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coding {
    Plain,
    Gzip,
    Deflate,
}

impl Coding {
    pub fn of(response: &Response) -> Result<Self> {
        let values = response.headers().get_all(CONTENT_ENCODING).iter();
        let names: Vec<_> = values.map(|it| it.to_str().unwrap_or("?")).collect();
        Ok(match &*names.join(", ").to_lowercase() {
            // Servers that mistake the header for that of the character set have packed nothing.
            "" | "identity" | "none" | "utf-8" | "utf8" | "binary" => Self::Plain,
            "gzip" | "x-gzip" => Self::Gzip,
            "deflate" => Self::Deflate,
            other => bail!(
                Permanent,
                "the reply has Content-Encoding {other}, which Partwise cannot undo; ask for \
                 another with headers = {{ Accept-Encoding = \"gzip\" }}"
            ),
        })
    }
}

/// Keeps a reply, and fails once that has passed a size.
struct Limited {
    bytes: Vec<u8>,
    most: usize,
}

impl Write for Limited {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        if self.bytes.len() > self.most {
            return Err(error!(BadRow, "the reply passes the limit of 16 MB").into());
        }
        self.bytes.write(more)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write(&[]).map(drop)
    }
}

fn unpacking_failure(cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::InvalidInput
        | ErrorKind::InvalidData
        | ErrorKind::UnexpectedEof
        | ErrorKind::WriteZero => error!(Transient, "the reply cannot be unpacked: {cause}"),
        _ => cause.into(),
    }
}

/// Returns whether there was a body at all.
async fn pour(response: &mut Response, into: &mut dyn Write) -> Result<bool> {
    let mut has_body = false;
    while let Some(bytes) = response.chunk().await.map_err(failure)? {
        has_body |= !bytes.is_empty();
        into.write_all(&bytes).map_err(unpacking_failure)?;
    }
    Ok(has_body)
}

/// Writes the body, with its coding undone.
pub async fn copy(mut response: Response, coding: Coding, into: &mut dyn Write) -> Result<()> {
    match coding {
        Coding::Plain => _ = pour(&mut response, into).await?,
        Coding::Gzip => {
            let mut decoder = MultiGzDecoder::new(&mut *into);
            if pour(&mut response, &mut decoder).await? {
                decoder.try_finish().map_err(unpacking_failure)?;
            }
        }
        Coding::Deflate => {
            let mut decoder = ZlibDecoder::new(&mut *into);
            if pour(&mut response, &mut decoder).await? {
                decoder.try_finish().map_err(unpacking_failure)?;
            }
        }
    }
    Ok(into.flush()?)
}

/// The whole body, with a coding undone and without a byte order mark.
pub async fn read(response: Response, coding: Coding) -> Result<Vec<u8>> {
    const MARK: &[u8] = "\u{feff}".as_bytes();
    let mut body = Limited {
        bytes: Vec::new(),
        most: MOST_BYTES,
    };
    copy(response, coding, &mut body).await?;
    if body.bytes.starts_with(MARK) {
        body.bytes.drain(..MARK.len());
    }
    Ok(body.bytes)
}

/// Ends a message with how a body begins, on one line. Empty if there is none.
pub fn shown(body: &[u8]) -> String {
    let start = String::from_utf8_lossy(&body[..body.len().min(BYTES_READ_TO_SHOW)]);
    let start = environment::scrub(start.into_owned()).replace(char::is_control, " ");
    let line = start.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(LETTERS_SHOWN) {
        _ if line.is_empty() => line,
        Some((end, _)) => format!(": {}…", &line[..end]),
        None => format!(": {line}"),
    }
}

/// The same for a refusal, whose status counts whatever becomes of its body.
pub async fn start_of(response: Response) -> String {
    let mut body = Limited {
        bytes: Vec::new(),
        most: BYTES_READ_TO_SHOW,
    };
    if let Ok(coding) = Coding::of(&response) {
        let _ = copy(response, coding, &mut body).await;
    }
    shown(&body.bytes)
}
