//! This crate is a host for [proxy-wasm](https://github.com/proxy-wasm/spec) ABI 0.2.1, with no
//! proxy inside it.
//!
//! A proxy compiles a [`Module`] once, configures it as a [`Plugin`], and starts one [`Vm`] for
//! each worker. It describes its requests by implementing [`Stream`], calls the `Vm` as things
//! happen, and after each call carries out the [`Effect`]s that the guest asked for. So nothing
//! here does I/O, starts a thread or calls back into the proxy's event loop.

mod abi;
mod direct;
mod effect;
mod guest;
mod http_contexts;
mod metrics;
mod plugin;
#[cfg(feature = "test-cache")]
mod precompiled;
mod queues;
mod shared;
mod state;
mod stream;
mod vm;

pub use direct::Ticket;
pub use effect::{CallId, CallResponse, Effect, HttpCall, LocalReply};
pub use metrics::{Metric, MetricKind, MetricReader, MetricReading};
pub use plugin::{Config, Limits, LoadError, Log, LogLevel, Module, Plugin};
pub use queues::Wake;
pub use shared::{LocalSharedData, NotStored, SharedData};
pub use stream::{Action, Direction, HeaderList, Headers, Stream, StreamId};
pub use vm::{Trapped, Vm};

/// Locks a mutex and ignores poisoning, because no step under a lock leaves the data inconsistent.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
