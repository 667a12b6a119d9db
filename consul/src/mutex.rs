//! Locks a mutex without a check for poisoning.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Poisoning is ignored, because this crate holds a lock only for steps that leave the data valid.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
