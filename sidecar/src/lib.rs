//! serin: canary routing from Consul into a proxy, with no reload.
//!
//! This crate is the `serin` command. Data flows one way: `watch` brings in what Consul says,
//! `compile` turns it into `routes`, and `feed` hands those to the filters.

mod admin;
mod cli;
mod clock;
#[cfg(feature = "proxy")]
mod demo;
mod dns;
mod feed;
mod file;
mod files;
mod filter;
mod fleet;
#[cfg(fuzzing)]
pub mod fuzzing;
mod history;
mod log_queue;
mod net;
mod open_files;
#[cfg(feature = "proxy")]
mod proxy;
mod publish;
mod rollout;
mod saved;
mod signals;
mod terminal;
mod watch;

pub use cli::main;

/// A lock is only ever held round steps that leave the data whole, so poison means nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
