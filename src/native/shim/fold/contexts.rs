//! Contexts that a program creates on a folded device.

use super::{
    callers::{self, Caller},
    devices::physical,
    focus::{self, follow},
};
use crate::{
    observe::hooks::{
        contexts::{self as observed, create},
        kernels::STACK_SIZE,
    },
    plumbing::driver::{self, Handle, Ordinal, Out, Status},
};

callers::export! {
    cuCtxCreate_v2 => create_v2;
    cuCtxCreate_v3 => create_v3;
    cuCtxCreate_v4 => create_v4;
}

extern "C" fn create_v2(caller: Caller, out: Out<Handle>, flags: u32, ordinal: Ordinal) -> Status {
    follow(create(out, caller.means(ordinal), |out| {
        driver::cuCtxCreate_v2(out, flags, physical(ordinal))
    }))
}

extern "C" fn create_v3(
    caller: Caller,
    out: Out<Handle>,
    affinity: usize,
    count: i32,
    flags: u32,
    ordinal: Ordinal,
) -> Status {
    follow(create(out, caller.means(ordinal), |out| {
        driver::cuCtxCreate_v3(out, affinity, count, flags, physical(ordinal))
    }))
}

extern "C" fn create_v4(
    caller: Caller,
    out: Out<Handle>,
    parameters: usize,
    flags: u32,
    ordinal: Ordinal,
) -> Status {
    follow(create(out, caller.means(ordinal), |out| {
        driver::cuCtxCreate_v4(out, parameters, flags, physical(ordinal))
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy(context: Handle) -> Status {
    follow(observed::cuCtxDestroy(context))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxDestroy_v2(context: Handle) -> Status {
    follow(observed::cuCtxDestroy_v2(context))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDetach(context: Handle) -> Status {
    follow(observed::cuCtxDetach(context))
}

/// The plain hook measures only the stack limit. Other limits take memory too, such as the size of
/// the kernels' heap, so they are set with the thread's device in focus.
#[unsafe(no_mangle)]
extern "C" fn cuCtxSetLimit(limit: u32, value: usize) -> Status {
    let call = || observed::cuCtxSetLimit(limit, value);
    if limit == STACK_SIZE {
        call()
    } else {
        focus::hold(call)
    }
}
