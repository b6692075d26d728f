//! The shim's side of the conversation with the runner.

use std::{
    cell::Cell,
    sync::{Condvar, Mutex, PoisonError},
    time::Duration,
};

use crate::{
    driver::Status,
    pools,
    process::{self, lock},
    stack,
    wire::{Call, Connection, Frame, Message},
};

/// NVML has one figure a process, so threads take turns at changing it.
#[derive(Default)]
pub struct Turn {
    taken: Mutex<bool>,
    returned: Condvar,
}

/// A free waits for running kernels, which may wait for another thread's allocation. After this
/// long that thread goes ahead, so that observing a program cannot deadlock it.
const PATIENCE: Duration = Duration::from_secs(20);

thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` while no other thread of the process is in an observed call.
pub fn in_turn<T>(work: impl FnOnce() -> T) -> T {
    if HAS_TURN.replace(true) {
        return work();
    }
    let turn = &process::state().turn;
    let waited = turn
        .returned
        .wait_timeout_while(lock(&turn.taken), PATIENCE, |taken| *taken);
    *waited.unwrap_or_else(PoisonError::into_inner).0 = true;
    let result = work();
    *lock(&turn.taken) = false;
    turn.returned.notify_one();
    HAS_TURN.set(false);
    result
}

/// `None` once the runner is gone. The program then carries on unobserved.
fn connect() -> Option<Connection> {
    Connection::open(&process::settings()?.socket).ok()
}

pub fn tell(message: &Message) {
    if let Some(mut runner) = connect() {
        let _ = runner.send(message);
    }
}

/// Makes a driver call between two readings. `call` says what it did, or fails.
pub fn observe(call: impl FnOnce() -> Result<Call, Status>) -> Result<(), Status> {
    in_turn(|| {
        pools::refresh();
        let mut runner = connect();
        runner.take_if(|runner| runner.send(&Message::Before).is_err());
        let result = call();
        if let Some(runner) = &mut runner {
            let call = result.clone().unwrap_or(Call::Nothing);
            let takes_memory = matches!(call, Call::Open { .. } | Call::Alloc { .. });
            let _ = runner.send(&Message::After {
                call,
                stack: if takes_memory {
                    own_stack()
                } else {
                    Vec::new()
                },
            });
        }
        pools::refresh();
        result.map(drop)
    })
}

/// Reports a change that has already happened.
pub fn report(call: Call) {
    in_turn(|| {
        tell(&Message::After {
            call,
            stack: Vec::new(),
        })
    });
}

pub fn report_with_stack(call: Call) {
    in_turn(|| {
        tell(&Message::After {
            call,
            stack: own_stack(),
        })
    });
}

fn own_stack() -> Vec<Frame> {
    if process::settings().is_some_and(|settings| settings.wants_stacks) {
        stack::capture()
    } else {
        Vec::new()
    }
}
