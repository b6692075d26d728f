//! Groups of calls that one thread makes for several devices.
//!
//! A group belongs to a thread and to a copy of NCCL, and its end may wait for all the other ranks.
//! So a thread has a helper for each private copy. The helper makes the thread's calls for that
//! copy as they come, and all the groups then end at the same time.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    ffi::CStr,
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use super::copies;
use crate::{
    fold::{focus::follow, primary},
    observe::contexts,
    plumbing::driver::{self, Ordinal, SUCCESS, Status},
};

const CUDA_ERROR: Status = 1;
pub const SYSTEM_ERROR: Status = 2;
pub const IN_PROGRESS: Status = 7;

type Job = Box<dyn FnOnce() -> Status + Send>;

struct Helper {
    jobs: Sender<Job>,
    results: Receiver<Status>,
    is_in_group: bool,
}

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static HELPERS: RefCell<HashMap<Ordinal, Helper>> = RefCell::default();
    static HAS_HELPERS: Cell<bool> = const { Cell::new(false) };
}

/// NCCL selects a communicator's device for itself. To a folded copy that is whatever is current.
pub fn on_device(ordinal: Ordinal, call: impl FnOnce() -> Status) -> Status {
    if contexts::current_ordinal() == Some(ordinal) {
        return call();
    }
    if primary::hold(ordinal).map(driver::cuCtxPushCurrent_v2) != Ok(SUCCESS) {
        return CUDA_ERROR;
    }
    let status = call();
    follow(driver::cuCtxPopCurrent_v2(Some(&mut 0)));
    status
}

fn call_plain(ordinal: Ordinal, name: &CStr) -> Status {
    // SAFETY: the functions that start and end a group take no arguments.
    let call =
        |address| unsafe { std::mem::transmute::<usize, extern "C" fn() -> Status>(address)() };
    copies::function(ordinal, name).map_or(SYSTEM_ERROR, call)
}

impl Helper {
    fn start(ordinal: Ordinal) -> Self {
        let ((jobs, queue), (answers, results)) = (mpsc::channel::<Job>(), mpsc::channel());
        let serve = move || {
            queue
                .into_iter()
                .try_for_each(|job| answers.send(on_device(ordinal, job)))
        };
        // Without a thread the channels are closed, and every call fails.
        let _ = thread::Builder::new().stack_size(8 << 20).spawn(serve);
        Self {
            jobs,
            results,
            is_in_group: false,
        }
    }

    fn begin(&self, job: impl FnOnce() -> Status + Send + 'static) {
        let _ = self.jobs.send(Box::new(job));
    }

    fn wait(&self) -> Status {
        self.results.recv().unwrap_or(SYSTEM_ERROR)
    }
}

pub fn is_open() -> bool {
    DEPTH.get() > 0
}

pub fn start() {
    DEPTH.set(DEPTH.get() + 1);
}

/// Makes a call to a device's private copy, as part of this thread's group.
pub fn add(ordinal: Ordinal, call: impl FnOnce() -> Status + Send + 'static) -> Status {
    HAS_HELPERS.set(true);
    HELPERS.with_borrow_mut(|helpers| {
        let helper = helpers
            .entry(ordinal)
            .or_insert_with(|| Helper::start(ordinal));
        if !std::mem::replace(&mut helper.is_in_group, true) {
            helper.begin(move || call_plain(ordinal, c"ncclGroupStart"));
            helper.wait();
        }
        helper.begin(call);
        helper.wait()
    })
}

pub fn has_calls_to_copies() -> bool {
    HAS_HELPERS.get()
}

/// `end_own` ends the group in the program's own copy.
pub fn end(end_own: impl FnOnce() -> Status) -> Status {
    DEPTH.set(DEPTH.get().saturating_sub(1));
    if is_open() || !HAS_HELPERS.take() {
        return end_own();
    }
    let mut helpers = HELPERS.take();
    for (&ordinal, helper) in helpers.iter().filter(|(_, helper)| helper.is_in_group) {
        helper.begin(move || call_plain(ordinal, c"ncclGroupEnd"));
    }
    let mut statuses = vec![end_own()];
    for helper in helpers.values_mut() {
        statuses.extend(std::mem::take(&mut helper.is_in_group).then(|| helper.wait()));
    }
    HELPERS.set(helpers);
    let gravity = |&status: &Status| (status != SUCCESS, status != IN_PROGRESS);
    statuses.into_iter().max_by_key(gravity).unwrap_or(SUCCESS)
}
