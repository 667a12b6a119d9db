//! Drops an instance's interim responses, such as 103 Early Hints.
//!
//! nginx takes an interim response for the final one. It then passes the real response on as a
//! body that never ends, and neither the filter nor `proxy_next_upstream` sees the real status.

use std::cell::Cell;

use ngx::ffi::*;

use crate::decision::Decision;
use crate::nginx::{self, ERROR, Request};

/// Without a limit, an instance that sends only interim responses would occupy the worker for ever.
const MAX_BYTES: off_t = 1 << 20;

/// From 1.29.0 nginx reads 103 itself, and `early_hints` can pass it to the client.
const NGINX_READS_EARLY_HINTS: bool = nginx_version >= 1_029_000;

type Callback = Option<unsafe extern "C" fn(*mut ngx_http_request_t) -> ngx_int_t>;

/// Keeps the callbacks of `proxy_pass` that this module has replaced.
#[derive(Default)]
pub(crate) struct OriginalCallbacks {
    process_header: Cell<Callback>,
    reinit_request: Cell<Callback>,
}

/// Call this once for an upstream, before its first attempt.
pub(crate) fn install(upstream: &mut ngx_http_upstream_t, original_callbacks: &OriginalCallbacks) {
    original_callbacks.reinit_request.set(upstream.reinit_request.replace(reinit_request));
    replace_parser(upstream, original_callbacks);
}

fn replace_parser(upstream: &mut ngx_http_upstream_t, original_callbacks: &OriginalCallbacks) {
    let ours: unsafe extern "C" fn(_) -> _ = process_header;
    let parser = upstream.process_header.replace(ours);
    if parser.is_some_and(|parser| !std::ptr::fn_addr_eq(parser, ours)) {
        original_callbacks.process_header.set(parser);
    }
}

/// nginx calls this before a retry, and `proxy_pass` then puts its own parser back.
unsafe extern "C" fn reinit_request(raw: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a valid pointer to this callback.
    let Some(decision) = Decision::latest(unsafe { Request::new(raw) }) else { return ERROR };
    // SAFETY: the replaced callback takes the request as this one got it, with its upstream.
    unsafe {
        let status =
            decision.original_callbacks.reinit_request.get().map_or(ERROR, |reinit| reinit(raw));
        replace_parser(&mut *(*raw).upstream, &decision.original_callbacks);
        status
    }
}

unsafe extern "C" fn process_header(raw: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a valid pointer to this callback.
    let request = unsafe { Request::new(raw) };
    let Some(decision) = Decision::latest(request) else { return ERROR };
    let received = request.upstream_state().map_or(0, |state| state.bytes_received);
    // SAFETY: nginx calls this on a request with an upstream.
    let upstream = unsafe { &mut *(*raw).upstream };
    let buffer = &mut upstream.buffer;
    // SAFETY: these two pointers bound the bytes that have arrived and have not been parsed.
    let unread = unsafe {
        std::slice::from_raw_parts_mut(buffer.pos, buffer.last.offset_from_unsigned(buffer.pos))
    };
    let (interim, is_final) = scan(unread);
    if interim > 0 {
        // The remaining bytes are moved to the front, because the cache stores the buffer from its
        // start.
        unread.copy_within(interim.., 0);
        buffer.last = buffer.last.wrapping_sub(interim);
    }
    // nginx may call a parser before anything has arrived, as it does for a tunnel.
    if is_final || received == 0 {
        let parser = decision.original_callbacks.process_header.get();
        upstream.process_header = parser;
        // SAFETY: the replaced callback takes the request as this one got it.
        parser.map_or(ERROR, |parse| unsafe { parse(raw) })
    } else if received > MAX_BYTES {
        let (address, limit) = (decision.instance().address, MAX_BYTES >> 20);
        nginx::log(
            NGX_LOG_ERR,
            &format!("serin: {address} sent over {limit} MiB of 1xx responses"),
        );
        NGX_HTTP_UPSTREAM_INVALID_HEADER as ngx_int_t
    } else {
        NGX_AGAIN as ngx_int_t
    }
}

/// Returns the length of the complete interim responses at the start, and whether the final
/// response is known to follow them. Another protocol, such as gRPC, counts as final from its first
/// byte.
fn scan(bytes: &[u8]) -> (usize, bool) {
    let mut rest = bytes;
    let is_final = loop {
        let Some(is_interim) = starts_interim(rest) else { break false };
        if !is_interim {
            break true;
        }
        let Some(after) = after_head(rest) else { break false };
        rest = after;
    };
    (bytes.len() - rest.len(), is_final)
}

/// Returns `None` until there are enough bytes to tell.
fn starts_interim(bytes: &[u8]) -> Option<bool> {
    const START: &[u8] = b"HTTP/1.1 1";
    let Some(rest) = bytes.strip_prefix(START) else {
        return (!START.starts_with(bytes)).then_some(false);
    };
    Some(match rest.first_chunk()? {
        // 101 is the final response to a WebSocket request.
        b"01" => false,
        b"03" => !NGINX_READS_EARLY_HINTS,
        digits => digits.iter().all(u8::is_ascii_digit),
    })
}

/// Returns the bytes after the first empty line. Like nginx, this accepts a line that ends without
/// CR.
fn after_head(bytes: &[u8]) -> Option<&[u8]> {
    (0..bytes.len()).find_map(|at| match &bytes[at..] {
        [b'\n', b'\n', rest @ ..] | [b'\n', b'\r', b'\n', rest @ ..] => Some(rest),
        _ => None,
    })
}
