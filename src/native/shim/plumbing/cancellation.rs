//! A thread that the program has cancelled ends at its next read, write or sleep. If that were one
//! of ours, it would take our locks with it, and a block that the program never learnt of.

use std::ffi::c_int;

const DISABLED: c_int = 1;

unsafe extern "C" {
    safe fn pthread_setcancelstate(state: c_int, before: &mut c_int) -> c_int;
}

/// While it lives, a cancellation of this thread waits.
#[must_use]
pub struct Postponed(c_int);

pub fn postpone() -> Postponed {
    let mut before = DISABLED;
    pthread_setcancelstate(DISABLED, &mut before);
    Postponed(before)
}

impl Drop for Postponed {
    fn drop(&mut self) {
        pthread_setcancelstate(self.0, &mut 0);
    }
}
