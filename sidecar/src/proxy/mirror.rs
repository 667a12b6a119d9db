//! Sends a request's copies for mirrors, each in a task of its own.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body as _;
use hyper::header::CONTENT_LENGTH;
use serin_routemap::host::{Plan, property};
use serin_routemap::{MAX_COPY_BYTES, MAX_COPY_TIME};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::body::{Body, Polled};
use super::edits;
use super::filter::CopyCall;
use super::head::RequestHead;
use super::upstream::{self, Upload};
use super::worker::Worker;

/// Passes a request's body on, and sends the copies once it has seen all of it.
pub(super) struct Copied {
    pub(super) body: Body,
    /// This is `None` once the copies have been sent or given up.
    original: Option<Original>,
}

struct Original {
    worker: Rc<Worker>,
    head: RequestHead,
    body: Vec<u8>,
    calls: Vec<CopyCall>,
}

/// Returns the body to forward in place of `body`.
pub(super) fn copy(
    worker: &Rc<Worker>,
    calls: Vec<CopyCall>,
    head: &RequestHead,
    body: Body,
) -> Body {
    if calls.is_empty() {
        return body;
    }
    let original = Original { worker: worker.clone(), head: head.clone(), body: Vec::new(), calls };
    if body.is_end_stream() {
        original.send();
        return body;
    }
    Body::Copied(Box::new(Copied { body, original: Some(original) }))
}

impl Copied {
    pub(super) fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        let frame = std::task::ready!(Pin::new(&mut self.body).poll_frame(context));
        let data =
            frame.iter().flatten().find_map(|frame| frame.data_ref()).map_or(&[][..], |it| it);
        let is_broken = frame.as_ref().is_some_and(Result::is_err);
        self.original.take_if(|it| is_broken || it.body.len() + data.len() > MAX_COPY_BYTES);
        self.original.iter_mut().for_each(|original| original.body.extend_from_slice(data));
        if let Some(original) =
            self.original.take_if(|_| frame.is_none() || self.body.is_end_stream())
        {
            original.send();
        }
        Poll::Ready(frame)
    }
}

impl Original {
    fn send(self) {
        let body = Bytes::from(self.body);
        for call in self.calls {
            let copy = send(self.worker.clone(), call, self.head.clone(), body.clone());
            spawn_local(timeout(MAX_COPY_TIME, copy));
        }
    }
}

async fn send(worker: Rc<Worker>, call: CopyCall, mut head: RequestHead, body: Bytes) {
    call.info.properties.borrow_mut().set(property::PLAN, &call.plan);
    edits::of_request(Plan::extras_of(&call.plan), &mut head);
    let upload = (!body.is_empty()).then(|| {
        head.fields.insert(CONTENT_LENGTH, body.len().into());
        Upload::new(Body::Whole(body))
    });
    if let Ok((response, _lease)) =
        upstream::send(&worker, &call.info, &head, upload.as_ref()).await
    {
        call.info.status.set(Some(response.status()));
        // The connection can be used again only once the response has been read.
        let mut answer = response.into_body();
        while let Some(Ok(_)) = answer.frame().await {}
    }
}
