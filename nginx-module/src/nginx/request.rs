//! Reads and changes an nginx request.

use std::borrow::Cow;
use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};

use ngx::ffi::*;
use ngx::http::HttpModule;

use super::{ComplexValue, OK, Pool, Text};
use crate::module::Serin;

/// This handle is valid as long as the request's pool, and must not be stored anywhere that
/// outlives the pool.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Request(NonNull<ngx_http_request_t>);

/// A pool calls such a function just before it is destroyed.
pub(crate) type CleanUp = unsafe extern "C" fn(*mut c_void);

impl Request {
    /// # Safety
    /// `raw` is a request that nginx passed to the current callback.
    pub(crate) unsafe fn new(raw: *mut ngx_http_request_t) -> Self {
        // SAFETY: nginx passes no null request.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }

    pub(crate) fn as_ptr(self) -> *mut ngx_http_request_t {
        self.0.as_ptr()
    }

    /// Borrows the request for reading. The borrow must end before nginx or [`Self::change`] is
    /// called.
    ///
    /// Read no flag from `uri_changes` on, such as `internal`: for nginx 1.29.3 and later, bindgen
    /// puts those two bits too early.
    pub(crate) fn raw(&self) -> &ngx_http_request_t {
        // SAFETY: the request is alive, and only this thread writes to it.
        unsafe { self.0.as_ref() }
    }

    pub(super) fn change<T>(self, change: impl FnOnce(&mut ngx_http_request_t) -> T) -> T {
        // SAFETY: the request is alive, and the closures here call nothing else that reaches it.
        change(unsafe { &mut *self.as_ptr() })
    }

    pub(crate) fn main(self) -> Self {
        NonNull::new(self.raw().main).map_or(self, Self)
    }

    /// Returns the parent, if this is a subrequest that repeats it in the same location.
    pub(crate) fn cloned_from(self) -> Option<Self> {
        let parent = Self(NonNull::new(self.raw().parent)?);
        let place = |request: Self| (request.raw().loc_conf, request.raw().uri.data);
        (place(self) == place(parent)).then_some(parent)
    }

    /// Returns `None` while the pool is being destroyed.
    pub(crate) fn pool(self) -> Option<Pool> {
        Some(Pool(NonNull::new(self.raw().pool)?.as_ptr()))
    }

    pub(crate) fn upstream(&self) -> Option<&ngx_http_upstream_t> {
        // SAFETY: the pointer is null, or points into the request's pool.
        unsafe { self.raw().upstream.as_ref() }
    }

    /// Returns the state of the latest upstream attempt.
    pub(crate) fn upstream_state(&self) -> Option<&ngx_http_upstream_state_t> {
        // SAFETY: the pointer is null, or points into the request's pool.
        unsafe { self.upstream()?.state.as_ref() }
    }

    /// Returns the status that the instance sent, even if `error_page` has changed it.
    pub(crate) fn upstream_status(&self) -> usize {
        let upstream = match self.upstream_state().map(|state| state.status) {
            // From 1.29.0, the state still says 103 after the final response has arrived.
            Some(103) => self.upstream().map(|upstream| upstream.headers_in.status_n),
            status => status,
        };
        upstream.filter(|&status| status != 0).unwrap_or(self.raw().headers_out.status)
    }

    pub(crate) fn is_websocket(&self) -> bool {
        // SAFETY: the pointer is null, or points to an entry of the request's header list.
        let upgrade = unsafe { self.raw().headers_in.upgrade.as_ref() };
        upgrade.is_some_and(|field| field.value.as_bytes().eq_ignore_ascii_case(b"websocket"))
    }

    /// Returns the client's address, after `real_ip_header` has been applied.
    pub(crate) fn client(&self) -> &[u8] {
        // SAFETY: a connection outlives its requests.
        unsafe { (*self.raw().connection).addr_text.as_bytes() }
    }

    pub(crate) fn is_over_tls(&self) -> bool {
        // SAFETY: a connection outlives its requests.
        unsafe { !(*self.raw().connection).ssl.is_null() }
    }

    pub(crate) fn has_body(&self) -> bool {
        self.raw().headers_in.content_length_n > 0 || self.raw().headers_in.chunked() != 0
    }

    /// Returns whether the client has closed its connection, reset its stream, or stopped reading.
    pub(crate) fn has_lost_its_client(&self) -> bool {
        // SAFETY: a connection outlives its requests.
        let connection = unsafe { &*self.raw().connection };
        connection.error() != 0 || connection.timedout() != 0
    }

    /// Returns this module's context, which nginx clears at each internal redirect.
    pub(crate) fn context(self) -> *mut c_void {
        // SAFETY: the array has a slot for each HTTP module.
        unsafe { *self.raw().ctx.add(Serin::module().ctx_index) }
    }

    /// # Safety
    /// `context` must point to a decision in this request's pool, because readers assume so.
    pub(crate) unsafe fn set_context(self, context: *mut c_void) {
        // SAFETY: the array has a slot for each HTTP module.
        unsafe { *self.raw().ctx.add(Serin::module().ctx_index) = context };
    }

    /// Has the pool call `clean_up` with `data` just before the pool is destroyed.
    ///
    /// # Safety
    /// That call must be sound, and `data` must stay valid until it is made.
    pub(crate) unsafe fn on_end(self, clean_up: CleanUp, data: *mut c_void) -> Option<()> {
        // SAFETY: the pool is alive, and the entry that it gives is ours to fill.
        let entry = unsafe { ngx_pool_cleanup_add(self.pool()?.0, 0).as_mut() }?;
        (entry.handler, entry.data) = (Some(clean_up), data);
        Some(())
    }

    /// Returns the data of each [`Self::on_end`] call with this function, the latest first.
    /// Subrequests share the list.
    pub(crate) fn registered(self, clean_up: CleanUp) -> impl Iterator<Item = *mut c_void> {
        // SAFETY: the pool is alive, and so is the list in it.
        let first = self.pool().and_then(|pool| unsafe { (*pool.0).cleanup.as_ref() });
        // SAFETY: each entry of the list is in the same pool.
        std::iter::successors(first, |entry| unsafe { entry.next.as_ref() })
            .filter(move |entry| {
                entry.handler.is_some_and(|handler| std::ptr::fn_addr_eq(handler, clean_up))
            })
            .map(|entry| entry.data)
    }

    /// Returns the host that the client asked for, with the port if it gave one.
    pub(crate) fn authority(self) -> Text {
        let headers = &self.raw().headers_in;
        // SAFETY: the pointer is null, or points to an entry of the request's header list.
        let header = unsafe { headers.host.as_ref() }.map(|header| header.value);
        // SAFETY: each of the three lives as long as the request.
        unsafe { Text::new(self.authority_in_target().or(header).unwrap_or(headers.server)) }
    }

    /// Returns the authority in a line such as `GET http://web:81/`, and from nginx 1.28.1 also
    /// `:authority`. It takes precedence over `Host`.
    fn authority_in_target(self) -> Option<ngx_str_t> {
        let raw = self.raw();
        let start = NonNull::new(raw.host_start)?;
        let host_bytes = raw.host_end.addr().checked_sub(start.addr().get())?;
        // In a request line, most versions of nginx put the host's end before the port.
        let offset = raw.host_end.addr().checked_sub(raw.request_line.data.addr());
        let port_bytes = match offset.and_then(|offset| raw.request_line.as_bytes().get(offset..)) {
            Some([b':', rest @ ..]) => 1 + rest.iter().take_while(|it| it.is_ascii_digit()).count(),
            _ => 0,
        };
        Some(ngx_str_t { len: host_bytes + port_bytes, data: start.as_ptr() })
    }

    /// Sets `$http_host` to the host that the request is routed by, if `Host` names another.
    pub(crate) fn normalise_host(self) {
        let header = NonNull::new(self.raw().headers_in.host);
        if let Some((mut header, authority)) = header.zip(self.authority_in_target()) {
            // nginx ends the value of each header with NUL, and some modules rely on that.
            let copy = || self.pool()?.copy(&[authority.as_bytes(), b"\0"].concat());
            // SAFETY: this is an entry of the request's header list, and nothing else is reading
            // it.
            let value = unsafe { &mut header.as_mut().value };
            if *value != authority
                && let Some(copy) = copy()
            {
                *value = ngx_str_t { len: authority.len, ..copy.raw() };
            }
        }
    }

    /// Returns the target that `proxy_pass` would send. That is the client's own text, unless nginx
    /// has rewritten the URI.
    pub(crate) fn target(&self) -> Cow<'_, [u8]> {
        let raw = self.raw();
        if raw.valid_unparsed_uri() != 0 {
            return raw.unparsed_uri.as_bytes().into();
        }
        let mut target = Vec::new();
        for &byte in raw.uri.as_bytes() {
            match byte {
                b'%' | b'?' | b'#' | ..=b' ' | 0x7f.. => {
                    target.extend(format!("%{byte:02X}").bytes())
                }
                _ => target.push(byte),
            }
        }
        if !raw.args.is_empty() {
            target.push(b'?');
            target.extend(raw.args.as_bytes());
        }
        target.into()
    }

