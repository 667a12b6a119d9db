//! Raises and checks the limit on open files, which must be enough for `worker_connections`.
//!
//! With the usual soft limit of 1,024, some 500 requests to one app that hangs would leave a worker
//! no socket for any other app.

use libc::{RLIMIT_NOFILE, getrlimit, rlim_t, rlimit, setrlimit};
use ngx::ffi::*;
use ngx::http::HttpModuleMainConf;

use crate::module::Serin;
use crate::nginx::{self, OK};

/// A worker needs these for its logs and for other files that are not connections.
const SPARE_FILES: rlim_t = 32;

/// Raises the master's soft limit to its hard one, for the workers to inherit.
/// `worker_rlimit_nofile` is applied later, and so still decides where it is given.
pub(crate) fn raise() {
    if let Some(limit) = limit() {
        let raised = rlimit { rlim_cur: limit.rlim_max, ..limit };
        // SAFETY: it only reads the limit. If it fails, `check_worker` reports the result.
        unsafe { setrlimit(RLIMIT_NOFILE, &raised) };
    }
}

/// Warns during `nginx -t` if the limit that the workers are expected to get is too low.
pub(crate) unsafe extern "C" fn check_configuration(cycle: *mut ngx_cycle_t) -> ngx_int_t {
    // SAFETY: nginx passes a valid cycle, which has the core module's settings. The flag is set at
    // start.
    let (cycle, core, is_test) = unsafe {
        let core = *(*cycle).conf_ctx.add(ngx_core_module.index);
        (&*cycle, &*core.cast::<ngx_core_conf_t>(), ngx_test_config != 0)
    };
    if is_test && Serin::main_conf(cycle).is_some_and(|main| main.plugin.is_some()) {
        warn_if_too_low(cycle, core.rlimit_nofile.try_into().ok().or_else(soft_limit));
    }
    OK
}

/// Warns if the limit that the workers really got is too low. Only the first worker logs this.
pub(crate) fn check_worker(cycle: &ngx_cycle_t) {
    // SAFETY: it is set before any module starts in a worker.
    if unsafe { ngx_worker } == 0 {
        warn_if_too_low(cycle, soft_limit());
    }
}

fn warn_if_too_low(cycle: &ngx_cycle_t, files: Option<rlim_t>) {
    let connections = cycle.connection_n as rlim_t;
    let needed = connections + SPARE_FILES;
    if let Some(files) = files.filter(|&files| files < needed) {
        let message = format!(
            "serin: a worker may open only {files} files, too few for its {connections} \
             worker_connections, so one app that hangs can stop the others; raise \
             worker_rlimit_nofile and the hard limit (LimitNOFILE in systemd) to at least {needed}"
        );
        nginx::log(NGX_LOG_WARN, &message);
    }
}

fn soft_limit() -> Option<rlim_t> {
    limit().map(|limit| limit.rlim_cur)
}

fn limit() -> Option<rlimit> {
    let mut limit = rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it only writes the limit.
    (unsafe { getrlimit(RLIMIT_NOFILE, &mut limit) } == 0).then_some(limit)
}
