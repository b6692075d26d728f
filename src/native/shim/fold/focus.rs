//! Tracks the *focus*: the folded device that a process is working on.
//!
//! NVML cannot tell folded devices apart, so memory that appears between two readings is charged to
//! the device in focus. A change of focus must therefore wait for the calls on the old device to
//! return, and then take a reading.

use std::{
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use crate::{
    fold::devices::folded,
    observe::{contexts, devices, pools},
    plumbing::{
        driver::{Ordinal, SUCCESS, Status},
        per_process::PerProcess,
        runner,
        settings::settings,
        turn::in_turn,
    },
    wire::{Call, Message, Notice},
};

/// A launch on one device can block on a kernel that waits for another device. So that this cannot
/// deadlock, the other device's calls go ahead after this long.
const WAIT_LIMIT: Duration = Duration::from_secs(5);
const NONE: usize = usize::MAX;

static FOCUS: PerProcess<Focus> = PerProcess::new();

struct Focus {
    /// The ordinal whose calls may start.
    admitted: AtomicUsize,
    /// The ordinal that the runner was last told of.
    reported: AtomicUsize,
    /// How many calls are under way, by ordinal.
    busy: Vec<AtomicU32>,
}

impl Default for Focus {
    fn default() -> Self {
        let devices = settings().map_or(0, |settings| settings.device_uuids.len());
        Self {
            admitted: NONE.into(),
            reported: NONE.into(),
            busy: (0..devices).map(|_| 0.into()).collect(),
        }
    }
}

#[inline]
fn current() -> Option<usize> {
    let (_, ordinal) = folded().then(contexts::current)??;
    Some(ordinal as usize)
}

/// Holds back new calls, and waits for those under way to return. Call it inside [`in_turn`].
pub fn pause() {
    let (focus, start) = (FOCUS.get(), Instant::now());
    let Some(busy) = focus.busy.get(focus.admitted.swap(NONE, SeqCst)) else {
        return;
    };
    while busy.load(SeqCst) > 0 {
        if start.elapsed() > WAIT_LIMIT {
            runner::tell(&Message::Notice(Notice::Overlap));
            return;
        }
        thread::sleep(Duration::from_micros(10));
    }
}

/// Moves the focus to `ordinal`. Call it inside [`in_turn`].
fn turn_to(ordinal: usize) {
    let focus = FOCUS.get();
    if focus.admitted.load(SeqCst) == ordinal {
        return;
    }
    pause();
    if focus.reported.swap(ordinal, SeqCst) != ordinal
        && let Some(device) = devices::in_scenario(ordinal as Ordinal)
    {
        // Otherwise another thread's pool would count as `other` on the old device.
        pools::refresh();
        runner::report(Call::Switch { device }, Vec::new());
    }
    focus.admitted.store(ordinal, SeqCst);
}

#[inline]
pub fn turn_to_current() {
    if let Some(ordinal) = current()
        && FOCUS.get().admitted.load(SeqCst) != ordinal
    {
        in_turn(|| turn_to(ordinal));
    }
}

/// Moves the focus to the thread's device, after a call that may have changed its context.
pub fn follow(status: Status) -> Status {
    if status == SUCCESS {
        turn_to_current();
    }
    status
}

/// Keeps the thread's device in focus during a call that may take memory as a side effect, such as
/// a kernel launch.
#[inline]
pub fn hold<T>(call: impl FnOnce() -> T) -> T {
    let focus = FOCUS.get();
    let Some((ordinal, busy)) = current().and_then(|at| Some((at, focus.busy.get(at)?))) else {
        return call();
    };
    busy.fetch_add(1, SeqCst);
    if focus.admitted.load(SeqCst) != ordinal {
        busy.fetch_sub(1, SeqCst);
        in_turn(|| {
            turn_to(ordinal);
            busy.fetch_add(1, SeqCst);
        });
    }
    let result = call();
    busy.fetch_sub(1, SeqCst);
    result
}
