//! Primary contexts. A GPU has only one, so each folded device gets an ordinary context in its
//! place, which costs the same.

use crate::{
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

fn create_stand_in(ordinal: Ordinal) -> Result<Handle, Status> {
    let gpu = physical(ordinal);
    let (flags, _) = driver_state(gpu)?;
    query(|context| driver::cuCtxCreate_v2(context, flags, gpu))?;
    // Creating a context makes it current, which retaining one does not.
    query(driver::cuCtxPopCurrent_v2)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(out: Out<Handle>, ordinal: Ordinal) -> Status {
    if out.is_none() {
        return INVALID_VALUE;
    }
    let retain = || query(|context| driver::cuDevicePrimaryCtxRetain(context, ordinal));
    let retained = in_turn(|| {
        let context = match (primary(ordinal).context, folded()) {
            (Some(context), true) => context,
            (Some(_), false) => retain()?,
            (None, true) => contexts::open(ordinal, || create_stand_in(ordinal))?,
            (None, false) => contexts::open(ordinal, retain)?,
        };
        update(ordinal, |primary| {
            primary.context = Some(context);
            primary.retains += 1;
        });
        Ok(context)
    });
    answer(out, retained)
}

/// Observes a call that may destroy the primary context.
fn close(ordinal: Ordinal, real: fn(Ordinal) -> Status) -> Status {
    let Some(context) = primary(ordinal).context else {
        return if folded() { SUCCESS } else { real(ordinal) };
    };
    if folded() {
        update(ordinal, |primary| primary.context = None);
        return contexts::destroy(context, driver::cuCtxDestroy_v2);
    }
    status(runner::observe(|| {
        checked(real(ordinal))?;
        if driver_state(ordinal).is_ok_and(|(_, active)| active) {
            return Ok(Call::Nothing);
        }
        update(ordinal, |primary| primary.context = None);
        Ok(contexts::closed(context))
    }))
}

fn release(ordinal: Ordinal, real: fn(Ordinal) -> Status) -> Status {
    in_turn(|| {
        let retains = primary(ordinal).retains;
        update(ordinal, |primary| {
            primary.retains = retains.saturating_sub(1)
        });
        match (retains, folded()) {
            (0, true) => INVALID_CONTEXT,
            (0 | 1, _) => close(ordinal, real),
            (_, true) => SUCCESS,
            (_, false) => real(ordinal),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease(ordinal: Ordinal) -> Status {
    release(ordinal, driver::cuDevicePrimaryCtxRelease)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(ordinal: Ordinal) -> Status {
    release(ordinal, driver::cuDevicePrimaryCtxRelease_v2)
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxReset(ordinal: Ordinal) -> Status {
    in_turn(|| close(ordinal, driver::cuDevicePrimaryCtxReset))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxReset_v2(ordinal: Ordinal) -> Status {
    in_turn(|| close(ordinal, driver::cuDevicePrimaryCtxReset_v2))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxGetState(
    ordinal: Ordinal,
    flags: Out<u32>,
    mut active: Out<i32>,
) -> Status {
    let status =
        driver::cuDevicePrimaryCtxGetState(physical(ordinal), flags, active.as_deref_mut());
    if status == SUCCESS && folded() {
        return answer(active, Ok(primary(ordinal).context.is_some().into()));
    }
    status
}
