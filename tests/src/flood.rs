//! gRPC bodies that never end.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::stream;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;

use crate::streams::grpc_message;

/// Counts the messages that its bodies have given out. They stop only when a peer stops reading.
#[derive(Clone, Default)]
pub struct Flood(Arc<AtomicUsize>);

impl Flood {
    pub fn messages(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn body(&self, message_bytes: usize) -> BoxBody<Bytes, Infallible> {
        let (count, message) = (self.0.clone(), grpc_message(&vec![0; message_bytes]));
        let frames = stream::repeat_with(move || {
            count.fetch_add(1, Ordering::Relaxed);
            Ok(Frame::data(message.clone()))
        });
        StreamBody::new(frames).boxed()
    }
}
