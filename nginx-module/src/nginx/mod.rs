//! Wraps the parts of nginx that the module uses in safe handles.

mod connection;
mod event;
mod headers;
mod request;
mod text;

use std::ptr::NonNull;

use ngx::ffi::*;

pub(crate) use connection::{Connection, Transfer};
pub(crate) use event::Event;
pub(crate) use headers::{HeaderList, fields};
pub(crate) use request::Request;
pub(crate) use text::{ComplexValue, Text};

pub(crate) const OK: ngx_int_t = NGX_OK as ngx_int_t;
pub(crate) const ERROR: ngx_int_t = NGX_ERROR as ngx_int_t;

/// Writes to the main error log.
pub(crate) fn log(level: u32, message: &str) {
    let log = ngx::log::ngx_cycle_log().as_ptr();
    // SAFETY: the current cycle's log is open, and the message is passed as data, not as a format.
    unsafe {
        if (*log).log_level >= level as ngx_uint_t {
            ngx::log::log_error(level as ngx_uint_t, log, 0, message.as_bytes());
        }
    }
}

/// Returns whether this worker has been told to finish its requests and exit.
pub(crate) fn is_exiting() -> bool {
    // SAFETY: only this thread's main loop writes it.
    unsafe { ngx_exiting != 0 }
}

/// Returns whether over half of this worker's `worker_connections` are free.
pub(crate) fn has_spare_connections() -> bool {
    // SAFETY: the cycle is alive, and only this thread writes to it.
    unsafe { (*ngx_cycle).free_connection_n > (*ngx_cycle).connection_n / 2 }
}

/// Returns whether this process is one of these kinds, such as `NGX_PROCESS_WORKER`.
pub(crate) fn process_is(kinds: &[u32]) -> bool {
    // SAFETY: it is set before any module runs.
    kinds.contains(&(unsafe { ngx_process } as u32))
}

/// Points to an nginx pool that outlives this handle.
#[derive(Clone, Copy)]
pub(crate) struct Pool(*mut ngx_pool_t);

impl Pool {
    pub(crate) fn of(conf: &ngx_conf_t) -> Self {
        Self(conf.pool)
    }

    pub(crate) fn copy(self, bytes: &[u8]) -> Option<Text> {
        // SAFETY: the pool is alive, and the copy is in it.
        unsafe { ngx_str_t::from_bytes(self.0, bytes).map(|copy| Text::new(copy)) }
    }

    /// Moves a value into the pool, which will not drop it.
    pub(crate) fn place<T>(self, value: T) -> Option<NonNull<T>> {
        const { assert!(align_of::<T>() <= align_of::<usize>()) };
        // SAFETY: the pool is alive, and gives memory of this size, aligned to a word.
        unsafe {
            let place = NonNull::new(ngx_palloc(self.0, size_of::<T>()))?.cast();
            place.write(value);
            Some(place)
        }
    }

    /// Parses `ip:port`.
    pub(crate) fn address(self, text: &[u8]) -> Option<ngx_addr_t> {
        let name = self.copy(text)?.raw();
        let mut address = ngx_addr_t { sockaddr: std::ptr::null_mut(), socklen: 0, name };
        // SAFETY: the pool is alive, and `name` is that many bytes of it.
        let parsed = unsafe { ngx_parse_addr_port(self.0, &mut address, name.data, name.len) };
        (parsed == OK).then_some(address)
    }
}
