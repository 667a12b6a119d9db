//! Says what a response means for its user.

use serin_routemap::host::direct::Event;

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
    /// Each header costs Envoy a host call, so some count only `in_detail`, as a rollout needs.
    pub(crate) fn of(event: &Event, in_detail: bool) -> Self {
        let Event { status, has_ended, grpc_status, .. } = *event;
        let is_empty = event.is_empty.filter(|_| in_detail);
        let outcome = match status {
            500.. => Outcome::ServerError,
            400.. => Outcome::ClientError,
            300.. if status != 304 => Outcome::Redirect,
            _ => match grpc_status.filter(|_| has_ended) {
                Some(status) => Outcome::of_grpc(status),
                None if status == 200 && is_empty == Some(true) => Outcome::Empty,
                None => Outcome::Success,
            },
        };
        let rest = match status {
            // Either side ends a WebSocket by closing its connection.
            101 | 500.. => Rest::Nothing,
            _ if has_ended => Rest::Nothing,
            _ if event.is_grpc && in_detail => Rest::GrpcStatus,
            _ if is_empty.is_some() => Rest::KnownBody,
            _ => Rest::AnyBody,
        };
        Self { status, outcome, rest }
    }
}

impl Outcome {
    pub(crate) fn of_grpc(status: u8) -> Self {
        match status {
            0 => Self::Success,
            // These correspond to a 5xx: unknown, deadline exceeded, and unimplemented to data loss.
            2 | 4 | 12..=15 => Self::ServerError,
            _ => Self::ClientError,
        }
    }
}
