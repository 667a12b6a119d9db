//! Notes how an instance's response ended, so that the filter can count one that broke off.

use std::cell::Cell;

use ngx::ffi::*;
use serin_routemap::host::property::{CLIENT_LEFT_FLAG, CUT_FLAG};

use crate::decision::Decision;
use crate::nginx::{OK, Request};

type Finalize = Option<unsafe extern "C" fn(*mut ngx_http_request_t, ngx_int_t)>;

#[derive(Default)]
pub(crate) struct Ending {
    /// The callback of `proxy_pass` or `grpc_pass` that this module has replaced.
    original: Cell<Finalize>,
    /// The bits of the property `response.flags` that say how the response ended.
    pub(crate) flags: Cell<u64>,
}

impl Ending {
    /// Call this once for an upstream, before its first attempt.
    pub(crate) fn watch(&self, upstream: &mut ngx_http_upstream_t) {
        self.original.set(upstream.finalize_request.replace(finalize_request));
    }
}

unsafe extern "C" fn finalize_request(raw: *mut ngx_http_request_t, status: ngx_int_t) {
    // SAFETY: nginx passes a valid pointer to this callback.
    let request = unsafe { Request::new(raw) };
    let Some(Decision { ending, .. }) = Decision::latest(request) else { return };
    if status != OK && request.upstream().is_some_and(|upstream| upstream.header_sent() != 0) {
        // nginx gives the same status for a reset gRPC stream as for a failed write to the client.
        let by_client = request.has_lost_its_client()
            || [NGX_DONE as ngx_int_t, NGX_HTTP_CLIENT_CLOSED_REQUEST as ngx_int_t]
                .contains(&status);
        ending.flags.set(if by_client { CLIENT_LEFT_FLAG } else { CUT_FLAG });
    }
    if let Some(original) = ending.original.get() {
        // SAFETY: the replaced callback takes the arguments as this one got them.
        unsafe { original(raw, status) };
    }
}
