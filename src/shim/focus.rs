//! Which folded device a process is working on.
//!
//! NVML cannot tell folded devices apart. Memory that arrives between hooks goes to the device that
//! the process last turned to, so the runner needs a reading whenever that changes.

use crate::{
    contexts::{self, contexts},
    devices::{self, folded},
    driver::{self, Handle, Out, SUCCESS, Status},
    runner,
    wire::Call,
};

#[inline]
fn turn_to_current() {
    if folded()
        && let Some((_, ordinal)) = contexts::current()
        && contexts().focus.replace(ordinal) != Some(ordinal)
        && let Some(device) = devices::in_scenario(ordinal)
    {
        runner::report(Call::Switch { device });
    }
}

/// For after a call that may have changed the thread's context.
pub fn follow(status: Status) -> Status {
    if status == SUCCESS {
        turn_to_current();
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> Status {
    follow(driver::cuCtxSetCurrent(context))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> Status {
    follow(driver::cuCtxPushCurrent_v2(context))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: Out<Handle>) -> Status {
    follow(driver::cuCtxPopCurrent_v2(context))
}

/// Hooks on calls that take memory of their own, since another thread may have turned elsewhere.
macro_rules! growing {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        mod real {
            crate::driver::functions! { $($name($($argument: $type),*);)* }
        }
        pub use real::resolve;

        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name($($argument: $type),*) -> Status {
                turn_to_current();
                real::$name($($argument),*)
            }
        )*
    };
}

growing! {
    cuCtxSetLimit(limit: u32, value: usize);
    cuModuleGetFunction(function: usize, module: usize, name: usize);
    cuModuleLoad(module: usize, path: usize);
    cuModuleLoadData(module: usize, image: usize);
    cuModuleLoadDataEx(module: usize, image: usize, count: u32, options: usize, values: usize);
    cuStreamCreate(stream: usize, flags: u32);
    cuStreamCreateWithPriority(stream: usize, flags: u32, priority: i32);
}
