//! The stack behind a driver call, innermost frame first.

mod native;
mod python;
mod sandbox;

use crate::wire::{Frame, NATIVE_THREAD};

pub fn capture() -> Vec<Frame> {
    let Some(python) = python::Interpreter::find() else {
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
