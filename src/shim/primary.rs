//! Primary contexts. A GPU has only one, so each folded device gets an ordinary context in its
//! place, which costs the same.

use crate::{
    callers::{self, Caller},
    contexts::{self, contexts},
    devices::{folded, physical},
    driver::{
        self, Handle, INVALID_CONTEXT, INVALID_VALUE, Ordinal, Out, SUCCESS, Status, answer,
        checked, query, status,
    },
    runner,
    turn::in_turn,
    wire::Call,
};

#[derive(Default, Clone, Copy)]
pub struct Primary {
    /// `None` before the first retain, after the last release and after a reset.
    context: Option<Handle>,
    retains: u32,
    /// A runtime uses this folded device, and lets go of it only when the process ends.
    held: bool,
}

fn primary(ordinal: Ordinal) -> Primary {
    contexts()
        .primaries
        .get(&ordinal)
        .copied()
        .unwrap_or_default()
}

fn update(ordinal: Ordinal, change: impl FnOnce(&mut Primary)) {
    change(contexts().primaries.entry(ordinal).or_default());
}

fn driver_state(ordinal: Ordinal) -> Result<(u32, bool), Status> {
    let (mut flags, mut active) = (0, 0);
    checked(driver::cuDevicePrimaryCtxGetState(
        ordinal,
        Some(&mut flags),
        Some(&mut active),
    ))?;
    Ok((flags, active != 0))
}

pub fn is_active_in_driver(ordinal: Ordinal) -> bool {
    driver_state(ordinal).is_ok_and(|(_, active)| active)
}

fn create_stand_in(ordinal: Ordinal) -> Result<Handle, Status> {
    let gpu = physical(ordinal);
    let (flags, _) = driver_state(gpu)?;
    query(|context| driver::cuCtxCreate_v2(context, flags, gpu))?;
    // Creating a context makes it current, which retaining one does not.
    query(driver::cuCtxPopCurrent_v2)
}

/// A folded device's context for a runtime, which is opened if need be.
pub fn hold(ordinal: Ordinal) -> Result<Handle, Status> {
    if let Primary {
        context: Some(context),
        held: true,
        ..
    } = primary(ordinal)
    {
        return Ok(context);
    }
    in_turn(|| {
        let context = obtain(ordinal)?;
        update(ordinal, |primary| primary.held = true);
        Ok(context)
    })
}

pub fn is_primary(context: Handle) -> bool {
    let contexts = contexts();
    contexts
        .primaries
        .values()
        .any(|primary| primary.context == Some(context))
}

/// A runtime retains a primary context that it finds current, but cannot tell that this is one.
pub fn hold_if_primary(context: Handle) {
    for primary in contexts().primaries.values_mut() {
        primary.held |= primary.context == Some(context);
    }
}

/// Must be called in a turn.
fn obtain(ordinal: Ordinal) -> Result<Handle, Status> {
    let retain = || query(|context| driver::cuDevicePrimaryCtxRetain(context, ordinal));
    let context = match (primary(ordinal).context, folded()) {
        (Some(context), true) => context,
        (Some(_), false) => retain()?,
        (None, true) => contexts::open(ordinal, || create_stand_in(ordinal))?,
        (None, false) => contexts::open(ordinal, retain)?,
    };
    update(ordinal, |primary| primary.context = Some(context));
    Ok(context)
}

callers::export! {
    cuDevicePrimaryCtxRetain => retain;
    cuDevicePrimaryCtxRelease => release_v1;
    cuDevicePrimaryCtxRelease_v2 => release_v2;
    cuDevicePrimaryCtxReset => reset_v1;
    cuDevicePrimaryCtxReset_v2 => reset_v2;
    cuDevicePrimaryCtxGetState => state;
}

extern "C" fn retain(caller: Caller, out: Out<Handle>, ordinal: Ordinal) -> Status {
    if out.is_none() {
        return INVALID_VALUE;
    }
    if caller.sees_one() {
        return answer(out, hold(caller.means(ordinal)));
    }
    let count = |_: &Handle| update(ordinal, |primary| primary.retains += 1);
    answer(out, in_turn(|| obtain(ordinal).inspect(count)))
}

/// Observes a call that may destroy the primary context.
fn close(ordinal: Ordinal, real: fn(Ordinal) -> Status) -> Status {
    let Some(context) = primary(ordinal).context else {
        return if folded() { SUCCESS } else { real(ordinal) };
    };
    if folded() {
        update(ordinal, |primary| {
            (primary.context, primary.held) = (None, false)
        });
        return contexts::destroy(context, driver::cuCtxDestroy_v2);
    }
    status(runner::observe(|| {
        checked(real(ordinal))?;
        if is_active_in_driver(ordinal) {
            return Ok(Call::Nothing);
        }
        update(ordinal, |primary| primary.context = None);
        Ok(contexts::closed(context))
    }))
}

fn release(caller: Caller, ordinal: Ordinal, real: fn(Ordinal) -> Status) -> Status {
    if caller.sees_one() {
        return SUCCESS;
    }
    in_turn(|| {
        let Primary { retains, held, .. } = primary(ordinal);
        update(ordinal, |primary| {
            primary.retains = retains.saturating_sub(1)
        });
        match (retains, folded()) {
            _ if held => SUCCESS,
            (0, true) => INVALID_CONTEXT,
            (0 | 1, _) => close(ordinal, real),
            (_, true) => SUCCESS,
            (_, false) => real(ordinal),
        }
    })
}

extern "C" fn release_v1(caller: Caller, ordinal: Ordinal) -> Status {
    release(caller, ordinal, driver::cuDevicePrimaryCtxRelease)
}

extern "C" fn release_v2(caller: Caller, ordinal: Ordinal) -> Status {
    release(caller, ordinal, driver::cuDevicePrimaryCtxRelease_v2)
}

pub fn reset(ordinal: Ordinal) -> Status {
    in_turn(|| close(ordinal, driver::cuDevicePrimaryCtxReset_v2))
}

extern "C" fn reset_v1(caller: Caller, ordinal: Ordinal) -> Status {
    in_turn(|| close(caller.means(ordinal), driver::cuDevicePrimaryCtxReset))
}

extern "C" fn reset_v2(caller: Caller, ordinal: Ordinal) -> Status {
    reset(caller.means(ordinal))
}

extern "C" fn state(
    caller: Caller,
    ordinal: Ordinal,
    flags: Out<u32>,
    mut active: Out<i32>,
) -> Status {
    let status =
        driver::cuDevicePrimaryCtxGetState(physical(ordinal), flags, active.as_deref_mut());
    if status == SUCCESS && folded() {
        return answer(
            active,
            Ok(primary(caller.means(ordinal)).context.is_some().into()),
        );
    }
    status
}
