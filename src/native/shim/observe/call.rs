//! Makes a driver call between two readings of NVML, or without any.

use std::sync::OnceLock;

use super::{plain, pools};
use crate::{
    plumbing::{
        driver::Status,
        handshake, journal,
        runner::{self, Conversation},
        turn::in_turn,
    },
    wire::{Call, Message, journal::QuickCall},
};

/// How much of the change between the two readings goes to the call.
#[derive(Clone, Copy)]
pub enum Charged {
    /// No more than it asked for.
    ItsRequest,
    /// All of it, so nothing else should take memory meanwhile.
    Everything,
}

/// If set, it runs before the first reading of each call, in that call's turn.
pub static BEFORE_EACH: OnceLock<fn(Charged)> = OnceLock::new();

/// `call` says what it did, or fails.
pub fn observe(call: impl FnOnce() -> Result<Call, Status>) -> Result<(), Status> {
    observe_as(Charged::ItsRequest, call)
}

pub fn observe_as(
    charged: Charged,
    call: impl FnOnce() -> Result<Call, Status>,
) -> Result<(), Status> {
    in_turn(|| {
        BEFORE_EACH.get().inspect(|prepare| prepare(charged));
        pools::refresh();
        plain::note_reading();
        let mut runner = Conversation::open();
        runner.send(&Message::Before);
        let result = call();
        let call = result.clone().unwrap_or(Call::Nothing);
        let stack = if call.has_a_site() {
            runner::own_stack()
        } else {
            Vec::new()
        };
        runner.send(&Message::After { call, stack });
        pools::refresh();
        result.map(drop)
    })
}

/// For a call whose effect is known without a reading. If it succeeds, it must write that to the journal.
pub fn observe_quickly(call: impl FnOnce() -> Result<(), Status>) -> Result<(), Status> {
    in_turn(|| {
        BEFORE_EACH
            .get()
            .inspect(|prepare| prepare(Charged::ItsRequest));
        pools::refresh();
        handshake::own_journal().inspect(|journal| journal.begin_call());
        let result = call().inspect_err(|_| journal::called(QuickCall::Nothing));
        pools::refresh();
        result
    })
}
