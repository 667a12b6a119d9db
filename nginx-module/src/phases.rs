//! Calls the filter at two points of a request: before its content phase, and at its response
//! header.

use std::cell::Cell;
use std::ptr::NonNull;

use ngx::ffi::*;
use ngx::http::{HttpModuleLocationConf, HttpModuleMainConf, NgxHttpCoreModule};

use crate::config::ConfigError;
use crate::decision::{Decision, RouteState};
use crate::module::Serin;
use crate::nginx::{ERROR, Request, Text};
use crate::transport::Location;
use crate::{edits, mirror};

const DECLINED: ngx_int_t = NGX_DECLINED as ngx_int_t;

const NO_TLS: &str = "the app needs TLS, which this location has no serin_location for";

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
    mirror::register();
    Ok(())
}

unsafe extern "C" fn before_content(request: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a valid pointer to this callback.
    let request = unsafe { Request::new(request) };
    if request.context().is_null()
        && let Some(last) = Decision::latest(request).filter(|last| last.is_followed())
    {
        if last.arrive() {
            return follow(last);
        }
        // After an internal redirect, the last location's upstream is about to be replaced.
        last.show_response();
    }
    // Files, such as error pages, have no content handler, and need no route.
    let location = Serin::location_conf(request.raw()).filter(|it| it.enabled == Some(true));
    let Some(location) = location.filter(|_| request.raw().content_handler.is_some()) else {
        return DECLINED;
    };
    let Some(decision) = Decision::for_location(request) else {
        return NGX_HTTP_INTERNAL_SERVER_ERROR as ngx_int_t;
    };
    decision.mark_followed();
    match decision.route_state() {
        RouteState::Routed => {
            let target = location.locations.for_plan(&decision.plan(), request);
            match target {
                Some(Location::This) => follow(decision),
                Some(Location::Named(name)) => {
                    decision.move_to(name);
                    NGX_DONE as ngx_int_t
                }
                None => {
                    refuse(request, NGX_HTTP_SERVICE_UNAVAILABLE as u16, Text::from_static(NO_TLS))
                }
            }
        }
        RouteState::Waiting => {
            decision.wait();
            NGX_AGAIN as ngx_int_t
        }
        RouteState::Refused(status) => refuse(request, status, decision.reason()),
    }
}

fn follow(decision: &Decision) -> ngx_int_t {
    decision.request.normalise_host();
    decision.request.hide_from_variables(imitates_forwarding_header);
    decision.apply_edits();
    DECLINED
}

/// The handler returns a status and writes no body, so that `error_page` applies.
fn refuse(request: Request, status: u16, reason: Text) -> ngx_int_t {
    let _ = request.add_response_header(Text::from_static("X-Serin-Reason"), reason);
    status as ngx_int_t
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
    if let Some(decision) = Decision::latest(request).filter(|decision| decision.is_followed()) {
        decision.show_response();
        edits::of_response(decision);
    }
    // SAFETY: the next filter takes the request as this one got it.
    NEXT_HEADER_FILTER.get().map_or(ERROR, |next| unsafe { next(raw) })
}
