//! MySQL's framing: three bytes of length, a number, and the body.

use std::ops::Range;

use partwise_base::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const HEADER: usize = 4;
/// A packet of this length says that its body goes on in the next.
const LONGEST: usize = 0xff_ffff;
const READ_BYTES: usize = 64 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

pub struct Packets {
    socket: Box<dyn Socket>,
    /// What has arrived. The bytes before `taken` have been handed out.
    input: Vec<u8>,
    taken: usize,
    output: Vec<u8>,
    /// The number of the next packet. Each command counts from zero.
    number: u8,
}

impl Packets {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        Self {
            socket,
            input: Vec::new(),
            taken: 0,
            output: Vec::new(),
            number: 0,
        }
    }

    /// Goes on over TLS. What has arrived before that is dropped, since anybody may have sent it.
    pub async fn secured(
        self,
        secure: impl AsyncFnOnce(Box<dyn Socket>) -> Result<Box<dyn Socket>>,
    ) -> Result<Self> {
        Ok(Self {
            number: self.number,
            ..Self::new(secure(self.socket).await?)
        })
    }

    /// Adds the first packet of a command to those that `flush` sends.
    pub fn queue_command(&mut self, body: &[u8]) {
        self.number = 0;
        self.queue(body);
    }

    pub fn queue(&mut self, mut body: &[u8]) {
        loop {
            let (part, rest) = body.split_at(body.len().min(LONGEST));
            let header = part.len() as u32 | u32::from(self.number) << 24;
            self.output.extend(header.to_le_bytes());
            self.output.extend_from_slice(part);
            self.number = self.number.wrapping_add(1);
            if part.len() < LONGEST {
                return;
            }
            body = rest;
        }
    }

    pub async fn flush(&mut self) -> Result<()> {
        let output = std::mem::take(&mut self.output);
        let written = self.socket.write_all(&output).await;
        written.map_err(Error::from_socket)?;
        self.socket.flush().await.map_err(Error::from_socket)
    }

    /// The next packet's body. It is lent from the buffer, so a row costs no copy and no allocation.
    #[inline]
    pub async fn next(&mut self) -> Result<&[u8]> {
        let body = match self.arrived_body(self.taken) {
            Some(body) if body.len() < LONGEST => body,
            _ => self.wait_for_body().await?,
        };
        self.taken = body.end;
        self.number = self.input[body.start - 1].wrapping_add(1);
        Ok(&self.input[body])
    }

    /// That of the packet at `start`, if all of it is there.
    #[inline(always)]
    fn arrived_body(&self, start: usize) -> Option<Range<usize>> {
        let header = u32::from_le_bytes(*self.input[start..].first_chunk()?);
        let end = start + HEADER + (header as usize & LONGEST);
        (end <= self.input.len()).then_some(start + HEADER..end)
    }

    async fn wait_for_body(&mut self) -> Result<Range<usize>> {
        self.input.drain(..self.taken);
        self.taken = 0;
        // One large row must not hold its memory for the rest of the session.
        self.input.shrink_to(2 * READ_BYTES);
        let mut whole = self.wait_for_part(0).await?;
        let mut last = whole.clone();
        while last.len() == LONGEST {
            last = self.wait_for_part(whole.end).await?;
            self.input[HEADER - 1] = self.input[last.start - 1];
            // Without its header, the part follows on the ones before it.
            self.input.drain(whole.end..last.start);
            whole.end += last.len();
        }
        Ok(whole)
    }

    async fn wait_for_part(&mut self, start: usize) -> Result<Range<usize>> {
        loop {
            if let Some(body) = self.arrived_body(start) {
                return Ok(body);
            }
            self.input.reserve(READ_BYTES);
            let read = self.socket.read_buf(&mut self.input).await;
            if read.map_err(Error::from_socket)? == 0 {
                return Err(Error::from_socket(std::io::ErrorKind::UnexpectedEof.into()));
            }
        }
    }
}

/// Takes a number in one, three, four or nine bytes from the front.
#[inline(always)]
pub fn take_number(input: &mut &[u8]) -> Option<u64> {
    let length = match *input.split_off_first()? {
        small @ ..=0xfa => return Some(small.into()),
        0xfc => 2,
        0xfd => 3,
        0xfe => 8,
        _ => return None,
    };
    let mut bytes = [0; 8];
    bytes[..length].copy_from_slice(input.split_off(..length)?);
    Some(u64::from_le_bytes(bytes))
}

/// Takes bytes that follow their count.
#[inline(always)]
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_number(input)?).ok()?;
    input.split_off(..length)
}

#[cfg(test)]
mod tests {
    use mysql_common::io::BufMutExt;
    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;

    use super::*;

    /// Sends bodies through a pipe that holds `room` bytes at a time, and returns what arrives.
    fn through_a_pipe(bodies: &[Vec<u8>], room: usize) -> Vec<Vec<u8>> {
        let (near, far) = tokio::io::duplex(room);
        let mut sender = Packets::new(Box::new(near));
        let mut receiver = Packets::new(Box::new(far));
        bodies.iter().for_each(|body| sender.queue(body));
        let number = sender.number;
        let sending = async move { sender.flush().await.unwrap() };
        let receiving = async {
            let mut arrived = Vec::new();
            while let Ok(body) = receiver.next().await {
                arrived.push(body.to_vec());
            }
            arrived
        };
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        let both = futures::future::join(sending, receiving);
        let ((), arrived) = runtime.unwrap().block_on(both);
        assert_eq!(receiver.number, number);
        arrived
    }

    #[test]
    fn packets_arrive_whole_however_the_stream_is_cut() {
        let bodies = prop::collection::vec(prop::collection::vec(any::<u8>(), 0..300), 0..8);
        let check = |(bodies, room): (Vec<Vec<u8>>, usize)| {
            prop_assert_eq!(through_a_pipe(&bodies, room), bodies);
            Ok(())
        };
        let cases = (bodies, 1..700usize);
        TestRunner::deterministic().run(&cases, check).unwrap();
    }

    #[test]
    fn a_body_may_span_packets() {
        for length in [LONGEST - 1, LONGEST, LONGEST + 1, 2 * LONGEST] {
            let mut long = b"0123456".repeat(length / 7 + 1);
            long.truncate(length);
            let bodies = [vec![1], long, vec![2]];
            assert!(through_a_pipe(&bodies, 1 << 20) == bodies, "{length}");
        }
    }

    #[test]
    fn numbers_are_read_as_the_library_writes_them() {
        for number in [0, 250, 251, 0xffff, 0x1_0000, 0xff_ffff, 1 << 24, u64::MAX] {
            let mut bytes = Vec::new();
            bytes.put_lenenc_int(number);
            let mut rest = &bytes[..];
            assert_eq!(take_number(&mut rest), Some(number));
            assert!(rest.is_empty());
            assert_eq!(take_number(&mut &bytes[..bytes.len() - 1]), None);
        }
    }
}
