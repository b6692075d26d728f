//! Contexts that a program creates, and the device that each context stands for.

use std::{collections::HashMap, sync::MutexGuard};

use crate::{
    devices::{self, folded, physical},
    driver::{self, Handle, INVALID_VALUE, Ordinal, Out, Status, answer, checked, query, status},
    focus::follow,
    pools,
    primary::Primary,
    process, runner,
    wire::{Call, Message, Notice},
};

#[derive(Default)]
pub struct Contexts {
    ordinals: HashMap<Handle, Ordinal>,
    pub primaries: HashMap<Ordinal, Primary>,
    /// The folded device that the process last turned to.
    pub focus: Option<Ordinal>,
}

pub fn contexts() -> MutexGuard<'static, Contexts> {
    process::lock(&process::state().contexts)
}

pub fn ordinal_of(context: Handle) -> Option<Ordinal> {
    contexts().ordinals.get(&context).copied()
}

/// The calling thread's context and its device.
pub fn current() -> Option<(Handle, Ordinal)> {
    let context = query(driver::cuCtxGetCurrent).ok()?;
    let ordinal = ordinal_of(context).or_else(|| query(driver::cuCtxGetDevice).ok())?;
    Some((context, ordinal))
}

/// Observes a call that makes a context.
pub fn open(
    ordinal: Ordinal,
    make: impl FnOnce() -> Result<Handle, Status>,
) -> Result<Handle, Status> {
    let mut context = 0;
    runner::observe(|| {
        context = make()?;
        contexts().ordinals.insert(context, ordinal);
        let Some(device) = devices::in_scenario(ordinal) else {
            runner::tell(&Message::Notice(Notice::ForeignDevice));
            return Ok(Call::Nothing);
        };
        Ok(Call::Open {
            context: context as u64,
            device,
            rank: process::local_rank(),
        })
    })?;
    Ok(context)
}

/// Forgets a context that has just been destroyed.
pub fn closed(context: Handle) -> Call {
    contexts().ordinals.remove(&context);
    pools::forget_recent();
    Call::Close {
        context: context as u64,
    }
}

fn create(out: Out<Handle>, ordinal: Ordinal, make: impl FnOnce(Out<Handle>) -> Status) -> Status {
    if out.is_none() {
        return INVALID_VALUE;
    }
    follow(answer(out, open(ordinal, || query(make))))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v2(out: Out<Handle>, flags: u32, ordinal: Ordinal) -> Status {
    create(out, ordinal, |out| {
        driver::cuCtxCreate_v2(out, flags, physical(ordinal))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v3(
    out: Out<Handle>,
    affinity: usize,
    count: i32,
    flags: u32,
    ordinal: Ordinal,
) -> Status {
    create(out, ordinal, |out| {
        driver::cuCtxCreate_v3(out, affinity, count, flags, physical(ordinal))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v4(
    out: Out<Handle>,
    parameters: usize,
    flags: u32,
    ordinal: Ordinal,
) -> Status {
    create(out, ordinal, |out| {
        driver::cuCtxCreate_v4(out, parameters, flags, physical(ordinal))
    })
}

pub fn destroy(context: Handle, real: fn(Handle) -> Status) -> Status {
    follow(status(runner::observe(|| {
        checked(real(context)).map(|()| closed(context))
    })))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy(context: Handle) -> Status {
    destroy(context, driver::cuCtxDestroy)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy_v2(context: Handle) -> Status {
    destroy(context, driver::cuCtxDestroy_v2)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(out: Out<Ordinal>) -> Status {
    match folded().then(current).flatten() {
        Some((_, ordinal)) => answer(out, Ok(ordinal)),
        None => driver::cuCtxGetDevice(out),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice_v2(out: Out<Ordinal>, context: Handle) -> Status {
    match folded().then(|| ordinal_of(context)).flatten() {
        Some(ordinal) => answer(out, Ok(ordinal)),
        None if folded() && context == 0 => cuCtxGetDevice(out),
        None => driver::cuCtxGetDevice_v2(out, context),
    }
}
