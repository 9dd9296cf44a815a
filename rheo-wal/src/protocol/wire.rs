//! A socket that carries Postgres's frames: each a tag, a length and a body.

use std::io;

use bytes::BytesMut;
use futures::FutureExt;
use rheo_core::{Error, Result};
use sqlx_core::net::Socket;

use crate::error::{self, Refusal};

/// The most that is read at once, but for a frame that is larger. About a thousand small rows.
const READ_BYTES: usize = 256 << 10;

/// The tag and the length.
const HEADER: usize = 5;

pub(super) struct Wire {
    socket: Box<dyn Socket>,
    /// Its first `filled` bytes have been read from the socket and not yet taken.
    buffer: Vec<u8>,
    filled: usize,
    /// The server and the database, for messages.
    pub(super) place: String,
}

/// Whole frames.
#[derive(Debug)]
pub(crate) struct Frames(Vec<u8>);

impl Wire {
    pub(super) fn new(socket: Box<dyn Socket>, place: String) -> Self {
        Self { socket, buffer: Vec::new(), filled: 0, place }
    }

    /// Sends what `encode` writes.
    pub(super) async fn send(
        &mut self,
        encode: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<()> {
        let mut bytes = BytesMut::new();
        encode(&mut bytes).map_err(error::unexpected)?;
        let sent = write_all(&mut self.socket, &bytes).await;
        sent.map_err(|why| error::lost(&self.place, why))
    }

    /// The next frame's tag and body. An error from the server is an error.
    pub(super) async fn receive(&mut self) -> Result<(u8, Vec<u8>)> {
        let mut frame = self.receive_up_to(1).await?.0;
        let (tag, body) = (frame[0], frame.split_off(HEADER));
        if tag == b'E' { Err(self.refusal(&body)) } else { Ok((tag, body)) }
    }

    /// The frames that have come: at least one. It is cancel-safe.
    pub(super) async fn receive_up_to(&mut self, most: usize) -> Result<Frames> {
        loop {
            let (mut rest, mut count) = (&self.buffer[..self.filled], 0);
            while count < most && next_frame(&mut rest).is_some() {
                count += 1;
            }
            if count > 0 {
                let whole = self.filled - rest.len();
                let frames = Frames(self.buffer[..whole].to_vec());
                self.buffer.copy_within(whole..self.filled, 0);
                self.filled -= whole;
                // A very large row must not keep its room for ever.
                self.buffer.truncate(self.filled + 2 * READ_BYTES);
                self.buffer.shrink_to(self.filled + 4 * READ_BYTES);
                return Ok(frames);
            }
            self.fill().await?;
        }
    }

    async fn fill(&mut self) -> Result<()> {
        let end = self.filled + READ_BYTES;
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        let mut room = &mut self.buffer[self.filled..end];
        match self.socket.read(&mut room).await {
            Ok(0) => return Err(error::lost(&self.place, "it closed the connection")),
            Ok(count) => self.filled += count,
            Err(why) => return Err(error::lost(&self.place, why)),
        }
        // TLS gives a few kilobytes at a time, however much has come, which would pass for a lull. A
        // failure here is left for the next read to find.
        loop {
            let mut room = &mut self.buffer[self.filled..end];
            match self.socket.read(&mut room).now_or_never() {
                Some(Ok(count)) if count > 0 => self.filled += count,
                _ => return Ok(()),
            }
        }
    }

    /// The error in the body of an `ErrorResponse`.
    pub(super) fn refusal(&self, body: &[u8]) -> Error {
        let field = |tag: &[u8]| {
            let value = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(tag));
            String::from_utf8_lossy(value.unwrap_or_default()).into_owned()
        };
        Refusal { code: field(b"C"), message: field(b"M") }.at(&self.place)
    }
}

async fn write_all(socket: &mut Box<dyn Socket>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match socket.write(bytes).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => bytes = &bytes[count..],
        }
    }
    socket.flush().await
}

impl Frames {
    /// Each frame's tag and body.
    pub(crate) fn list(&self) -> Vec<(u8, &[u8])> {
        let mut rest = &self.0[..];
        std::iter::from_fn(|| next_frame(&mut rest)).collect()
    }

    /// Whether they are so few that the server has probably nothing more to send yet.
    pub(crate) fn are_few(&self) -> bool {
        self.0.len() < READ_BYTES / 32
    }
}

/// Takes a frame from the front of `bytes`, if all of it is there.
fn next_frame<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let (&[tag, length @ ..], rest) = (*bytes).split_first_chunk::<HEADER>()?;
    // The length counts itself.
    let length = u32::from_be_bytes(length).saturating_sub(4);
    let (body, rest) = rest.split_at_checked(usize::try_from(length).ok()?)?;
    *bytes = rest;
    Some((tag, body))
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Poll};

    use sqlx_core::io::ReadBuf;

    use super::*;

    /// Has so many empty frames ready, and gives one at each read.
    struct SmallReads(usize);

    impl Socket for SmallReads {
        fn try_read(&mut self, room: &mut dyn ReadBuf) -> io::Result<usize> {
            self.0 = self.0.checked_sub(1).ok_or(io::ErrorKind::WouldBlock)?;
            room.init_mut()[..HEADER].copy_from_slice(b"d\0\0\0\x04");
            Ok(HEADER)
        }

        fn try_write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(bytes.len())
        }

        fn poll_read_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Pending
        }

        fn poll_write_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    #[tokio::test]
    async fn all_that_has_come_is_received_at_once() {
        let mut wire = Wire::new(Box::new(SmallReads(5000)), String::new());
        let frames = wire.receive_up_to(usize::MAX).await.unwrap();
        assert!(frames.list().len() == 5000 && !frames.are_few());
    }
}
