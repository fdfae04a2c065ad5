//! Locks for the caches of this crate.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic leaves a cache stale at worst, so poisoning is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
