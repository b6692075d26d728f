//! Which folded device a process is working on.
//!
//! NVML cannot tell folded devices apart. Memory that arrives between readings goes to the device in
//! focus, so a change of focus needs a reading, and must wait for the calls on the old device.

use std::{
    sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use crate::{
    fold::devices::folded,
    observe::{contexts, devices},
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
const PATIENCE: Duration = Duration::from_secs(5);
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

/// Lets the calls that are under way end, and holds back new ones. Must be called in a turn.
pub fn pause() {
    let (focus, start) = (FOCUS.get(), Instant::now());
    let Some(busy) = focus.busy.get(focus.admitted.swap(NONE, SeqCst)) else {
        return;
    };
    while busy.load(SeqCst) > 0 {
        if start.elapsed() > PATIENCE {
            runner::tell(&Message::Notice(Notice::Overlap));
            return;
        }
        thread::sleep(Duration::from_micros(10));
    }
}

/// Must be called in a turn.
fn turn_to(ordinal: usize) {
    let focus = FOCUS.get();
    if focus.admitted.load(SeqCst) == ordinal {
        return;
    }
    pause();
    if focus.reported.swap(ordinal, SeqCst) != ordinal
        && let Some(device) = devices::in_scenario(ordinal as Ordinal)
    {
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

/// For after a call that may have changed the thread's context.
pub fn follow(status: Status) -> Status {
    if status == SUCCESS {
        turn_to_current();
    }
    status
}

/// Runs a call that may take memory of its own, while the thread's device is in focus.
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
