//! Calls that change `other`, besides those that every rig hooks. Each runs while its device is
//! in focus.

use super::tuning::tuned;
use crate::{
    fold::{devices::physical, focus},
    observe::{contexts, hooks::kernels::trim_graph_memory},
    plumbing::{
        driver::{Handle, Ordinal, Out, Status, query},
        runner,
    },
    wire::{Message, Notice},
};

const EAGER_LOADING: u32 = 1;

/// `=>` names a function that the argument is passed through.
macro_rules! in_focus {
    ($($name:ident($($argument:ident: $type:ty $(=> $change:ident)?),*);)*) => {
        mod real {
            crate::plumbing::driver::functions! {
                $($name($($argument: $type),*);)*
                cuModuleGetLoadingMode(mode: super::Out<u32>);
            }
        }
        pub use real::resolve;

        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name($($argument: $type),*) -> Status {
                focus::hold(|| {
                    $($(let $argument = $change($argument);)?)*
                    real::$name($($argument),*)
                })
            }
        )*
    };
}

/// Wraps the calls that the observing layer hooks.
pub fn in_focus(kernel: Option<Handle>, call: &mut dyn FnMut() -> Status) -> Status {
    focus::hold(|| {
        kernel.map(tuned);
        call()
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGraphMemTrim(ordinal: Ordinal) -> Status {
    trim_graph_memory(physical(ordinal))
}

/// Eager loading puts a library into every context of the process in one call.
fn note_if_shared(library: usize) -> usize {
    if contexts::span_devices() && query(real::cuModuleGetLoadingMode) == Ok(EAGER_LOADING) {
        runner::tell(&Message::Notice(Notice::Overlap));
    }
    library
}

in_focus! {
    cuEventCreate(event: usize, flags: u32);
    cuLibraryGetGlobal(pointer: usize, bytes: usize, library: usize, name: usize);
    cuLibraryGetKernel(kernel: usize, library: usize, name: usize);
    cuLibraryLoadData(library: usize => note_if_shared, code: usize, jit_options: usize,
        jit_values: usize, jit_count: u32, options: usize, values: usize, count: u32);
    cuLibraryLoadFromFile(library: usize => note_if_shared, path: usize, jit_options: usize,
        jit_values: usize, jit_count: u32, options: usize, values: usize, count: u32);
    cuModuleGetGlobal_v2(pointer: usize, bytes: usize, module: usize, name: usize);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: usize, function: usize => tuned, size: i32, shared: usize);
    cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks: usize, function: usize => tuned, size: i32,
        shared: usize, flags: u32);
    cuOccupancyMaxActiveClusters(clusters: usize, function: usize => tuned, config: usize);
    cuOccupancyMaxPotentialBlockSize(grid: usize, block: usize, function: usize => tuned, shared_of: usize,
        shared: usize, limit: i32);
    cuOccupancyAvailableDynamicSMemPerBlock(shared: usize, function: usize => tuned, blocks: i32, size: i32);
    cuStreamDestroy_v2(stream: usize);
}
