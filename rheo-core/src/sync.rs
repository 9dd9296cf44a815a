//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks even after a panic elsewhere. Guards take locks while they unwind, and a second panic
/// there would abort the process. No handler runs under any of these locks.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
