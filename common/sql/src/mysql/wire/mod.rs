//! MySQL's commands and replies.
//!
//! The drivers on crates.io build an object for every row, which costs more than the server takes
//! to send it. Here a row is a slice of the socket's buffer. Logins, and the packets that are not
//! rows, are left to `mysql_common`.
//!
//! One command is under way at a time. A deadlock rolls a transaction back, so a statement that had
//! been sent ahead would run without those before it.

mod login;
mod packets;

use mysql_common::constants::{Command, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{Column, StmtPacket};
use mysql_common::proto::MyDeserialize;
use partwise_base::{Error, Result, bail, error};

pub use self::packets::take_bytes;
use self::packets::{Packets, take_number};
use super::errors::{Flavour, classify};
use crate::activity::Traffic;

/// How a packet of a reply begins.
const OK: u8 = 0x00;
const END: u8 = 0xfe;
const ERROR: u8 = 0xff;

pub struct Wire {
    packets: Packets,
    state: State,
    pub flavour: Flavour,
    pub traffic: Traffic,
}

/// What the server will send next.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Nothing,
    /// The start of a statement's reply.
    Reply,
    Rows,
    /// A call was given up half way, or the session was abandoned, so nobody knows.
    Unknown,
}

/// How the reply to one statement begins.
pub enum Reply {
    Done { matched: u64 },
    Rows(Vec<Column>),
}

#[derive(Clone, Copy)]
pub struct StatementId(u32);

pub fn garbled() -> Error {
    error!(
        Transient,
        "the server's reply is not in MySQL's protocol; check the URL's port"
    )
}

fn parse<'a, T: MyDeserialize<'a, Ctx = ()>>(packet: &'a [u8]) -> Result<T> {
    let parsed = ParseBuf(packet).parse(());
    parsed.map_err(|cause| garbled().with_source(cause))
}

/// An error is its number, then mostly `#` and an SQL state, and then its words.
fn refusal(packet: &[u8], flavour: Flavour) -> Error {
    let [ERROR, low, high, rest @ ..] = packet else {
        return garbled();
    };
    let (state, message) = match rest {
        [b'#', rest @ ..] if rest.len() >= 5 => rest.split_at(5),
        _ => (&[][..], rest),
    };
    classify(
        u16::from_le_bytes([*low, *high]),
        &String::from_utf8_lossy(state),
        &String::from_utf8_lossy(message),
        flavour,
    )
}

/// `status` begins with the two bytes of flags that end each statement's reply.
fn state_after(status: &[u8]) -> Result<State> {
    let flags = u16::from_le_bytes(*status.first_chunk().ok_or_else(garbled)?);
    if flags & StatusFlags::SERVER_MORE_RESULTS_EXISTS.bits() == 0 {
        return Ok(State::Nothing);
    }
    Ok(State::Reply)
}

impl Wire {
    /// Sends a command, once what is left of the last reply has been passed over.
    /// If that ends in an error, it is returned, and the command is not sent.
    async fn send(&mut self, body: &[u8]) -> Result<()> {
        self.skip_replies().await?;
        self.state = State::Unknown;
        self.traffic.sending(body.len());
        self.packets.queue_command(body);
        self.packets.flush().await?;
        self.state = State::Reply;
        Ok(())
    }

    async fn send_text(&mut self, command: Command, sql: &str) -> Result<()> {
        let body = [&[command as u8], sql.as_bytes()].concat();
        self.send(&body).await
    }

    /// Sends statements. Their rows come as text.
    pub async fn send_query(&mut self, sql: &str) -> Result<()> {
        self.send_text(Command::COM_QUERY, sql).await
    }

    /// Starts a prepared statement. Its rows come in the binary form.
    pub async fn send_execute(&mut self, statement: StatementId, values: &[u8]) -> Result<()> {
        const NO_CURSOR: u8 = 0;
        let mut body = vec![Command::COM_STMT_EXECUTE as u8];
        body.extend(statement.0.to_le_bytes());
        body.push(NO_CURSOR);
        let times: u32 = 1;
        body.extend(times.to_le_bytes());
        body.extend_from_slice(values);
        self.send(&body).await
    }

