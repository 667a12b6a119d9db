//! Says what a response means for its user.

use proxy_wasm::types::MapType;

use crate::host;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    Success,
    ServerError,
    ClientError,
    Redirect,
    Empty,
}

/// What must still come for a response to be whole.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rest {
    Nothing,
    /// The body may be a stream that only the client ends.
    AnyBody,
    /// The body has a declared length.
    KnownBody,
    /// A gRPC response ends with its status.
    GrpcStatus,
}

pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) outcome: Outcome,
    pub(crate) rest: Rest,
}

impl Response {
    /// Each header costs a host call, so some are read only `in_detail`, as a rollout needs.
    pub(crate) fn read(has_ended: bool, in_detail: bool) -> Self {
        let headers = MapType::HttpResponseHeaders;
        let status = host::number_header(headers, ":status").unwrap_or(0);
        let detail = |name| in_detail.then(|| host::header(headers, name)).flatten();
        let length = detail("content-length");
        let outcome = match status {
            500.. => Outcome::ServerError,
            400.. => Outcome::ClientError,
            300.. if status != 304 => Outcome::Redirect,
            _ => match has_ended.then(|| grpc_outcome(headers)).flatten() {
                Some(outcome) => outcome,
                None if status == 200 && length.as_deref() == Some(b"0") => Outcome::Empty,
                None => Outcome::Success,
            },
        };
        // gRPC-Web has its status in the body.
        let is_grpc =
            |kind: Vec<u8>| kind == b"application/grpc" || kind.starts_with(b"application/grpc+");
        let rest = match status {
            // Either side ends a WebSocket by closing its connection.
            101 | 500.. => Rest::Nothing,
            _ if has_ended => Rest::Nothing,
            _ if detail("content-type").is_some_and(is_grpc) => Rest::GrpcStatus,
            _ if length.is_some() => Rest::KnownBody,
            _ => Rest::AnyBody,
        };
        Self { status, outcome, rest }
    }
}

/// Returns what the `grpc-status` in these headers or trailers means, if they have one.
pub(crate) fn grpc_outcome(map: MapType) -> Option<Outcome> {
    Some(match host::number_header(map, "grpc-status")? {
        0 => Outcome::Success,
        // These correspond to a 5xx: unknown, deadline exceeded, and unimplemented to data loss.
        2 | 4 | 12..=15 => Outcome::ServerError,
        _ => Outcome::ClientError,
    })
}
