//! NVML has one figure a process, so threads take turns at changing it.

use std::{
    cell::Cell,
    sync::{
        Condvar, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use crate::plumbing::per_process::{PerProcess, lock};

#[derive(Default)]
struct Turn {
    taken: AtomicBool,
    queue: Mutex<()>,
    returned: Condvar,
    /// How many threads are in [`between_turns`].
    passing: AtomicU32,
}

static TURN: PerProcess<Turn> = PerProcess::new();

/// A free waits for running kernels, which may wait for another thread's allocation. After this
/// long that thread goes ahead, so that observing a program cannot deadlock it.
const PATIENCE: Duration = Duration::from_secs(20);

thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` while no other thread of the process is in a call that takes memory.
pub fn in_turn<T>(work: impl FnOnce() -> T) -> T {
    if HAS_TURN.replace(true) {
        return work();
    }
    let (turn, start) = (TURN.get(), Instant::now());
    let waited = turn
        .returned
        .wait_timeout_while(lock(&turn.queue), PATIENCE, |()| {
            turn.taken.swap(true, SeqCst)
        });
    drop(waited.unwrap_or_else(PoisonError::into_inner));
    take(turn, start, work)
}

/// As [`in_turn`], for work that is better left undone than waited for.
pub fn if_turn_is_free(work: impl FnOnce()) {
    let turn = TURN.get();
    if HAS_TURN.get() {
        work();
    } else if !turn.taken.swap(true, SeqCst) {
        HAS_TURN.set(true);
        take(turn, Instant::now(), work);
    }
}

/// Runs `work` in a turn that has just been marked as taken, and gives the turn back.
fn take<T>(turn: &Turn, start: Instant, work: impl FnOnce() -> T) -> T {
    while turn.passing.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
        thread::yield_now();
    }
    let result = work();
    let queue = lock(&turn.queue);
    turn.taken.store(false, SeqCst);
    drop(queue);
    turn.returned.notify_one();
    HAS_TURN.set(false);
    result
}

/// For calls that are too quick to take a turn for. Many may run at once, but none during another
/// thread's turn.
#[inline]
pub fn between_turns<T>(work: impl FnOnce() -> T) -> T {
    let turn = TURN.get();
    turn.passing.fetch_add(1, SeqCst);
    if turn.taken.load(SeqCst) {
        turn.passing.fetch_sub(1, SeqCst);
        return in_turn(work);
    }
    let result = work();
    turn.passing.fetch_sub(1, SeqCst);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_runs_during_another_threads_turn() {
        let inside = AtomicBool::new(false);
        let take_turn = || {
            assert!(!inside.swap(true, SeqCst));
            in_turn(thread::yield_now);
            inside.store(false, SeqCst);
        };
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| (0..500).for_each(|_| in_turn(take_turn)));
                scope.spawn(|| {
                    (0..500).for_each(|_| between_turns(|| assert!(!inside.load(SeqCst))))
                });
            }
        });
    }
}
