//! The way from the simulated CUDA runtime to the runner. The runtime finds it with `dlsym`.

use std::{
    ffi::{CStr, c_char},
    sync::OnceLock,
};

use crate::{
    plumbing::{handshake, per_process::PerProcess, runner, stack},
    wire::{Message, Topic},
};

/// The runtime may speak before the driver has started, which is when stacks are usually prepared.
static STACKS_PREPARED: PerProcess<OnceLock<()>> = PerProcess::new();

/// # Safety
///
/// `text` is null or a C string.
unsafe fn read(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller says so.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

/// Sends a disclosure, with the calling thread's stack. `what` names a [`Topic`].
///
/// # Safety
///
/// Each argument is null or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn vramgate_simulator_says(what: *const c_char, subject: *const c_char) {
    // SAFETY: the caller says so.
    let (what, subject) = unsafe { (read(what), read(subject)) };
    let Some(topic) = Topic::named(&what) else {
        return handshake::note_loss();
    };
    let stack = match topic {
        // These are about the whole process, and may come while Python starts or after it has ended.
        Topic::Started | Topic::CpuBuild => Vec::new(),
        Topic::Value | Topic::Size | Topic::Function | Topic::Workspace => {
            STACKS_PREPARED.get().get_or_init(stack::prepare);
            runner::own_stack()
        }
    };
    runner::tell(&Message::Disclosed {
        topic,
        subject,
        stack,
    });
}
