//! Applies an app's `timeout` and `retryOn` to one request.
//!
//! nginx reads both from the location's settings, so the request gets a copy of those until its
//! response begins.

use std::cell::Cell;
use std::ptr::NonNull;

use ngx::ffi::*;
use serin_routemap::host::{Plan, Statuses};

use crate::nginx::Request;

#[derive(Default)]
pub(crate) struct Limits {
    /// These are the location's own settings, while the request has a copy.
    original: Cell<Option<NonNull<ngx_http_upstream_conf_t>>>,
}

impl Limits {
    /// Call this once for an upstream, before its first attempt. Returns `None` if there is no memory.
    pub(crate) fn apply(
        &self,
        plan: &Plan,
        request: Request,
        upstream: &mut ngx_http_upstream_t,
    ) -> Option<()> {
        if plan.timeout.is_none() && plan.retry_on == Statuses::default() {
            return Some(());
        }
        let original = NonNull::new(upstream.conf)?;
        // SAFETY: the settings outlive the request, and are plain data that nginx only reads.
        let mut copy = unsafe { original.read() };
        copy.read_timeout =
            plan.timeout.map_or(copy.read_timeout, |it| it.as_millis() as ngx_msec_t);
        copy.next_upstream |= plan.retry_on.iter().map(flag_for).sum::<u32>() as ngx_uint_t;
        upstream.conf = request.pool()?.place(copy)?.as_ptr();
        self.original.set(Some(original));
        Some(())
    }

    /// Returns the location's own settings.
    pub(crate) fn settings(&self, upstream: &ngx_http_upstream_t) -> *mut ngx_http_upstream_conf_t {
        self.original.get().map_or(upstream.conf, NonNull::as_ptr)
    }

    /// Gives the response's body the location's own time again.
    pub(crate) fn lift(&self, request: Request) {
        let Some(original) = self.original.take() else { return };
        // SAFETY: `apply` had this upstream, whose connection is null or open.
        unsafe {
            let Some(upstream) = request.raw().upstream.as_mut() else { return };
            upstream.conf = original.as_ptr();
            if let Some(read) = upstream.peer.connection.as_ref().map(|it| it.read)
                && (*read).timer_set() != 0
            {
                ngx_del_timer(read);
                ngx_add_timer(read, original.as_ref().read_timeout);
            }
        }
    }
}

fn flag_for(status: u16) -> u32 {
    match status {
        429 => NGX_HTTP_UPSTREAM_FT_HTTP_429,
        500 => NGX_HTTP_UPSTREAM_FT_HTTP_500,
        502 => NGX_HTTP_UPSTREAM_FT_HTTP_502,
        503 => NGX_HTTP_UPSTREAM_FT_HTTP_503,
        504 => NGX_HTTP_UPSTREAM_FT_HTTP_504,
        _ => 0,
    }
}
