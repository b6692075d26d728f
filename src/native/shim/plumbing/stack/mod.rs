//! The stack behind a driver call, innermost frame first.

mod native;
mod python;
mod sandbox;

use std::sync::OnceLock;

use crate::wire::{Frame, NATIVE_THREAD};

static PYTHON: OnceLock<Option<python::Interpreter>> = OnceLock::new();

/// Does all that needs the loader's lock, so that capturing a stack never waits for it.
pub fn prepare() {
    let _ = PYTHON.set(python::Interpreter::find());
    native::frames();
}

pub fn capture() -> Vec<Frame> {
    let Some(python) = PYTHON
        .get()
        .and_then(Option::as_ref)
        .filter(|python| python.is_running())
    else {
        return native::frames();
    };
    let own = python.own_frames();
    if !own.is_empty() {
        return own;
    }
    // JAX starts CUDA and PyTorch runs backward passes on threads of their own, while the main
    // thread waits at the line that asked for it.
    // SAFETY: the sandbox contains a read of frames that have just been freed.
    match sandbox::survive(|| unsafe { python.main_frames() }) {
        Some(mut frames) if !frames.is_empty() => {
            frames.insert(
                0,
                Frame::Source {
                    file: NATIVE_THREAD.to_owned(),
                    line: 0,
                    function: String::new(),
                },
            );
            frames
        }
        _ => native::frames(),
    }
}
