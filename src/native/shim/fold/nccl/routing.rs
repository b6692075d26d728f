//! Sends each call to the copy of NCCL that has its communicator.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    ffi::CStr,
    mem::{self, ManuallyDrop},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{
    copies,
    groups::{self, IN_PROGRESS, SYSTEM_ERROR},
};
use crate::{
    fold::{callers::CALLERS, obstacles},
    plumbing::{
        driver::{self, Handle, Ordinal, Status},
        loader::Cached,
        per_process::PerProcess,
    },
    wire::Obstacle,
};

/// The communicators of the private copies. All others are the program's own copy's.
static DEVICES: PerProcess<Mutex<HashMap<Handle, Ordinal>>> = PerProcess::new();
static HAS_COPIES: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Where the open group is going to write new communicators, and their devices.
    /// Without a destructor, it can still be used while the program exits.
    static AWAITED: RefCell<ManuallyDrop<Vec<(usize, Ordinal)>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    /// Whether the open group has a call to the program's own copy.
    static GROUP_USES_OWN: Cell<bool> = const { Cell::new(false) };
}

/// One of NCCL's functions, with its address in the program's own copy.
pub struct Function(pub &'static str, pub Cached);

impl Function {
    /// `name` ends in a zero.
    pub const fn named(name: &'static str) -> Self {
        Self(name, Cached::new())
    }

    /// `copy` is the device of a private copy.
    pub fn address(&self, copy: Option<Ordinal>) -> Option<usize> {
        match copy {
            None => driver::address(&self.1, self.0),
            Some(ordinal) => {
                copies::function(ordinal, CStr::from_bytes_with_nul(self.0.as_bytes()).ok()?)
            }
        }
    }
}

pub fn own_device() -> Option<Ordinal> {
    CALLERS.get().nccl_device.get().copied()
}

pub fn copy_with(communicator: Handle) -> Option<Ordinal> {
    HAS_COPIES
        .load(Relaxed)
        .then(|| DEVICES.lock().get(&communicator).copied())?
}

/// The copy in which a device's new communicator is to be made.
pub fn copy_for(ordinal: Ordinal) -> Option<Ordinal> {
    // The hooks forward to one copy of the program's, and a second could not use its communicators.
    if copies::programs_own().len() > 1 {
        obstacles::give_up(Obstacle::TwoNccls);
    }
    let needs_a_copy = *CALLERS.get().nccl_device.get_or_init(|| ordinal) != ordinal;
    HAS_COPIES.fetch_or(needs_a_copy, Relaxed);
    if needs_a_copy && copies::function(ordinal, c"ncclCommInitAll").is_none() {
        obstacles::give_up(Obstacle::NcclDevices);
    }
    needs_a_copy.then_some(ordinal)
}

pub fn forget(communicator: Handle) {
    DEVICES.lock().remove(&communicator);
}

/// `invoke` is given the function's address.
pub fn call(
    function: &Function,
    copy: Option<Ordinal>,
    invoke: impl FnOnce(usize) -> Status + Send + 'static,
) -> Status {
    let Some(address) = function.address(copy) else {
        return SYSTEM_ERROR;
    };
    GROUP_USES_OWN.set(GROUP_USES_OWN.get() || groups::is_open() && copy.is_none());
    match (copy, own_device()) {
        (Some(ordinal), _) if groups::is_open() => groups::add(ordinal, move || invoke(address)),
        (Some(ordinal), _) | (None, Some(ordinal)) => {
            groups::on_device(ordinal, || invoke(address))
        }
        (None, None) => invoke(address),
    }
}

/// Takes note of a communicator that a call has written to `out`, or that its group will.
pub fn made(status: Status, out: usize, copy: Option<Ordinal>) -> Status {
    if let Some(ordinal) = copy.filter(|_| out != 0) {
        if groups::is_open() {
            AWAITED.with_borrow_mut(|awaited| awaited.push((out, ordinal)));
        } else {
            remember(status, out, ordinal);
        }
    }
    status
}

fn remember(status: Status, out: usize, ordinal: Ordinal) {
    // SAFETY: the program must keep this place until its call, or its group, has ended.
    match unsafe { (out as *const Handle).read_volatile() } {
        // A split that does not block writes it at some later time, when the place may be gone.
        0 if status == IN_PROGRESS => obstacles::give_up(Obstacle::NcclDevices),
        0 => {}
        communicator => _ = DEVICES.lock().insert(communicator, ordinal),
    }
}

/// `real` ends the group in the program's own copy.
pub fn end_group(real: impl FnOnce() -> Status) -> Status {
    let status = groups::end(|| {
        match own_device().filter(|_| !groups::is_open() && GROUP_USES_OWN.take()) {
            Some(ordinal) => groups::on_device(ordinal, real),
            None => real(),
        }
    });
    if HAS_COPIES.load(Relaxed) && !groups::is_open() {
        for (out, ordinal) in AWAITED.with_borrow_mut(|awaited| mem::take(&mut **awaited)) {
            remember(status, out, ordinal);
        }
    }
    status
}
