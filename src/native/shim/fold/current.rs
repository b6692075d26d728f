//! The thread's current context.
//!
//! A runtime opens a device by making its primary context current, with a handle from one of the
//! driver's private tables. It does so exactly when a call needs a context, so the shim needs no
//! list of the calls that open one.

use std::sync::atomic::Ordering::Relaxed;

use crate::{
    fold::{
        callers::{self, Caller, FOUND_NO_CONTEXT, Role},
        devices::folded,
        focus::follow,
        obstacles, primary,
    },
    observe::contexts,
    plumbing::driver::{self, Handle, Ordinal, Out, Status, answer},
    wire::Obstacle,
};

callers::export! {
    cuCtxSetCurrent => set_current;
    cuCtxPushCurrent_v2 => push_current;
    cuCtxGetApiVersion => api_version;
    cuCtxGetDevice => device_v1;
    cuCtxGetDevice_v2 => device_v2;
}

/// If a runtime passes a context that the shim does not know, it is the GPU's true primary context.
/// This swaps it for the folded device's stand-in.
fn with_stand_in(caller: Caller, context: Handle, call: impl FnOnce(Handle) -> Status) -> Status {
    if context != 0 && caller.sees_one() && contexts::ordinal_of(context).is_none() {
        primary::hold(caller.means(0)).map_or_else(|status| status, call)
    } else {
        call(context)
    }
}

extern "C" fn set_current(caller: Caller, context: Handle) -> Status {
    follow(with_stand_in(caller, context, driver::cuCtxSetCurrent))
}

extern "C" fn push_current(caller: Caller, context: Handle) -> Status {
    follow(with_stand_in(caller, context, driver::cuCtxPushCurrent_v2))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: Out<Handle>) -> Status {
    follow(driver::cuCtxPopCurrent_v2(context))
}

/// A runtime calls this to check a context before it uses it.
extern "C" fn api_version(caller: Caller, context: Handle, version: usize) -> Status {
    if caller.sees_one() {
        primary::hold_if_primary(context);
    }
    with_stand_in(caller, context, |context| {
        driver::cuCtxGetApiVersion(context, version)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(mut context: Out<Handle>) -> Status {
    let status = driver::cuCtxGetCurrent(context.as_deref_mut());
    if context.is_some_and(|context| *context == 0) {
        FOUND_NO_CONTEXT.set(true);
    }
    status
}

extern "C" fn device_v1(caller: Caller, out: Out<Ordinal>) -> Status {
    match (caller.role(), folded().then(contexts::current).flatten()) {
        (Role::Program, Some((_, ordinal))) => return answer(out, Ok(ordinal)),
        (Role::Follower, Some((_, ordinal))) => {
            callers::CALLERS.get().followed.store(ordinal, Relaxed)
        }
        (Role::Follower, None) => FOUND_NO_CONTEXT.set(true),
        _ => {}
    }
    driver::cuCtxGetDevice(out)
}

extern "C" fn device_v2(caller: Caller, out: Out<Ordinal>, context: Handle) -> Status {
    match caller.sees_folded().then(|| contexts::ordinal_of(context)) {
        Some(Some(ordinal)) => answer(out, Ok(ordinal)),
        Some(None) if context == 0 => device_v1(caller, out),
        _ => driver::cuCtxGetDevice_v2(out, context),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuGreenCtxCreate(
    context: usize,
    resources: usize,
    device: Ordinal,
    flags: u32,
) -> Status {
    if folded() {
        obstacles::give_up(Obstacle::HiddenContext);
    }
    driver::cuGreenCtxCreate(context, resources, device, flags)
}
