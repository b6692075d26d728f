//! Makes `fork` wait for other threads to finish what its child could not.
//!
//! The child has only the thread that forked. A lock that another thread held stays locked there for
//! ever, and a change that it had begun stays half made. State that the child can do without belongs
//! in `PerProcess`. This is for the rest, and for the locks of the C library.

use std::{
    cell::Cell,
    ops::{Deref, DerefMut},
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use super::{per_process, waiting};

/// Either side may be waiting for a lock of the program's that the other holds, such as Python's.
/// After this long it goes ahead, so that observing a program cannot deadlock it.
const PATIENCE: Duration = Duration::from_secs(5);

static POSTPONING_THREADS: AtomicU32 = AtomicU32::new(0);
static FORKING_THREADS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// How many [`Postponed`] this thread has. Its own fork counts as one, because other libraries'
    /// fork handlers may call our hooks, and must not wait for that fork.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// While it lives, another thread's fork waits. Keep it briefly, and never across `dlopen` or
/// `dlsym`: a library's constructor may fork while it holds their lock.
#[must_use]
pub struct Postponed(());

pub fn postpone() -> Postponed {
    if DEPTH.get() == 0 && !try_to_postpone() && !waiting::until(PATIENCE, try_to_postpone) {
        POSTPONING_THREADS.fetch_add(1, SeqCst);
    }
    DEPTH.set(DEPTH.get() + 1);
    Postponed(())
}

/// Each side counts itself before it looks for the other, so at least one of them sees the other.
fn try_to_postpone() -> bool {
    POSTPONING_THREADS.fetch_add(1, SeqCst);
    let is_too_late = FORKING_THREADS.load(SeqCst) > 0;
    if is_too_late {
        POSTPONING_THREADS.fetch_sub(1, SeqCst);
    }
    !is_too_late
}

impl Drop for Postponed {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            POSTPONING_THREADS.fetch_sub(1, SeqCst);
        }
    }
}

/// 1 if this thread is among [`POSTPONING_THREADS`], as when it forks in a signal handler.
fn own_share() -> u32 {
    DEPTH.get().min(1)
}

pub extern "C" fn before_fork() {
    let own_share = own_share();
    DEPTH.set(DEPTH.get() + 1);
    FORKING_THREADS.fetch_add(1, SeqCst);
    waiting::until(PATIENCE, || POSTPONING_THREADS.load(SeqCst) <= own_share);
}

pub extern "C" fn after_fork_in_parent() {
    DEPTH.set(DEPTH.get() - 1);
    FORKING_THREADS.fetch_sub(1, SeqCst);
}

pub fn after_fork_in_child() {
    DEPTH.set(DEPTH.get() - 1);
    FORKING_THREADS.store(0, SeqCst);
    POSTPONING_THREADS.store(own_share(), SeqCst);
}

/// A mutex whose value the child of a fork gets whole and unlocked.
pub struct Inherited<T>(Mutex<T>);

pub struct InheritedGuard<'a, T> {
    value: MutexGuard<'a, T>,
    /// Last, so that it outlasts the unlocking.
    _postponed: Postponed,
}

impl<T> Inherited<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn lock(&self) -> InheritedGuard<'_, T> {
        InheritedGuard {
            _postponed: postpone(),
            value: per_process::lock(&self.0),
        }
    }
}

impl<T> Deref for InheritedGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for InheritedGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
