//! Implements the host calls for bodies, for controlling a stream, and for a guest's own requests.

use std::time::Duration;

use super::call::{Call, Outcome, Status};
use super::maps::{INVALID_HEADER, are_valid, decode};
use crate::state::State;
use crate::{
    CallId, Direction, Effect, HeaderList, Headers, HttpCall, LocalReply, LogLevel, Stream,
    StreamId,
};

const MAX_BODY_BYTES: usize = 32 << 20;
const MAX_OPEN_CALLS: usize = 4096;

/// This applies to a call that gives no timeout, so that every call ends.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns `None` for the directions of a TCP stream, which an HTTP filter does not have.
fn direction(half: u32) -> Outcome<Option<Direction>> {
    match half {
        0 => Ok(Some(Direction::Request)),
        1 => Ok(Some(Direction::Response)),
        2 | 3 => Ok(None),
        _ => Err(Status::BadArgument),
    }
}

fn body<S: Stream>(state: &mut State<S>, kind: u32) -> Outcome<&mut Vec<u8>> {
    let missing = if kind <= 8 { Status::NotFound } else { Status::BadArgument };
    let direction = direction(kind).ok().flatten().ok_or(missing)?;
    state
        .persistent
        .stream(state.effective)
        .and_then(|stream| stream.body(direction))
        .ok_or(Status::NotFound)
}

fn buffer<S: Stream>(state: &mut State<S>, kind: u32) -> Outcome<&[u8]> {
    match kind {
        4 => Ok(&state.call_response.body),
        // The VM configuration is always empty.
        6 => Ok(&[]),
        7 => Ok(&state.plugin_state.config.configuration),
        // As in Envoy, a stream's body is empty while there is none.
        0 | 1 if state.persistent.stream(state.effective).is_some() => {
            Ok(body(state, kind).map_or(&[], |body| &body[..]))
        }
        _ => body(state, kind).map(|body| &body[..]),
    }
}

/// Returns the range that `start` and `size` cover, within `length` bytes.
fn clip(start: u32, size: u32, length: usize) -> std::ops::Range<usize> {
    (start as usize).min(length)..(start as usize).saturating_add(size as usize).min(length)
}

