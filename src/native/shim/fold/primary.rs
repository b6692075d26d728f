//! Primary contexts. A GPU has only one, so each folded device gets an ordinary context in its
//! place, which costs the same.

use std::{collections::HashMap, sync::Mutex};

use super::{
    callers::{self, Caller},
    contexts::cuCtxDestroy_v2,
    devices::{folded, physical},
};
use crate::{
    observe::hooks::{contexts::open, primary as observed},
    plumbing::{
        driver::{
            self, Handle, INVALID_CONTEXT, INVALID_VALUE, Ordinal, Out, SUCCESS, Status, answer,
            query,
        },
        per_process::PerProcess,
        turn::in_turn,
    },
};

#[derive(Default, Clone, Copy)]
struct StandIn {
    /// `None` before the first retain, after the last release and after a reset.
    context: Option<Handle>,
    retains: u32,
    /// True once a runtime uses this device. It keeps its reference until a reset or process exit.
    held: bool,
}

static STAND_INS: PerProcess<Mutex<HashMap<Ordinal, StandIn>>> = PerProcess::new();

fn stand_in(ordinal: Ordinal) -> StandIn {
    STAND_INS.lock().get(&ordinal).copied().unwrap_or_default()
}

fn update(ordinal: Ordinal, change: impl FnOnce(&mut StandIn)) {
    change(STAND_INS.lock().entry(ordinal).or_default());
}

fn create(ordinal: Ordinal) -> Result<Handle, Status> {
    let gpu = physical(ordinal);
    let (flags, _) = observed::driver_state(gpu)?;
    query(|context| driver::cuCtxCreate_v2(context, flags, gpu))?;
    // Creating a context makes it current, which retaining one does not.
    query(driver::cuCtxPopCurrent_v2)
}

/// Opens the device's context if need be, and then applies `change`.
fn obtain(ordinal: Ordinal, change: fn(&mut StandIn)) -> Result<Handle, Status> {
    in_turn(|| {
        let context = stand_in(ordinal).context.map_or_else(
            || open(ordinal, || create(ordinal), driver::cuCtxDestroy_v2),
            Ok,
        )?;
        update(ordinal, |stand_in| stand_in.context = Some(context));
        update(ordinal, change);
        Ok(context)
    })
}

/// Returns a folded device's context, opening it if need be, and marks it as held by a runtime.
pub fn hold(ordinal: Ordinal) -> Result<Handle, Status> {
    match stand_in(ordinal) {
        StandIn {
            context: Some(context),
            held: true,
            ..
        } => Ok(context),
        _ => obtain(ordinal, |stand_in| stand_in.held = true),
    }
}

pub fn is_primary(context: Handle) -> bool {
    STAND_INS
        .lock()
        .values()
        .any(|stand_in| stand_in.context == Some(context))
}

/// A runtime retains a primary context that it finds current. Our stand-in looks like an ordinary
/// context, which it would not retain, so this marks the stand-in as held on its behalf.
pub fn hold_if_primary(context: Handle) {
    for stand_in in STAND_INS.lock().values_mut() {
        stand_in.held |= stand_in.context == Some(context);
    }
}

pub fn reset(ordinal: Ordinal) -> Status {
    in_turn(|| {
        let context = stand_in(ordinal).context;
        update(ordinal, |stand_in| {
            (stand_in.context, stand_in.held) = (None, false)
        });
        context.map_or(SUCCESS, |context| cuCtxDestroy_v2(context))
    })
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
    if !folded() {
        observed::cuDevicePrimaryCtxRetain(out, ordinal)
    } else if out.is_none() {
        INVALID_VALUE
    } else if caller.sees_one() {
        answer(out, hold(caller.means(ordinal)))
    } else {
        answer(out, obtain(ordinal, |stand_in| stand_in.retains += 1))
    }
}

type Unfolded = extern "C" fn(Ordinal) -> Status;

fn release(caller: Caller, ordinal: Ordinal, unfolded: Unfolded) -> Status {
    if !folded() {
        return unfolded(ordinal);
    }
    if caller.sees_one() {
        return SUCCESS;
    }
    in_turn(|| {
        let StandIn { retains, held, .. } = stand_in(ordinal);
        update(ordinal, |stand_in| {
            stand_in.retains = retains.saturating_sub(1)
        });
        match retains {
            _ if held => SUCCESS,
            0 => INVALID_CONTEXT,
            1 => reset(ordinal),
            _ => SUCCESS,
        }
    })
}

extern "C" fn release_v1(caller: Caller, ordinal: Ordinal) -> Status {
    release(caller, ordinal, observed::cuDevicePrimaryCtxRelease)
}

extern "C" fn release_v2(caller: Caller, ordinal: Ordinal) -> Status {
    release(caller, ordinal, observed::cuDevicePrimaryCtxRelease_v2)
}

fn reset_for(caller: Caller, ordinal: Ordinal, unfolded: Unfolded) -> Status {
    if folded() {
        reset(caller.means(ordinal))
    } else {
        unfolded(ordinal)
    }
}

extern "C" fn reset_v1(caller: Caller, ordinal: Ordinal) -> Status {
    reset_for(caller, ordinal, observed::cuDevicePrimaryCtxReset)
}

extern "C" fn reset_v2(caller: Caller, ordinal: Ordinal) -> Status {
    reset_for(caller, ordinal, observed::cuDevicePrimaryCtxReset_v2)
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
            Ok(stand_in(caller.means(ordinal)).context.is_some().into()),
        );
    }
    status
}
