//! A connection that gives up on a client that has stopped reading.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf, copy, sink},
    net::TcpStream,
    time::{Sleep, sleep, timeout},
};

/// How long a client that is being turned away is listened to.
const LINGER: Duration = Duration::from_secs(2);

pub(super) struct Socket {
    stream: TcpStream,
    patience: Duration,
    /// Runs from when a write first had to wait.
    stalled: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, patience: Duration) -> Self {
        // It fails only for a connection that has already gone.
        drop(stream.set_nodelay(true));
        Self { stream, patience, stalled: None }
    }

    pub(super) async fn await_request(&self) {
        drop(timeout(LINGER, self.stream.peek(&mut [0])).await);
    }

    /// Closing with a request half read would reset the connection, and the client would never see
    /// why it was refused. So it first reads on for a moment.
    pub(super) async fn close(mut self) {
        if self.stream.shutdown().await.is_ok() {
            drop(timeout(LINGER, copy(&mut self.stream, &mut sink())).await);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, patience, stalled } = self.get_mut();
        if let Poll::Ready(written) = Pin::new(stream).poll_write_vectored(cx, slices) {
            *stalled = None;
            return Poll::Ready(written);
        }
        ready!(stalled.get_or_insert_with(|| Box::pin(sleep(*patience))).as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
