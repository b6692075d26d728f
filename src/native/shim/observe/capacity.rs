//! Holds a process to the scenario's `capacity`. The runner keeps each device's budget.
//!
//! What a call is sure to take is claimed before it is made. The rest shows only afterwards, as a
//! context's cost does, so a call that turns out not to fit is undone.

use super::{
    pools,
    refusals::{self, Request},
};
use crate::{
    plumbing::{
        driver::{OUT_OF_MEMORY, Status},
        runner,
        settings::settings,
    },
    wire::{PAGE, Question, Refuser, Wanted},
};

#[inline]
pub fn size() -> Option<u64> {
    settings()?.capacity
}

/// How much of a device is free for the scenario. `None` if the runner did not answer.
pub fn free(device: usize) -> Option<u64> {
    runner::ask(Question::Free { device })
}

/// Without an answer the run is inconclusive, and the program is left to carry on.
fn is_granted(question: Question) -> bool {
    runner::ask(question) != Some(0)
}

pub fn may_keep(device: usize) -> bool {
    is_granted(Question::Keep { device })
}

/// Makes a call that takes memory, unless the device has no room for it. `least` is how much it
/// must take. Call this between two readings, with [`super::call::observe`].
pub fn take<T: Copy>(
    request: Request,
    least: usize,
    mut make: impl FnMut() -> Result<T, Status>,
    undo: impl Fn(T),
) -> Result<T, Status> {
    let mut make = || make().map_err(|status| refusals::note(status, || request));
    let Some(device) = size().and(request.device) else {
        return make();
    };
    let mut attempt = || {
        // Small blocks, and the ends of large ones, may share a page that is already there.
        let bytes = least as u64 / PAGE * PAGE;
        let made = is_granted(Question::Claim { device, bytes }).then(&mut make)?;
        match made {
            Ok(made) if !may_keep(device) => {
                undo(made);
                None
            }
            made => Some(made),
        }
    };
    // For other requests, the driver takes back what the process's pools do not use. A pool that
    // cannot grow fails, however much it has in pieces.
    attempt()
        .or_else(|| (request.wanted != Wanted::Pooled && pools::trim(device)).then(attempt)?)
        .unwrap_or_else(|| {
            request.refused(Refuser::Capacity);
            Err(OUT_OF_MEMORY)
        })
}
