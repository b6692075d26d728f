//! A lock for the journal. It takes one atomic instruction where std's takes two, and those
//! instructions are a large part of what a hook costs.

use std::{
    cell::UnsafeCell,
    ops::{Deref, DerefMut},
    sync::{
        Mutex,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    thread,
    time::Duration,
};

use super::{cancellation, per_process};

/// It is held for nanoseconds, except in [`Guard::while_others_sleep`].
const SPINS: usize = 200;
const NAP: Duration = Duration::from_micros(20);

#[derive(Default)]
pub struct QuickLock<T> {
    is_taken: AtomicBool,
    /// Held during slow work, so that waiters have something to sleep on.
    slow_work: Mutex<()>,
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

    /// Unlocking wakes nobody, which is what makes it cheap. Only the end of slow work does.
    #[cold]
    fn wait(&self) {
        let is_taken = |_| {
            std::hint::spin_loop();
            self.is_taken.load(Relaxed)
        };
        if !(0..SPINS).all(is_taken) {
            return;
        }
        drop(per_process::lock(&self.slow_work));
        // The holder may have lost its core.
        if self.is_taken.load(Relaxed) {
            let _postponed = cancellation::postpone();
            thread::sleep(NAP);
        }
    }
}

impl<T> Guard<'_, T> {
    /// For work that may block, such as a message to the runner.
    #[cold]
    #[inline(never)]
    pub fn while_others_sleep(&self, work: impl FnOnce()) {
        let _slow_work = per_process::lock(&self.0.slow_work);
        work();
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

    #[test]
    fn a_waiter_does_not_try_again_until_slow_work_is_over() {
        let (lock, is_over) = (QuickLock::<()>::default(), AtomicBool::new(false));
        let guard = lock.lock();
        thread::scope(|scope| {
            guard.while_others_sleep(|| {
                scope.spawn(|| {
                    lock.wait();
                    assert!(is_over.load(Acquire));
                });
                thread::sleep(NAP * 1000);
                is_over.store(true, Release);
            });
        });
    }
}
