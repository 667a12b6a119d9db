//! This is serin's proxy-wasm filter. It connects the ABI to [`serin_routemap`].
//!
//! Each instance polls the sidecar for itself, so that a request reads only memory of its own.
//! The build hides the callbacks that it does not need, such as `done` and `log`, so a context ends in `Drop`.
//! Time is counted in ticks, which a change of the wall clock cannot disturb.

mod balance;
mod config;
mod copy;
mod direct;
mod envoy;
mod exchange;
mod flight;
mod host;
mod limiter;
mod link;
mod map;
mod pairs;
mod plan;
mod poller;
mod raw;
mod refusals;
mod response;
mod root;
mod saved;
mod tally;
mod ticks;
mod versions;
mod waiting;
mod worker;

use std::time::Duration;

const TICK: Duration = Duration::from_millis(250);

/// Time is the number of [`TICK`]s since the instance started.
type Ticks = u64;

const TICKS_IN_A_SECOND: Ticks = (1000 / TICK.as_millis()) as Ticks;

/// Every request allocates memory for what the host returns, and this allocator is faster than the
/// default one.
#[cfg(target_arch = "wasm32")]
#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

mod entry {
    #![allow(missing_docs, unreachable_pub, reason = "the SDK's macro writes the export")]

    proxy_wasm::main! {{
        // Setting the level also makes the SDK log a panic before the instance traps.
        proxy_wasm::set_log_level(proxy_wasm::types::LogLevel::Info);
        proxy_wasm::set_root_context(|id| Box::new(crate::root::Root::new(id)));
    }}
}
