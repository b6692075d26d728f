//! The shim's side of the conversation with the runner.
//!
//! Every message goes through here, and every failure is counted in the journal. So the program
//! carries on without the runner, and the runner still learns that it missed something.

use std::io;

use super::{
    cancellation::{self, Postponed},
    handshake,
    settings::settings,
    stack,
    turn::in_turn,
};
use crate::wire::{Call, Connection, Frame, Message, Question};

pub struct Conversation {
    /// `None` once it has failed, and in a process that is not observed.
    connection: Option<Connection>,
    /// Last, so that it outlasts the closing of the connection.
    _postponed: Postponed,
}

fn noting_loss<T>(result: io::Result<T>) -> Option<T> {
    result.inspect_err(|_| handshake::note_loss()).ok()
}

impl Conversation {
    pub fn open() -> Self {
        Self {
            _postponed: cancellation::postpone(),
            connection: settings().and_then(|it| noting_loss(Connection::open(&it.socket))),
        }
    }

    fn ask<T>(&mut self, ask: impl FnOnce(&mut Connection) -> io::Result<T>) -> Option<T> {
        let answer = noting_loss(ask(self.connection.as_mut()?));
        self.connection.take_if(|_| answer.is_none());
        answer
    }

    /// False if the runner did not answer.
    pub fn send(&mut self, message: &Message) -> bool {
        self.ask(|runner| runner.send(message)).is_some()
    }

    /// The bytes that the runner wants the process to hold next. `None` once it has found the process.
    pub fn locate(&mut self) -> Option<usize> {
        self.ask(Connection::locate)?
    }
}

/// False if the runner did not answer.
pub fn tell(message: &Message) -> bool {
    Conversation::open().send(message)
}

/// `None` if the runner did not answer.
pub fn ask(question: Question) -> Option<u64> {
    Conversation::open().ask(|runner| runner.budget(question))
}

/// Reports a change that has already happened.
pub fn report(call: Call, stack: Vec<Frame>) {
    in_turn(|| tell(&Message::After { call, stack }));
}

/// False in a step worker, whose calls are blamed on its steps.
#[inline]
pub fn wants_stacks() -> bool {
    settings().is_some_and(|settings| settings.wants_stacks)
}

pub fn own_stack() -> Vec<Frame> {
    if wants_stacks() {
        stack::capture()
    } else {
        Vec::new()
    }
}
