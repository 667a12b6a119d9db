//! Sends a request's body, and keeps its start so that another attempt can send it again.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body as _, Frame};
use tokio::time::Instant;

use super::http2::Stream;
use crate::proxy::BoxError;
use crate::proxy::body::{Body, Polled};

const MAX_KEPT_BYTES: usize = 64 << 10;
const MAX_KEPT_FRAMES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    AwaitsClient,
    AwaitsInstance,
    Ended,
    Failed,
}

pub(in crate::proxy) struct Upload {
    body: RefCell<Body>,
    /// This holds all that has been read. It is `None` once that is too much to keep.
    kept: RefCell<Option<Vec<Frame<Bytes>>>>,
    read_bytes: Cell<usize>,
    /// Only the latest attempt may read.
    attempt: Cell<u8>,
    progress: Cell<Progress>,
    last_activity: Cell<Instant>,
}

impl Upload {
    pub(in crate::proxy) fn new(body: Body) -> Rc<Self> {
        Rc::new(Self {
            body: RefCell::new(body),
            kept: RefCell::new(Some(Vec::new())),
            read_bytes: Cell::new(0),
            attempt: Cell::new(0),
            progress: Cell::new(Progress::AwaitsInstance),
            last_activity: Cell::new(Instant::now()),
        })
    }

    /// Returns when a part of the body was last forwarded.
    pub(in crate::proxy) fn last_activity(&self) -> Instant {
        self.last_activity.get()
    }

    pub(super) fn progress(&self) -> Progress {
        self.progress.get()
    }

    pub(super) fn can_replay(&self) -> bool {
        self.kept.borrow().is_some()
    }

    /// Frees the kept frames. Call this when there will be no further attempt.
    pub(super) fn discard_kept(&self) {
        self.kept.take();
    }

    fn poll_frame(&self, context: &mut Context<'_>) -> Polled {
        if self.progress.get() == Progress::Ended {
            return Poll::Ready(None);
        }
        let mut body = self.body.borrow_mut();
        let polled = Pin::new(&mut *body).poll_frame(context);
        self.progress.set(match &polled {
            Poll::Pending => Progress::AwaitsClient,
            Poll::Ready(None) => Progress::Ended,
            Poll::Ready(Some(Err(_))) => Progress::Failed,
            Poll::Ready(Some(Ok(frame))) => {
                self.keep(frame);
                if body.is_end_stream() { Progress::Ended } else { Progress::AwaitsInstance }
            }
        });
        if polled.is_ready() {
            self.last_activity.set(Instant::now());
        }
        polled
    }

    fn keep(&self, frame: &Frame<Bytes>) {
        let mut kept = self.kept.borrow_mut();
        let Some(frames) = &mut *kept else { return };
        frames.push(copy(frame));
        self.read_bytes.update(|bytes| bytes + frame.data_ref().map_or(0, Bytes::len));
        if self.read_bytes.get() > MAX_KEPT_BYTES || frames.len() > MAX_KEPT_FRAMES {
            *kept = None;
        }
    }
}

fn copy(frame: &Frame<Bytes>) -> Frame<Bytes> {
    match frame.trailers_ref() {
        Some(trailers) => Frame::trailers(trailers.clone()),
        None => Frame::data(frame.data_ref().cloned().unwrap_or_default()),
    }
}

/// Reads an [`Upload`] for one attempt.
pub(in crate::proxy) struct RequestBody {
    upload: Option<Rc<Upload>>,
    attempt: u8,
    /// Earlier attempts have read these frames, so they are sent first.
    replay: std::vec::IntoIter<Frame<Bytes>>,
    /// This HTTP/2 stream carries the body.
    pub(super) stream: Option<Rc<Stream>>,
}

impl RequestBody {
    pub(super) fn new(upload: Option<&Rc<Upload>>) -> Self {
        let mut body =
            Self { upload: upload.cloned(), attempt: 0, replay: Default::default(), stream: None };
        if let Some(upload) = upload {
            upload.attempt.update(|attempt| attempt + 1);
            body.attempt = upload.attempt.get();
            body.replay =
                Vec::from_iter(upload.kept.borrow().iter().flatten().map(copy)).into_iter();
        }
        body
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(stream) = &self.stream {
            stream.set_blocked(false);
        }
    }
}

impl hyper::body::Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let Self { upload, attempt, replay, stream } = self.get_mut();
        let polled = match (upload, replay.next()) {
            (None, _) => Poll::Ready(None),
            (_, Some(frame)) => Poll::Ready(Some(Ok(frame))),
            (Some(upload), None) if upload.attempt.get() == *attempt => upload.poll_frame(context),
            _ => Poll::Ready(Some(Err("another attempt has taken the body".into()))),
        };
        // hyper asks for more, or drops the body, as soon as the instance has room for this frame.
        if let Some(stream) = stream {
            stream.set_blocked(matches!(polled, Poll::Ready(Some(Ok(_)))));
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        let ended = |upload: &Rc<Upload>| {
            upload.attempt.get() == self.attempt && upload.progress.get() == Progress::Ended
        };
        self.replay.len() == 0 && self.upload.as_ref().is_none_or(ended)
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;

    use super::*;

    #[tokio::test]
    async fn only_a_small_body_can_be_sent_again() {
        for (size, can_replay) in [(MAX_KEPT_BYTES, true), (MAX_KEPT_BYTES + 1, false)] {
            let upload = Upload::new(Body::Whole(vec![7; size].into()));
            let (stale, first) = (RequestBody::new(Some(&upload)), RequestBody::new(Some(&upload)));
            assert!(stale.collect().await.is_err());
            assert_eq!(first.collect().await.unwrap().to_bytes().len(), size);
            assert_eq!(upload.can_replay(), can_replay);
            if can_replay {
                let second = RequestBody::new(Some(&upload));
                assert_eq!(second.collect().await.unwrap().to_bytes(), vec![7; size]);
            }
        }
    }
}
