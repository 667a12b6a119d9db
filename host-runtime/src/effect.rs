//! What a guest asks its proxy to do.

use std::time::Duration;

use crate::{Direction, HeaderList, StreamId};

/// Something for the proxy to do, once the guest has returned.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Pass on what was paused.
    Resume(StreamId, Direction),
    /// Answer the client with this.
    Reply(StreamId, LocalReply),
    /// Break the stream off.
    Reset(StreamId),
    /// The stream's instance trapped, and will never resume it. It must still be closed.
    Failed(StreamId),
    /// Make this request, and then call [`Vm::on_call_response`](crate::Vm::on_call_response).
    Call(HttpCall),
    /// Call [`Vm::tick`](crate::Vm::tick) this often from now on, or no more.
    TickPeriod(Option<Duration>),
}

/// A response that a guest wrote.
#[derive(Debug, PartialEq)]
pub struct LocalReply {
    /// From 200 to 999.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderList,
    /// Its body.
    pub body: Vec<u8>,
    /// The status for a gRPC client, if the guest chose one.
    pub grpc_status: Option<u32>,
}

/// Names an [`HttpCall`] within its [`Vm`](crate::Vm).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId(pub(crate) u32);

/// A request that a guest wants made.
#[derive(Debug, PartialEq)]
pub struct HttpCall {
    /// To be given back with the response.
    pub id: CallId,
    /// One of [`Config::upstreams`](crate::Config::upstreams).
    pub upstream: String,
    /// They include `:method`, `:path` and `:authority`.
    pub headers: HeaderList,
    /// Its body.
    pub body: Vec<u8>,
    /// Its trailers.
    pub trailers: HeaderList,
    /// How long it may take in all.
    pub timeout: Duration,
}

/// The response to an [`HttpCall`].
#[derive(Debug, Default)]
pub struct CallResponse {
    /// They include `:status`.
    pub headers: HeaderList,
    /// Its body.
    pub body: Vec<u8>,
    /// Its trailers.
    pub trailers: HeaderList,
}
