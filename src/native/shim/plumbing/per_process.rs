//! State that starts afresh in the child of a fork.
//!
//! The child has none of its parent's contexts, and a lock that another thread held at the fork
//! stays locked for ever. So the child leaks the old state, and makes its own when it needs it.

use std::{
    marker::PhantomData,
    ptr,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicPtr, AtomicU32, Ordering},
    },
};

/// How many forks lie between the loading of the shim and this process.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// The last process that made any state. A `vfork` child shares this memory, but has another id.
static OWNER: AtomicU32 = AtomicU32::new(0);

pub fn forget_all() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// False for a process that has never called the driver.
pub fn has_state() -> bool {
    OWNER.load(Ordering::Relaxed) == std::process::id()
}

/// The value, and the count of forks when it was made.
pub struct PerProcess<T>(AtomicPtr<(T, u32)>, PhantomData<T>);

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    #[inline]
    pub fn get(&self) -> &T {
        self.own(self.0.load(Ordering::Acquire))
            .unwrap_or_else(|| self.make())
    }

    #[inline]
    fn own(&self, current: *mut (T, u32)) -> Option<&T> {
        // SAFETY: the pointer is null or comes from a box that is never freed.
        let (value, forks) = unsafe { current.as_ref() }?;
        (*forks == FORKS.load(Ordering::Relaxed)).then_some(value)
    }

    /// If two threads race here, one value wins and the other is leaked unused.
    #[cold]
    #[inline(never)]
    fn make(&self) -> &T {
        loop {
            let current = self.0.load(Ordering::Acquire);
            if let Some(value) = self.own(current) {
                return value;
            }
            let fresh = Box::into_raw(Box::new((T::default(), FORKS.load(Ordering::Relaxed))));
            let _ = self
                .0
                .compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire);
            OWNER.store(std::process::id(), Ordering::Relaxed);
        }
    }
}

impl<T: Default> PerProcess<Mutex<T>> {
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        lock(self.get())
    }
}

#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
