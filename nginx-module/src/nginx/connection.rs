//! Runs an outgoing connection on nginx's event loop.

use std::ptr::NonNull;
use std::rc::Rc;

use ngx::ffi::*;

use super::{ERROR, OK};

/// The connection is closed when this is dropped.
pub(crate) struct Connection {
    raw: NonNull<ngx_connection_t>,
    /// The connection's data points to this.
    _on_ready: Box<OnReady>,
}

/// nginx's data is one word, which is too small for the closure's own pointer.
struct OnReady(Rc<dyn Fn()>);

pub(crate) enum Transfer {
    Bytes(usize),
    /// `on_ready` is called when it is worth trying again.
    Later,
    Closed,
}

thread_local! {
    /// This log discards everything. It is used for failures that have been logged already.
    static SILENT_LOG: NonNull<ngx_log_t> = {
        // SAFETY: the cycle's log is open, and a log is plain data.
        let log = unsafe { ngx::log::ngx_cycle_log().read() };
        Box::leak(Box::new(ngx_log_t { log_level: 0, ..log })).into()
    };
}

impl Connection {
    /// Begins to connect. `on_ready` is called whenever something may have happened.
    pub(crate) fn open(
        address: &mut ngx_addr_t,
        quietly: bool,
        on_ready: impl Fn() + 'static,
    ) -> Option<Self> {
        let mut on_ready = Box::new(OnReady(Rc::new(on_ready)));
        // SAFETY: this is plain C data, which nginx itself starts from zero.
        let mut peer: ngx_peer_connection_t = unsafe { std::mem::zeroed() };
        (peer.sockaddr, peer.socklen, peer.name) =
            (address.sockaddr, address.socklen, &mut address.name);
        peer.get = Some(ngx_event_get_peer);
        peer.log =
            if quietly { SILENT_LOG.with(|log| *log) } else { ngx::log::ngx_cycle_log() }.as_ptr();
        peer.set_log_error(ngx_connection_log_error_e_NGX_ERROR_ERR);
        // SAFETY: all that `peer` points to is valid; only the log is used after the call.
        let outcome = unsafe { ngx_event_connect_peer(&mut peer) };
        let raw = NonNull::new(peer.connection).filter(|_| outcome != ERROR)?;

        // SAFETY: the connection and its two events are ours until it is closed.
        unsafe {
            let raw = &mut *raw.as_ptr();
            raw.data = (&raw mut *on_ready).cast();
            (*raw.read).handler = Some(notify);
            (*raw.write).handler = Some(notify);
            // An exiting worker asks idle connections to close, and so does not wait for a poll.
            raw.set_idle(1);
        }
        Some(Self { raw, _on_ready: on_ready })
    }

    pub(crate) fn send(&mut self, bytes: &[u8]) -> Transfer {
        let raw = self.raw.as_ptr();
        // SAFETY: the connection is open, and nginx only reads that many bytes.
        let sent =
            unsafe { (*raw).send.map(|send| send(raw, bytes.as_ptr().cast_mut(), bytes.len())) };
        self.outcome(sent)
    }

    pub(crate) fn receive(&mut self, buffer: &mut [u8]) -> Transfer {
        let raw = self.raw.as_ptr();
        // SAFETY: the connection is open, and nginx writes at most that many bytes.
        let received =
            unsafe { (*raw).recv.map(|recv| recv(raw, buffer.as_mut_ptr(), buffer.len())) };
        self.outcome(received)
    }

    fn outcome(&self, result: Option<isize>) -> Transfer {
        // SAFETY: the connection is open.
        let (read, write, close) = unsafe {
            let raw = self.raw.as_ref();
            (raw.read, raw.write, raw.close() != 0)
        };
        // SAFETY: the events belong to the open connection. Some event methods need to be told
        // again what to wait for.
        let rearm = || unsafe {
            ngx_handle_read_event(read, 0) == OK && ngx_handle_write_event(write, 0) == OK
        };
        match result {
            Some(count @ 1..) if !close => Transfer::Bytes(count.unsigned_abs()),
            Some(again) if again == NGX_AGAIN as isize && !close && rearm() => Transfer::Later,
            _ => Transfer::Closed,
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: it is open, and nothing uses it after this.
        unsafe { ngx_close_connection(self.raw.as_ptr()) };
    }
}

unsafe extern "C" fn notify(event: *mut ngx_event_t) {
    // SAFETY: the event is an open connection's, whose data `open` has set. The closure is cloned
    // because it may close the connection.
    let on_ready = unsafe {
        let connection = &*(*event).data.cast::<ngx_connection_t>();
        (*connection.data.cast::<OnReady>()).0.clone()
    };
    on_ready();
}