    /// Returns the statement, and the columns of its rows.
    pub async fn prepare(&mut self, sql: &str) -> Result<(StatementId, Vec<Column>)> {
        self.send_text(Command::COM_STMT_PREPARE, sql).await?;
        self.state = State::Unknown;
        let statement: StmtPacket = parse(self.next_unless_refused().await?)?;
        let _placeholders = self.columns(statement.num_params().into()).await?;
        let columns = self.columns(statement.num_columns().into()).await?;
        self.state = State::Nothing;
        Ok((StatementId(statement.statement_id()), columns))
    }

    /// The server does not answer this, so it goes out with the next command.
    pub fn close_statement(&mut self, statement: StatementId) {
        let mut body = vec![Command::COM_STMT_CLOSE as u8];
        body.extend(statement.0.to_le_bytes());
        self.packets.queue_command(&body);
    }

    /// The server may end a reply with an error at any packet, as when the statement is killed.
    async fn next_unless_refused(&mut self) -> Result<&[u8]> {
        let packet = self.packets.next().await?;
        if packet.first() == Some(&ERROR) {
            self.state = State::Nothing;
            return Err(refusal(packet, self.flavour));
        }
        Ok(packet)
    }

    async fn columns(&mut self, count: u64) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for _ in 0..count {
            columns.push(parse(self.next_unless_refused().await?)?);
        }
        if count > 0 && self.next_unless_refused().await?.first() != Some(&END) {
            return Err(garbled());
        }
        Ok(columns)
    }

    /// The next statement's reply, or `None` after the last. Rows that were not read are passed over.
    pub async fn next_reply(&mut self) -> Result<Option<Reply>> {
        while self.next_row().await?.is_some() {}
        match self.state {
            State::Reply => self.state = State::Unknown,
            State::Unknown => bail!(Transient, "the connection was left in the middle of a call"),
            State::Nothing | State::Rows => return Ok(None),
        }
        let mut packet = self.next_unless_refused().await?;
        match packet {
            [OK, rest @ ..] => {
                let mut rest = rest;
                let matched = take_number(&mut rest).ok_or_else(garbled)?;
                let _last_insert_id = take_number(&mut rest).ok_or_else(garbled)?;
                self.state = state_after(rest)?;
                Ok(Some(Reply::Done { matched }))
            }
            _ => {
                let count = take_number(&mut packet).ok_or_else(garbled)?;
                let columns = self.columns(count).await?;
                self.state = State::Rows;
                Ok(Some(Reply::Rows(columns)))
            }
        }
    }

    /// The next row of the reply in hand.
    #[inline]
    pub async fn next_row(&mut self) -> Result<Option<&[u8]>> {
        if self.state != State::Rows {
            return Ok(None);
        }
        self.state = State::Unknown;
        let packet = self.packets.next().await?;
        self.traffic.heard();
        match packet {
            [ERROR, ..] => {
                self.state = State::Nothing;
                Err(refusal(packet, self.flavour))
            }
            // A row may begin with this byte too, but is then 16 MB long.
            [END, _, _, status @ ..] if packet.len() < 9 => {
                self.state = state_after(status)?;
                Ok(None)
            }
            row => {
                self.state = State::Rows;
                Ok(Some(row))
            }
        }
    }

    /// Reads to the end of the last command's replies, and fails if one of them is an error.
    pub async fn skip_replies(&mut self) -> Result<()> {
        while self.next_reply().await?.is_some() {}
        Ok(())
    }

    /// Makes every later call fail.
    pub fn abandon(&mut self) {
        self.state = State::Unknown;
    }

    pub async fn quit(mut self) -> Result<()> {
        self.send(&[Command::COM_QUIT as u8]).await
    }
}
