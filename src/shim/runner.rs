//! The shim's side of the conversation with the runner.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{
    devices::folded,
    driver::{self, Handle, Status, checked, query},
    focus, obstacles, pools, process, stack,
    turn::in_turn,
    wire::{Call, Connection, Frame, Message, Notice, Obstacle},
};

static LOST_A_CALL: AtomicBool = AtomicBool::new(false);

/// Without the runner the program carries on, and owns up to that if it gets through again.
fn connect() -> Option<Connection> {
    let mut runner = Connection::open(&process::settings()?.socket).ok();
    if LOST_A_CALL.fetch_or(runner.is_none(), Relaxed)
        && let Some(runner) = &mut runner
        && runner.send(&Message::Notice(Notice::LostCall)).is_ok()
    {
        LOST_A_CALL.store(false, Relaxed);
    }
    runner
}

pub fn tell(message: &Message) {
    if let Some(mut runner) = connect() {
        let _ = runner.send(message);
    }
}

/// The runner ends the scenario when it hears of this.
pub fn give_up(obstacle: Obstacle) {
    tell(&Message::Unfoldable {
        obstacle,
        stack: own_stack(),
    });
}

/// Makes a driver call between two readings. `call` says what it did, or fails.
pub fn observe(call: impl FnOnce() -> Result<Call, Status>) -> Result<(), Status> {
    between_readings(focus::turn_to_current, call)
}

/// For a call that is charged the whole difference, so no other may load kernels meanwhile.
pub fn observe_alone(call: impl FnOnce() -> Result<Call, Status>) -> Result<(), Status> {
    between_readings(focus::pause, call)
}

fn between_readings(
    make_way: fn(),
    call: impl FnOnce() -> Result<Call, Status>,
) -> Result<(), Status> {
    in_turn(|| {
        if folded() {
            obstacles::check_primary();
            make_way();
        }
        pools::refresh();
        let mut runner = connect();
        runner.take_if(|runner| runner.send(&Message::Before).is_err());
        let result = call();
        if let Some(runner) = &mut runner {
            let call = result.clone().unwrap_or(Call::Nothing);
            if let Call::Open { context, .. } = call {
                show_ourselves(runner, context as Handle);
            }
            let takes_memory = matches!(
                call,
                Call::Open { .. } | Call::Alloc { .. } | Call::Stack { .. }
            );
            let _ = runner.send(&Message::After {
                call,
                stack: if takes_memory {
                    own_stack()
                } else {
                    Vec::new()
                },
            });
        }
        pools::refresh();
        result.map(drop)
    })
}

/// In some containers NVML lists a process under another id. The runner then finds it by having it
/// hold amounts of its choosing, which no reading includes.
fn show_ourselves(runner: &mut Connection, context: Handle) {
    let mut held = None;
    let mut hold = |bytes: usize| {
        checked(driver::cuCtxPushCurrent_v2(context))?;
        held.take().map(driver::cuMemFree_v2);
        let block = (bytes > 0).then(|| query(|block| driver::cuMemAlloc_v2(block, bytes)));
        driver::cuCtxPopCurrent_v2(Some(&mut 0));
        block.transpose().map(|block| held = block)
    };
    while let Ok(Some(bytes)) = runner.locate()
        && hold(bytes).is_ok()
    {}
}

/// Reports a change that has already happened.
pub fn report(call: Call) {
    in_turn(|| {
        tell(&Message::After {
            call,
            stack: Vec::new(),
        })
    });
}

pub fn report_with_stack(call: Call) {
    in_turn(|| {
        tell(&Message::After {
            call,
            stack: own_stack(),
        })
    });
}

fn own_stack() -> Vec<Frame> {
    if process::settings().is_some_and(|settings| settings.wants_stacks) {
        stack::capture()
    } else {
        Vec::new()
    }
}