    /// Returns the decoded path and the query, as rewritten so far.
    pub(crate) fn uri(self) -> [Text; 2] {
        // SAFETY: both live as long as the request.
        [self.raw().uri, self.raw().args].map(|text| unsafe { Text::new(text) })
    }

    /// Returns the path and query as the client wrote them, unless they have been swapped.
    pub(crate) fn unparsed_uri(self) -> Text {
        // SAFETY: it lives as long as the request.
        unsafe { Text::new(self.raw().unparsed_uri) }
    }

    /// nginx caches the first value of `$request_uri`, so this evaluates it before the target is
    /// swapped.
    pub(crate) fn cache_request_uri(self) {
        let mut name = ngx::ngx_string!("request_uri");
        // SAFETY: the request is alive, and nginx only reads the name.
        unsafe {
            let key = ngx_hash_key(name.data, name.len);
            ngx_http_get_variable(self.as_ptr(), &mut name, key);
        }
    }

    /// Sets the text that `proxy_pass` sends and whether it is used, and returns the old pair.
    pub(crate) fn swap_target(self, (target, valid): (Text, bool)) -> (Text, bool) {
        let old = (self.unparsed_uri(), self.raw().valid_unparsed_uri() != 0);
        self.change(|raw| {
            raw.unparsed_uri = target.raw();
            raw.set_valid_unparsed_uri(valid.into());
        });
        old
    }

