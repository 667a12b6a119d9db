//! Describes what a guest asks its proxy to do.

use std::time::Duration;

use crate::{Direction, HeaderList, StreamId};

/// The proxy carries out an effect after the guest has returned.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Pass on what was paused.
    Resume(StreamId, Direction),
    /// Answer the client with this.
    Reply(StreamId, LocalReply),
    /// Reset the stream.
    Reset(StreamId),
    /// The stream's instance trapped, and will never resume it. It must still be closed.
    Failed(StreamId),
    /// Make this request, and then call [`Vm::on_call_response`](crate::Vm::on_call_response).
    Call(HttpCall),
    /// Call [`Vm::tick`](crate::Vm::tick) this often from now on. `None` stops the ticks.
    TickPeriod(Option<Duration>),
}

/// Holds a response that a guest wrote.
#[derive(Debug, PartialEq)]
pub struct LocalReply {
    /// The status is between 200 and 999.
    pub status: u16,
    /// These are the response's headers.
    pub headers: HeaderList,
    /// This is the whole body.
    pub body: Vec<u8>,
    /// A gRPC client gets this status, if the guest chose one.
    pub grpc_status: Option<u32>,
}

/// Names an [`HttpCall`] within its [`Vm`](crate::Vm).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId(pub(crate) u32);

/// Describes a request that a guest wants the proxy to make.
#[derive(Debug, PartialEq)]
pub struct HttpCall {
    /// The proxy passes this id back with the response.
    pub id: CallId,
    /// This is one of [`Config::upstreams`](crate::Config::upstreams).
    pub upstream: String,
    /// The headers include `:method`, `:path` and `:authority`.
    pub headers: HeaderList,
    /// This is the whole body.
    pub body: Vec<u8>,
    /// These trailers follow the body.
    pub trailers: HeaderList,
    /// The whole call may take this long.
    pub timeout: Duration,
}

/// Holds the response to an [`HttpCall`].
#[derive(Debug, Default)]
pub struct CallResponse {
    /// The headers include `:status`.
    pub headers: HeaderList,
    /// This is the whole body.
    pub body: Vec<u8>,
    /// These trailers follow the body.
    pub trailers: HeaderList,
}
