//! Builds the responses that come from the proxy or a filter, and not from an instance.

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use serin_host::{Headers, LocalReply};

use super::head::ResponseHead;

const ESCAPED_IN_GRPC_MESSAGE: &AsciiSet = &CONTROLS.add(b'%');

/// Holds the status and the reason with which the proxy refuses a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Refusal(pub(super) StatusCode, pub(super) &'static str);

impl Refusal {
    pub(super) const fn bad_request(reason: &'static str) -> Self {
        Self(StatusCode::BAD_REQUEST, reason)
    }

    pub(super) const fn unavailable(reason: &'static str) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, reason)
    }

    /// Formats the refusal as HTTP/1.1, for a request that never reached hyper.
    pub(super) fn to_wire(self) -> String {
        let Self(status, reason) = self;
        format!(
            "HTTP/1.1 {status}\r\nx-serin-reason: {reason}\r\ncontent-type: text/plain\r\n\
             content-length: {}\r\nconnection: close\r\n\r\n{reason}\n",
            reason.len() + 1
        )
    }
}

pub(super) struct Reply {
    head: ResponseHead,
    body: Bytes,
    grpc_status: Option<u32>,
}

impl From<Refusal> for Reply {
    fn from(Refusal(status, reason): Refusal) -> Self {
        let mut head = ResponseHead { line: status, ..Default::default() };
        head.add(b"x-serin-reason", reason.as_bytes());
        Self { head, body: format!("{reason}\n").into(), grpc_status: None }
    }
}

impl From<LocalReply> for Reply {
    fn from(LocalReply { status, headers, body, grpc_status }: LocalReply) -> Self {
        let mut head = ResponseHead::from_list(&headers);
        head.line = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { head, body: body.into(), grpc_status }
    }
}

impl Reply {
    /// A gRPC client reads only `grpc-status`, so it gets a trailers-only response, as from Envoy.
    pub(super) fn into_parts(self, grpc: bool) -> (ResponseHead, Bytes) {
        let Self { mut head, body, grpc_status } = self;
        if !grpc {
            head.replace(CONTENT_LENGTH.as_ref(), body.len().to_string().as_bytes());
            if !body.is_empty() && !head.fields.contains_key(CONTENT_TYPE) {
                head.add(CONTENT_TYPE.as_ref(), b"text/plain");
            }
            return (head, body);
        }
        let status = grpc_status.unwrap_or_else(|| grpc_status_for(head.line));
        head.line = StatusCode::OK;
        head.fields.remove(CONTENT_LENGTH);
        head.replace(CONTENT_TYPE.as_ref(), b"application/grpc");
        head.replace(b"grpc-status", HeaderValue::from(status).as_bytes());
        if !body.is_empty() {
            let message = percent_encode(body.trim_ascii(), ESCAPED_IN_GRPC_MESSAGE).to_string();
            head.replace(b"grpc-message", message.as_bytes());
        }
        (head, Bytes::new())
    }
}

/// Maps an HTTP status to a gRPC status, as gRPC's specification does.
fn grpc_status_for(status: StatusCode) -> u32 {
    match status.as_u16() {
        400 => 13,
        401 => 16,
        403 => 7,
        404 => 12,
        429 | 502..=504 => 14,
        _ => 2,
    }
}
