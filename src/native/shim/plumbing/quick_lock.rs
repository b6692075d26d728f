//! A lock for the journal. It takes one atomic instruction where std's takes two, and those
//! instructions are a large part of what a hook costs.

use std::{
    cell::UnsafeCell,
    ops::{Deref, DerefMut},
    sync::atomic::{
        AtomicBool,
        Ordering::{Acquire, Relaxed, Release},
    },
    thread,
    time::Duration,
};

use super::cancellation;

/// It is usually held for nanoseconds, but may be held while the runner answers.
const SPINS: usize = 200;
const NAP: Duration = Duration::from_micros(20);

#[derive(Default)]
pub struct QuickLock<T> {
    is_taken: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that holds the guard reaches the value.
unsafe impl<T: Send> Sync for QuickLock<T> {}

pub struct Guard<'a, T>(&'a QuickLock<T>);

impl<T> QuickLock<T> {
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        while self.is_taken.swap(true, Acquire) {
            self.wait();
        }
        Guard(self)
    }

    /// Nobody wakes a waiter, which is what makes unlocking cheap.
    #[cold]
    fn wait(&self) {
        let is_taken = |_| {
            std::hint::spin_loop();
            self.is_taken.load(Relaxed)
        };
        if (0..SPINS).all(is_taken) {
            let _postponed = cancellation::postpone();
            thread::sleep(NAP);
        }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_taken.store(false, Release);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held.
        unsafe { &mut *self.0.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_though_the_holder_is_slow() {
        let count = QuickLock::<u32>::default();
        let add_one = |_| {
            let mut count = count.lock();
            let before = *count;
            thread::yield_now();
            *count = before + 1;
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| (0..200).for_each(add_one))));
        assert_eq!(*count.lock(), 800);
    }
}
