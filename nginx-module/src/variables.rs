//! Provides the `$serin_*` variables.

use ngx::ffi::*;
use serin_routemap::host::{PREFIX_HEADER, Place};
use serin_util::host_port;

use crate::decision::Decision;
use crate::nginx::{ERROR, OK, Request};

/// The text must be static or in the request's pool, because nginx keeps a pointer to it.
type Read = fn(&Decision) -> ngx_str_t;

const VARIABLES: [(&str, Read); 8] = [
    ("serin_app", |decision| borrowed(decision.plan().app)),
    ("serin_version", |decision| borrowed(decision.plan().version)),
    ("serin_address", |decision| borrowed(decision.instance().address)),
    ("serin_host", |decision| borrowed(decision.instance().host)),
    ("serin_upstream_host", |decision| {
        if decision.plan().rewrite_host {
            borrowed(decision.instance().host)
        } else {
            decision.request.authority().raw()
        }
    }),
    ("serin_tls_name", |decision| {
        borrowed(decision.plan().tls_name.unwrap_or(host_port::split(decision.instance().host).0))
    }),
    ("serin_prefix", |decision| {
        let plan = decision.plan();
        let edit = plan.extras.edits(Place::Request).find(|(name, _)| *name == PREFIX_HEADER);
        borrowed(edit.and_then(|(_, value)| str::from_utf8(value).ok()).unwrap_or_default())
    }),
    ("serin_reason", |decision| decision.reason().raw()),
];

fn borrowed(text: &str) -> ngx_str_t {
    ngx_str_t { len: text.len(), data: text.as_ptr().cast_mut() }
}

pub(crate) unsafe extern "C" fn register(conf: *mut ngx_conf_t) -> ngx_int_t {
    for (index, (name, _)) in VARIABLES.iter().enumerate() {
        let mut name = borrowed(name);
        // The variables are not cached, because a retry or an internal redirect changes them.
        let flags = NGX_HTTP_VAR_NOCACHEABLE as ngx_uint_t;
        // SAFETY: nginx passes a valid `conf` and copies the name. The variable that it returns is
        // ours to fill.
        let Some(variable) = (unsafe { ngx_http_add_variable(conf, &mut name, flags).as_mut() })
        else {
            return ERROR;
        };
        variable.get_handler = Some(get);
        variable.data = index;
    }
    OK
}

unsafe extern "C" fn get(
    request: *mut ngx_http_request_t,
    value: *mut ngx_variable_value_t,
    index: usize,
) -> ngx_int_t {
    // SAFETY: nginx passes a valid pointer to this callback.
    let request = unsafe { Request::new(request) };
    let decision = Decision::latest(request).or_else(|| Decision::inherit(request));
    let decision = decision.or_else(|| Decision::latest(request.main()));
    let decision = decision.or_else(|| Decision::for_location(request.main()));
    let text = decision.map(VARIABLES[index].1).unwrap_or_default();

    // SAFETY: nginx passes a valid value. It is borrowed only now, because deciding may evaluate
    // other variables.
    let value = unsafe { &mut *value };
    value.data = text.data;
    value.set_len(text.len as u32);
    value.set_valid(1);
    value.set_no_cacheable(1);
    value.set_not_found(text.is_empty().into());
    OK
}
