//! Calls the filter at two points of a request: before its content phase, and at its response
//! header.

use std::cell::Cell;
use std::ptr::NonNull;

use ngx::ffi::*;
use ngx::http::{HttpModuleLocationConf, HttpModuleMainConf, NgxHttpCoreModule};

use crate::config::ConfigError;
use crate::decision::{Decision, RouteState};
use crate::module::Serin;
use crate::nginx::{ERROR, Request};

const DECLINED: ngx_int_t = NGX_DECLINED as ngx_int_t;

thread_local! {
    static NEXT_HEADER_FILTER: Cell<ngx_http_output_header_filter_pt> = const { Cell::new(None) };
}

pub(crate) fn register(conf: &mut ngx_conf_t) -> Result<(), ConfigError> {
    let core = NgxHttpCoreModule::main_conf_mut(conf).ok_or(ConfigError::Nginx)?;
    let handlers = &mut core.phases[ngx_http_phases_NGX_HTTP_PRECONTENT_PHASE as usize].handlers;
    // SAFETY: nginx has made the array, and is about to read it.
    let slot = NonNull::new(unsafe { ngx_array_push(handlers) }).ok_or(ConfigError::Nginx)?;
    // SAFETY: the array holds handlers, and has just made room for one.
    unsafe { slot.cast::<ngx_http_handler_pt>().write(Some(before_content)) };

    // SAFETY: this is how a filter joins the chain, which each configuration builds anew.
    NEXT_HEADER_FILTER
        .set(unsafe { (&raw mut ngx_http_top_header_filter).replace(Some(on_response_header)) });
    Ok(())
}

unsafe extern "C" fn before_content(request: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a valid pointer to this callback.
    let request = unsafe { Request::new(request) };
    if request.context().is_null() {
        // After an internal redirect, the last location's upstream is about to be replaced.
        Decision::latest(request)
            .filter(|last| last.is_followed())
            .inspect(|last| last.show_response());
    }
    // Files, such as error pages, have no content handler, and need no route.
    let enabled =
        Serin::location_conf(request.raw()).is_some_and(|location| location.enabled == Some(true));
    if !enabled || request.raw().content_handler.is_none() {
        return DECLINED;
    }
    let Some(decision) = Decision::for_location(request) else {
        return NGX_HTTP_INTERNAL_SERVER_ERROR as ngx_int_t;
    };
    decision.mark_followed();
    match decision.route_state() {
        RouteState::Routed => {
            decision.apply_target();
            request.normalise_host();
            request.hide_from_variables(imitates_forwarding_header);
            DECLINED
        }
        RouteState::Waiting => {
            decision.wait();
            NGX_AGAIN as ngx_int_t
        }
        // The handler returns a status and writes no body, so that `error_page` applies.
        RouteState::Refused(status) => {
            let _ = request.add_response_header("X-Serin-Reason", decision.reason());
            status as ngx_int_t
        }
    }
}

/// `$http_x_forwarded_proto` also reads `X_Forwarded_Proto`. A trusted load balancer lets that
/// name through from its clients, and nginx would then pass the value on under the real name.
fn imitates_forwarding_header(name: &[u8]) -> bool {
    let plain =
        || name.iter().map(|&byte| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() });
    let starts_with = |start: &[u8]| plain().take(start.len()).eq(start.iter().copied());
    name.contains(&b'_') && (starts_with(b"x-forwarded-") || starts_with(b"x-real-ip"))
}

unsafe extern "C" fn on_response_header(raw: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a valid pointer to this callback.
    let request = unsafe { Request::new(raw) };
    Decision::latest(request)
        .filter(|decision| decision.is_followed())
        .inspect(|decision| decision.show_response());
    // SAFETY: the next filter takes the request as this one got it.
    NEXT_HEADER_FILTER.get().map_or(ERROR, |next| unsafe { next(raw) })
}