impl<S: Stream> Call<'_, S> {
    pub(super) fn proxy_get_buffer_status(
        &mut self,
        kind: u32,
        size_out: u32,
        flags_out: u32,
    ) -> Outcome {
        let size = buffer(self.state(), kind)?.len();
        self.write_u32(size_out, size as u32)?;
        self.write_u32(flags_out, 0)
    }

    pub(super) fn proxy_get_buffer_bytes(
        &mut self,
        kind: u32,
        start: u32,
        max_size: u32,
        bytes_out: u32,
        size_out: u32,
    ) -> Outcome {
        self.return_bytes(bytes_out, size_out, |_, state, bytes| {
            buffer(state, kind)
                .map(|buffer| bytes.extend_from_slice(&buffer[clip(start, max_size, buffer.len())]))
        })
    }

    pub(super) fn proxy_set_buffer_bytes(
        &mut self,
        kind: u32,
        start: u32,
        replaced: u32,
        bytes: u32,
        size: u32,
    ) -> Outcome {
        let (memory, state) = self.parts();
        let (bytes, body) = (memory.read(bytes, size)?, body(state, kind)?);
        let replaced = clip(start, replaced, body.len());
        let shifted = body.len() - replaced.end;
        if body.len() - replaced.len() + bytes.len() > MAX_BODY_BYTES {
            return Err(Status::BadArgument);
        }
        body.splice(replaced, bytes.iter().copied());
        state.spend(shifted);
        Ok(())
    }

    /// In the root context this does nothing, as in Envoy.
    pub(super) fn proxy_continue_stream(&mut self, half: u32) -> Outcome {
        let Some(direction) = direction(half)? else { return Ok(()) };
        self.stream_id().map_or(Ok(()), |id| self.effect(Effect::Resume(id, direction)))
    }

    pub(super) fn proxy_close_stream(&mut self, half: u32) -> Outcome {
        let Some(_) = direction(half)? else { return Ok(()) };
        self.stream_id().map_or(Ok(()), |id| self.effect(Effect::Reset(id)))
    }

    #[allow(clippy::too_many_arguments, reason = "the ABI's own")]
    pub(super) fn proxy_send_local_response(
        &mut self,
        status: u32,
        details: u32,
        details_size: u32,
        body: u32,
        body_size: u32,
        headers: u32,
        headers_size: u32,
        grpc_status: i32,
    ) -> Outcome {
        let (memory, _) = self.parts();
        memory.read(details, details_size)?;
        let headers = decode(memory.read(headers, headers_size)?)?;
        let body = memory.read(body, body_size)?.to_vec();
        let Ok(status @ 200..1000) = u16::try_from(status) else {
            return self.fail_request("the filter replied with a status that HTTP does not allow");
        };
        if !are_valid(&headers) {
            return self.fail_request(INVALID_HEADER);
        }
        let reply = LocalReply { status, headers, body, grpc_status: grpc_status.try_into().ok() };
        self.stream_id().map_or(Ok(()), |id| self.effect(Effect::Reply(id, reply)))
    }

    /// Answers the request with 503, and tells the guest that its call worked.
    ///
    /// What a guest writes often comes from the client. SDKs trap on any other status, so one
    /// client could fail every request of the instance.
    pub(super) fn fail_request(&mut self, cause: &str) -> Outcome {
        let id = self.stream_id().ok_or(Status::BadArgument)?;
        self.state().log(LogLevel::Error, &format!("{cause}; the request fails"));
        let (headers, body) = (HeaderList::default(), format!("{cause}\n").into_bytes());
        self.effect(Effect::Reply(id, LocalReply { status: 503, headers, body, grpc_status: None }))
    }

    #[allow(clippy::too_many_arguments, reason = "the ABI's own")]
    pub(super) fn proxy_http_call(
        &mut self,
        upstream: u32,
        upstream_size: u32,
        headers: u32,
        headers_size: u32,
        body: u32,
        body_size: u32,
        trailers: u32,
        trailers_size: u32,
        timeout: u32,
        id_out: u32,
    ) -> Outcome {
        let (memory, state) = self.parts();
        let name = memory.read(upstream, upstream_size)?;
        let upstream =
            state.plugin_state.config.upstreams.iter().find(|known| known.as_bytes() == name);
        let mut call = HttpCall {
            upstream: upstream.ok_or(Status::BadArgument)?.clone(),
            headers: decode(memory.read(headers, headers_size)?)?,
            body: memory.read(body, body_size)?.to_vec(),
            trailers: decode(memory.read(trailers, trailers_size)?)?,
            timeout: if timeout == 0 {
                DEFAULT_TIMEOUT
            } else {
                Duration::from_millis(timeout.into())
            },
            id: CallId(state.fresh_id()),
        };
        // Envoy treats `host` and `:authority` as the same header.
        for (name, _) in call.headers.0.iter_mut().filter(|(name, _)| name == b"host") {
            *name = b":authority".into();
        }
        let has = |name: &str| call.headers.get(name.as_bytes()).is_some();
        let is_whole = has(":method") && has(":path") && has(":authority");
        if !(is_whole && are_valid(&call.headers) && are_valid(&call.trailers)) {
            return Err(Status::BadArgument);
        }
        if state.calls.len() == MAX_OPEN_CALLS {
            return Err(Status::InternalFailure);
        }
        self.write_u32(id_out, call.id.0)?;
        self.state().calls.insert(call.id);
        self.effect(Effect::Call(call))
    }

    /// Gives the guest the status of the HTTP call that is being answered.
    pub(super) fn proxy_get_status(
        &mut self,
        code_out: u32,
        message_out: u32,
        size_out: u32,
    ) -> Outcome {
        let status = self.state().call_response.headers.get(b":status");
        let code = status.and_then(|status| str::from_utf8(status).ok()?.parse().ok());
        self.write_u32(code_out, code.unwrap_or(0))?;
        self.return_bytes(message_out, size_out, |_, _, _| Ok(()))
    }

    fn stream_id(&mut self) -> Option<StreamId> {
        let state = self.state();
        state.persistent.stream(state.effective).map(|_| StreamId(state.effective))
    }
}
