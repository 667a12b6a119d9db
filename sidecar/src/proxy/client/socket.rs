//! Wraps a client's socket, to record its activity and to keep refused requests from hyper.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::Client;
use super::framing::{Framing, Interruption};
use crate::net::Stream;

pub(super) struct Socket {
    pub(super) stream: Box<dyn Stream>,
    /// These bytes were read ahead, and the next reads return them first.
    pub(super) unread: Bytes,
    /// This is set only while the connection uses HTTP/1.
    pub(super) framing: Option<Framing>,
    pub(super) client: Rc<Client>,
}

impl Socket {
    fn note_write<T>(&self, outcome: Poll<T>) -> Poll<T> {
        let was_blocked = self.client.write_blocked.replace(outcome.is_pending());
        if outcome.is_ready() && (was_blocked || self.client.open.get() > 0) {
            self.client.last_activity.set(Instant::now());
        }
        outcome
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, unread, framing, client } = self.get_mut();
        // The connection's task sees the refusal, and sends it once earlier requests are answered.
        if client.refusal.get().is_some() {
            return Poll::Pending;
        }
        let start = buffer.filled().len();
        if unread.is_empty() {
            ready!(Pin::new(stream).poll_read(context, buffer))?;
        } else {
            let size = unread.len().min(buffer.remaining());
            buffer.put_slice(&unread[..size]);
            unread.advance(size);
        }
        if client.open.get() > 0 {
            client.last_activity.set(Instant::now());
        }
        let Some(framing) = framing else { return Poll::Ready(Ok(())) };
        if let Err((good, interruption)) = framing.feed(&buffer.filled()[start..]) {
            match interruption {
                Interruption::Refuse(refusal) => client.refusal.set(Some(refusal)),
                Interruption::Replace { length, encoded } => {
                    let rest = &buffer.filled()[start + good + length..];
                    *unread = [&encoded, rest, unread].concat().into();
                    // The socket may have nothing more to wake this task with.
                    context.waker().wake_by_ref();
                }
            }
            buffer.set_filled(start + good);
            if good == 0 {
                return Poll::Pending;
            }
        }
        let since = || client.head_since.get().unwrap_or_else(Instant::now);
        client.head_since.set(framing.in_head().then(since));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.note_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_flush(context);
        self.client.write_blocked.set(outcome.is_pending());
        outcome
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
