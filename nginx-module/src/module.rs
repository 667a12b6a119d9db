//! Exports the symbols that nginx's loader looks for, and the module's entry points.

use std::ffi::{c_char, c_void};
use std::ptr::{self, null_mut};

use ngx::ffi::*;
use ngx::http::HttpModule;

use crate::{config, directives, open_files, phases, transport, variables, worker};

pub(crate) struct Serin;

impl HttpModule for Serin {
    fn module() -> &'static ngx_module_t {
        let module = &raw const MODULE;
        // SAFETY: nginx writes to it only while it loads the library.
        unsafe { &*module }
    }
}

static CONTEXT: ngx_http_module_t = ngx_http_module_t {
    preconfiguration: Some(variables::register),
    postconfiguration: Some(finish_configuration),
    create_main_conf: Some(Serin::create_main_conf),
    init_main_conf: None,
    create_srv_conf: None,
    merge_srv_conf: None,
    create_loc_conf: Some(Serin::create_loc_conf),
    merge_loc_conf: Some(merge_location),
};

static mut MODULE: ngx_module_t = ngx_module_t {
    ctx: (&raw const CONTEXT).cast_mut().cast(),
    commands: (&raw mut directives::COMMANDS).cast(),
    type_: NGX_HTTP_MODULE as ngx_uint_t,
    init_module: Some(open_files::check_configuration),
    init_process: Some(worker::start),
    exit_process: Some(worker::stop),
    ..ngx_module_t::default()
};

// SAFETY: these are the names and types that nginx's loader asks for, and nothing else has them.
#[unsafe(export_name = "ngx_modules")]
static mut MODULES: [*mut ngx_module_t; 2] = [&raw mut MODULE, null_mut()];

#[unsafe(export_name = "ngx_module_names")]
static mut NAMES: [*const c_char; 2] = [c"ngx_http_serin_module".as_ptr(), ptr::null()];

unsafe extern "C" fn merge_location(
    conf: *mut ngx_conf_t,
    outer: *mut c_void,
    location: *mut c_void,
) -> *mut c_char {
    // SAFETY: nginx passes valid pointers to this callback.
    let merged = unsafe { Serin::merge_loc_conf(conf, outer, location) };
    // SAFETY: nginx passes a valid pointer to this callback.
    let conf = unsafe { &*conf };
    let outcome = transport::survey(conf).ok_or(config::ConfigError::Nginx);
    #[cfg(http_cache)]
    let outcome = outcome.and_then(|()| crate::cache_key::check(conf));
    if config::status(conf, outcome) != crate::nginx::OK {
        return ngx::core::NGX_CONF_ERROR;
    }
    merged
}

unsafe extern "C" fn finish_configuration(conf: *mut ngx_conf_t) -> ngx_int_t {
    // SAFETY: nginx passes a valid pointer to this callback.
    let conf = unsafe { &mut *conf };
    let outcome = config::finish(conf)
        .and_then(|in_use| if in_use { phases::register(conf) } else { Ok(()) });
    config::status(conf, outcome)
}
