//! Small helpers that any other module may use.

pub(crate) mod clock;
pub(crate) mod log_queue;
pub(crate) mod open_files;
pub(crate) mod tasks;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The embedded filter. `cargo xtask filter` rebuilds it.
pub(crate) fn embedded_filter() -> anyhow::Result<Vec<u8>> {
    let compressed = include_bytes!(concat!(env!("OUT_DIR"), "/filter.deflate"));
    miniz_oxide::inflate::decompress_to_vec(compressed)
        .map_err(|error| anyhow::anyhow!("the embedded filter is damaged: {error}"))
}

/// Locks the mutex and ignores poisoning, since every critical section leaves its data valid.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
