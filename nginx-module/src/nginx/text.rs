//! Wraps nginx's strings, and the templates with variables that it makes strings from.

use std::fmt;
use std::ptr::NonNull;

use ngx::ffi::*;

use super::{OK, Pool};

/// Points to a string whose bytes are static, or are in a pool that outlives this handle.
///
/// Any code can make an `ngx_str_t` that points anywhere, so safe functions take this instead.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Text(ngx_str_t);

impl Text {
    /// # Safety
    /// `raw` must be empty, or point to that many bytes which outlive every copy of the result.
    pub(crate) unsafe fn new(raw: ngx_str_t) -> Self {
        Self(raw)
    }

    pub(crate) fn from_static(text: &'static str) -> Self {
        Self(ngx_str_t { len: text.len(), data: text.as_ptr().cast_mut() })
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub(crate) fn raw(self) -> ngx_str_t {
        self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Points to a compiled template such as `$host`, in the configuration's pool.
#[derive(Clone, Copy)]
pub(crate) struct ComplexValue(NonNull<ngx_http_complex_value_t>);

impl ComplexValue {
    /// # Safety
    /// `raw` must be null, or a value that nginx has compiled into the configuration.
    pub(crate) unsafe fn new(raw: *mut ngx_http_complex_value_t) -> Option<Self> {
        NonNull::new(raw).map(Self)
    }

    /// Returns `None` if nginx is out of memory, or has logged what is wrong with the template.
    pub(crate) fn compile(conf: &mut ngx_conf_t, template: Text) -> Option<Self> {
        // SAFETY: both are plain C data, which nginx itself starts from zero.
        let (empty, mut job) = unsafe {
            std::mem::zeroed::<(ngx_http_complex_value_t, ngx_http_compile_complex_value_t)>()
        };
        let (compiled, mut template) = (Pool::of(conf).place(empty)?, template.raw());
        (job.cf, job.value, job.complex_value) = (conf, &mut template, compiled.as_ptr());
        // SAFETY: all that the job points to is valid for the call.
        (unsafe { ngx_http_compile_complex_value(&mut job) } == OK).then_some(Self(compiled))
    }

    pub(super) fn as_ptr(self) -> *mut ngx_http_complex_value_t {
        self.0.as_ptr()
    }
}
