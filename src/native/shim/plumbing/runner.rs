//! The shim's side of the conversation with the runner.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{settings::settings, stack, turn::in_turn};
use crate::wire::{Call, Connection, Frame, Message, Notice};

static LOST_A_CALL: AtomicBool = AtomicBool::new(false);

/// If the runner cannot be reached the program carries on, and the next connection reports the loss.
pub fn connect() -> Option<Connection> {
    let mut runner = Connection::open(&settings()?.socket).ok();
    if LOST_A_CALL.fetch_or(runner.is_none(), Relaxed)
        && let Some(runner) = &mut runner
        && runner.send(&Message::Notice(Notice::LostCall)).is_ok()
    {
        LOST_A_CALL.store(false, Relaxed);
    }
    runner
}

pub fn tell(message: &Message) {
    if let Some(mut runner) = connect() {
        let _ = runner.send(message);
    }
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

/// Empty in a step worker, whose calls are blamed on its steps.
pub fn own_stack() -> Vec<Frame> {
    if settings().is_some_and(|settings| settings.wants_stacks) {
        stack::capture()
    } else {
        Vec::new()
    }
}
