//! NVML has one figure a process, so threads take turns at changing it.

use std::{
    cell::Cell,
    sync::{
        Condvar, Mutex, PoisonError,
        atomic::{
            AtomicBool, AtomicU32,
            Ordering::{Release, SeqCst},
        },
    },
    time::Duration,
};

use crate::plumbing::{
    cancellation, handshake,
    per_process::{PerProcess, lock},
    rarely::rarely,
    waiting,
};

#[derive(Default)]
struct Turn {
    taken: AtomicBool,
    queue: Mutex<()>,
    returned: Condvar,
    /// Whether a thread is in [`between_turns`], and how many more are. A flag is cheaper to
    /// lower than a count is, and usually there is only one.
    is_one_passing: AtomicBool,
    more_passing: AtomicU32,
}

static TURN: PerProcess<Turn> = PerProcess::new();

/// A free waits for running kernels, which may wait for another thread's allocation. After this
/// long that thread goes ahead without a turn, so that observing a program cannot deadlock it.
/// Its readings may then be mixed up with the other thread's, which counts as a loss.
const PATIENCE: Duration = Duration::from_secs(20);

thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` while no other thread of the process is in a call that takes memory.
pub fn in_turn<T>(work: impl FnOnce() -> T) -> T {
    let _postponed = cancellation::postpone();
    TURN.get()
        .wait_and_take(PATIENCE, handshake::note_loss, work)
}

impl Turn {
    fn wait_and_take<T>(
        &self,
        patience: Duration,
        on_giving_up: impl FnOnce(),
        work: impl FnOnce() -> T,
    ) -> T {
        if HAS_TURN.replace(true) {
            return work();
        }
        let mut is_ours = false;
        let waited = self
            .returned
            .wait_timeout_while(lock(&self.queue), patience, |()| {
                is_ours = !self.taken.swap(true, SeqCst);
                !is_ours
            });
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        if !(is_ours && self.is_clear_within(patience)) {
            on_giving_up();
        }
        let result = work();
        HAS_TURN.set(false);
        if is_ours {
            self.give_back();
        }
        result
    }

    fn is_being_passed(&self) -> bool {
        self.is_one_passing.load(SeqCst) || self.more_passing.load(SeqCst) > 0
    }

    /// Waits for the threads in [`between_turns`] to leave.
    fn is_clear_within(&self, patience: Duration) -> bool {
        waiting::until(patience, || !self.is_being_passed())
    }

    fn give_back(&self) {
        let queue = lock(&self.queue);
        self.taken.store(false, SeqCst);
        drop(queue);
        self.returned.notify_one();
    }
}

/// True if no thread is in a call that takes memory.
pub fn is_quiet() -> bool {
    let turn = TURN.get();
    !turn.is_being_passed() && !turn.taken.load(SeqCst)
}

/// As [`in_turn`], for work that is better left undone than waited for.
pub fn if_turn_is_free(work: impl FnOnce()) {
    let (turn, _postponed) = (TURN.get(), cancellation::postpone());
    if HAS_TURN.get() {
        work();
    } else if !turn.taken.swap(true, SeqCst) {
        if turn.is_clear_within(PATIENCE) {
            HAS_TURN.set(true);
            work();
            HAS_TURN.set(false);
        }
        turn.give_back();
    }
}

/// For calls that are too quick to take a turn for. Many may run at once, but none during another
/// thread's turn.
#[inline]
pub fn between_turns<T>(work: impl FnOnce() -> T) -> T {
    let turn = TURN.get();
    let is_first = !turn.is_one_passing.swap(true, SeqCst);
    if !is_first {
        turn.more_passing.fetch_add(1, SeqCst);
    }
    let leave = || match is_first {
        true => turn.is_one_passing.store(false, Release),
        false => _ = turn.more_passing.fetch_sub(1, SeqCst),
    };
    if turn.taken.load(SeqCst) {
        leave();
        return rarely(|| in_turn(work));
    }
    let result = work();
    leave();
    result
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_thread_that_gives_up_waiting_says_so_and_leaves_the_turn_with_its_holder() {
        let (turn, losses) = (Turn::default(), AtomicU32::new(0));
        let attempt =
            || turn.wait_and_take(Duration::ZERO, || _ = losses.fetch_add(1, SeqCst), || ());
        turn.wait_and_take(
            PATIENCE,
            || unreachable!(),
            || {
                thread::scope(|scope| _ = scope.spawn(|| [attempt(), attempt()]));
            },
        );
        attempt();
        assert_eq!(losses.load(SeqCst), 2);
    }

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
