//! Describes a request and its outcome for the filter's direct call.

use std::time::Duration;

use ngx::ffi::{NGX_HTTP_HEAD, ngx_list_t, ngx_uint_t};
use serin_routemap::ProxyChoice;
use serin_routemap::host::direct::{self, Event, Moment};

use crate::decision::Decision;
use crate::nginx::{Request, fields};

pub(crate) fn write_request(decision: &Decision, at: Duration, input: &mut Vec<u8>) {
    let request = &decision.request;
    let (authority, target) = (request.authority(), request.target());
    let [key, version] = decision.choice.get();
    let head = direct::Request {
        at,
        app: decision.route_app.as_bytes(),
        authority: authority.as_bytes(),
        target: &target,
        method: request.raw().method_name.as_bytes(),
        client_ip: request.client(),
        choice: ProxyChoice { key: key.as_bytes(), version: version.as_bytes() },
        headers: &[],
    };
    head.encode(input);
    if request.is_over_tls() {
        direct::Request::append_header(input, b":scheme", b"https");
    }
    for (name, value) in fields(&request.raw().headers_in.headers) {
        direct::Request::append_header(input, name, value);
    }
}

pub(crate) fn response(decision: &Decision) -> Event {
    let request = &decision.request;
    let (has_ended, sent) = (has_no_body(request), request.upstream().map(|it| &it.headers_in));
    // SAFETY: the pointer is null, or points to an entry of the upstream's header list.
    let content_type = sent.and_then(|sent| unsafe { sent.content_type.as_ref() });
    Event {
        moment: Moment::Response,
        status: request.upstream_status() as u16,
        has_ended,
        grpc_status: has_ended.then(|| grpc_status(&request.raw().headers_out.headers)).flatten(),
        is_empty: sent.filter(|it| !it.content_length.is_null()).map(|it| it.content_length_n == 0),
        is_grpc: content_type.is_some_and(|field| direct::is_grpc(field.value.as_bytes())),
        ..progress(decision)
    }
}

pub(crate) fn end(decision: &Decision) -> Event {
    Event {
        grpc_status: grpc_status(&decision.request.raw().headers_out.trailers),
        only_logged: !decision.is_followed(),
        ..progress(decision)
    }
}

pub(crate) fn has_no_body(request: &Request) -> bool {
    let raw = request.raw();
    raw.method == NGX_HTTP_HEAD as ngx_uint_t || raw.headers_out.content_length_n == 0
}

fn progress(decision: &Decision) -> Event {
    Event {
        attempts: decision.attempts() as u8,
        flags: decision.flags() as u32,
        ..Event::default()
    }
}

fn grpc_status(list: &ngx_list_t) -> Option<u8> {
    let (_, value) = fields(list).find(|(name, _)| name.eq_ignore_ascii_case(b"grpc-status"))?;
    direct::grpc_status(value)
}
