//! Waiting for something that no thread announces.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::cancellation;

/// Most waits are over by then. A longer one, as for the runner's answer, must not occupy a core.
const SPIN_FOR: Duration = Duration::from_micros(200);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// False if `is_done` has not come true within `patience`.
pub fn until(patience: Duration, is_done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        let waited = start.elapsed();
        if waited >= patience {
            return false;
        } else if waited < SPIN_FOR {
            thread::yield_now();
        } else {
            let _postponed = cancellation::postpone();
            thread::sleep(LONGEST_NAP.min(waited / 4));
        }
    }
    true
}
