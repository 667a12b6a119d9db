//! Carries the body of a request or a response through the proxy.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};

use super::BoxError;
use super::filter::Filtered;
use super::mirror::Copied;

pub(super) type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

pub(super) enum Body {
    Whole(Bytes),
    Streamed(Incoming),
    Filtered(Box<Filtered>),
    Copied(Box<Copied>),
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        match self.get_mut() {
            Self::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Self::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Self::Streamed(body) => Pin::new(body).poll_frame(context).map_err(Into::into),
            Self::Filtered(body) => body.poll_frame(context),
            Self::Copied(copied) => copied.poll_frame(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Streamed(body) => body.is_end_stream(),
            Self::Filtered(body) => body.is_end_stream(),
            Self::Copied(copied) => copied.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streamed(body) => body.size_hint(),
            Self::Filtered(_) => SizeHint::default(),
            Self::Copied(copied) => copied.body.size_hint(),
        }
    }
}
