//! Contexts that a program creates, and the device that each context stands for.

use std::{
    cell::Cell,
    collections::HashMap,
    sync::{
        MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use crate::{
    callers::{self, Caller},
    devices::{self, physical},
    driver::{self, Handle, INVALID_VALUE, Ordinal, Out, Status, answer, checked, query, status},
    focus::{self, follow},
    pools,
    primary::Primary,
    process, refusals, runner,
    wire::{Call, Message, Notice},
};

const STACK_SIZE: u32 = 0;

#[derive(Default)]
pub struct Contexts {
    ordinals: HashMap<Handle, Ordinal>,
    pub primaries: HashMap<Ordinal, Primary>,
}

impl Contexts {
    pub fn span_devices(&self) -> bool {
        self.ordinals.values().min() != self.ordinals.values().max()
    }
}

/// Rises whenever a handle may have changed its meaning.
static EPOCH: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// PyTorch asks for the thread's device several times in each operation.
    static RECENT: Cell<Option<(u64, Handle, Ordinal)>> = const { Cell::new(None) };
}

pub fn contexts() -> MutexGuard<'static, Contexts> {
    process::lock(&process::state().contexts)
}

pub fn epoch() -> u64 {
    EPOCH.load(Relaxed)
}

#[inline]
pub fn ordinal_of(context: Handle) -> Option<Ordinal> {
    let epoch = epoch();
    match RECENT.get() {
        Some((then, known, ordinal)) if (then, known) == (epoch, context) => Some(ordinal),
        _ => {
            let ordinal = *contexts().ordinals.get(&context)?;
            RECENT.set(Some((epoch, context, ordinal)));
            Some(ordinal)
        }
    }
}

/// The calling thread's context and its device.
#[inline]
pub fn current() -> Option<(Handle, Ordinal)> {
    let context = query(driver::cuCtxGetCurrent)
        .ok()
        .filter(|&context| context != 0)?;
    let ordinal = ordinal_of(context).or_else(|| query(driver::cuCtxGetDevice).ok())?;
    Some((context, ordinal))
}

pub fn current_ordinal() -> Option<Ordinal> {
    current().map(|(_, ordinal)| ordinal)
}

/// Observes a call that makes a context.
pub fn open(
    ordinal: Ordinal,
    make: impl FnOnce() -> Result<Handle, Status>,
) -> Result<Handle, Status> {
    let mut context = 0;
    process::report_variables();
    runner::observe_alone(|| {
        context = make()?;
        contexts().ordinals.insert(context, ordinal);
        pools::forget_recent();
        let Some(device) = devices::in_scenario(ordinal) else {
            runner::tell(&Message::Notice(Notice::ForeignDevice));
            return Ok(Call::Nothing);
        };
        Ok(Call::Open {
            context: context as u64,
            device,
            rank: process::local_rank(),
        })
    })
    .map_err(|status| refusals::of_context(status, ordinal))?;
    Ok(context)
}

/// Forgets a context that has just been destroyed.
pub fn closed(context: Handle) -> Call {
    contexts().ordinals.remove(&context);
    EPOCH.fetch_add(1, Relaxed);
    pools::forget_recent();
    Call::Close {
        context: context as u64,
    }
}

callers::export! {
    cuCtxCreate_v2 => create_v2;
    cuCtxCreate_v3 => create_v3;
    cuCtxCreate_v4 => create_v4;
}

fn create(out: Out<Handle>, ordinal: Ordinal, make: impl FnOnce(Out<Handle>) -> Status) -> Status {
    if out.is_none() {
        return INVALID_VALUE;
    }
    follow(answer(out, open(ordinal, || query(make))))
}

extern "C" fn create_v2(caller: Caller, out: Out<Handle>, flags: u32, ordinal: Ordinal) -> Status {
    create(out, caller.means(ordinal), |out| {
        driver::cuCtxCreate_v2(out, flags, physical(ordinal))
    })
}

extern "C" fn create_v3(
    caller: Caller,
    out: Out<Handle>,
    affinity: usize,
    count: i32,
    flags: u32,
    ordinal: Ordinal,
) -> Status {
    create(out, caller.means(ordinal), |out| {
        driver::cuCtxCreate_v3(out, affinity, count, flags, physical(ordinal))
    })
}

extern "C" fn create_v4(
    caller: Caller,
    out: Out<Handle>,
    parameters: usize,
    flags: u32,
    ordinal: Ordinal,
) -> Status {
    create(out, caller.means(ordinal), |out| {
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

/// A stack is reserved for every thread that the GPU can run, so a small limit costs much.
#[unsafe(no_mangle)]
extern "C" fn cuCtxSetLimit(limit: u32, value: usize) -> Status {
    let real = || driver::cuCtxSetLimit(limit, value);
    let Some((context, _)) = current().filter(|_| limit == STACK_SIZE) else {
        return focus::hold(real);
    };
    let call = Call::Stack {
        context: context as u64,
    };
    status(runner::observe(|| checked(real()).map(|()| call)))
}