    pub(crate) fn evaluate(self, value: ComplexValue) -> Option<Text> {
        let mut text = ngx_str_t::empty();
        // SAFETY: the value is in the configuration, which outlives the request. The result is
        // there too, or in the request's pool.
        unsafe {
            (ngx_http_complex_value(self.as_ptr(), value.as_ptr(), &mut text) == OK)
                .then(|| Text::new(text))
        }
    }

    /// Runs the request on in a named location, as `try_files` does. It may be gone on return.
    pub(crate) fn move_to(self, name: Text) {
        // SAFETY: nginx only reads the name. The first call takes a reference that the second drops.
        unsafe {
            ngx_http_named_location(self.as_ptr(), &mut name.raw());
            ngx_http_finalize_request(self.as_ptr(), NGX_DONE as ngx_int_t);
        }
    }

    /// Suspends the request. Until it is resumed, nginx only watches for the client to leave.
    pub(crate) fn suspend(self) {
        self.change(|raw| {
            raw.read_event_handler = Some(ngx_http_test_reading);
            raw.write_event_handler = Some(ngx_http_request_empty_handler);
        });
    }

    /// Runs the waiting phase handler again. The request may be gone on return.
    pub(crate) fn resume(self) {
        let connection = self.change(|raw| {
            raw.read_event_handler = Some(ngx_http_block_reading);
            raw.write_event_handler = Some(ngx_http_core_run_phases);
            raw.connection
        });
        // SAFETY: this is what nginx does after any event; the second call checks for a closed connection.
        unsafe {
            ngx_http_core_run_phases(self.as_ptr());
            ngx_http_run_posted_requests(connection);
        }
    }

    /// Makes `proxy_pass` build its request again, before another attempt.
    pub(crate) fn recreate_upstream_request(self) -> bool {
        let (upstream, body) = (self.raw().upstream, self.raw().request_body);
        if upstream.is_null() {
            return false;
        }
        // SAFETY: the upstream and the body are in the request's pool. nginx takes the same steps.
        unsafe {
            (*upstream).request_bufs = body.as_ref().map_or(null_mut(), |body| body.bufs);
            (*upstream).create_request.is_some_and(|create| create(self.as_ptr()) == OK)
        }
    }
}
