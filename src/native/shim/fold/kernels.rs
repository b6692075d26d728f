//! Calls that take memory without allocating it: kernels are loaded at their first use, and
//! streams and graphs have a cost. Each runs while its device is in focus.

use super::tuning::tuned;
use crate::{
    fold::focus,
    observe::contexts,
    plumbing::{
        driver::{Out, Status, query},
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

/// Eager loading puts a library into every context of the process in one call.
fn note_if_shared(library: usize) -> usize {
    if contexts::span_devices() && query(real::cuModuleGetLoadingMode) == Ok(EAGER_LOADING) {
        runner::tell(&Message::Notice(Notice::Overlap));
    }
    library
}

in_focus! {
    cuArray3DCreate_v2(array: usize, shape: usize);
    cuArrayCreate_v2(array: usize, shape: usize);
    cuArrayDestroy(array: usize);
    cuEventCreate(event: usize, flags: u32);
    cuFuncGetAttribute(value: usize, attribute: u32, function: usize);
    cuFuncLoad(function: usize);
    cuFuncSetAttribute(function: usize, attribute: u32, value: i32);
    cuGraphExecDestroy(executable: usize);
    cuGraphInstantiateWithFlags(executable: usize, graph: usize, flags: u64);
    cuGraphInstantiateWithParams(executable: usize, graph: usize, parameters: usize);
    cuGraphInstantiateWithParams_ptsz(executable: usize, graph: usize, parameters: usize);
    cuGraphLaunch(executable: usize, stream: usize);
    cuGraphLaunch_ptsz(executable: usize, stream: usize);
    cuKernelGetFunction(function: usize, kernel: usize => tuned);
    cuGraphUpload(executable: usize, stream: usize);
    cuGraphUpload_ptsz(executable: usize, stream: usize);
    cuLaunchCooperativeKernel(function: usize => tuned, x: u32, y: u32, z: u32, bx: u32, by: u32, bz: u32,
        shared: u32, stream: usize, arguments: usize);
    cuLaunchCooperativeKernel_ptsz(function: usize => tuned, x: u32, y: u32, z: u32, bx: u32, by: u32, bz: u32,
        shared: u32, stream: usize, arguments: usize);
    cuLaunchKernel(function: usize => tuned, x: u32, y: u32, z: u32, bx: u32, by: u32, bz: u32,
        shared: u32, stream: usize, arguments: usize, extra: usize);
    cuLaunchKernel_ptsz(function: usize => tuned, x: u32, y: u32, z: u32, bx: u32, by: u32, bz: u32,
        shared: u32, stream: usize, arguments: usize, extra: usize);
    cuLaunchKernelEx(config: usize, function: usize => tuned, arguments: usize, extra: usize);
    cuLaunchKernelEx_ptsz(config: usize, function: usize => tuned, arguments: usize, extra: usize);
    cuLibraryGetGlobal(pointer: usize, bytes: usize, library: usize, name: usize);
    cuLibraryGetKernel(kernel: usize, library: usize, name: usize);
    cuLibraryGetModule(module: usize, library: usize);
    cuLibraryLoadData(library: usize => note_if_shared, code: usize, jit_options: usize,
        jit_values: usize, jit_count: u32, options: usize, values: usize, count: u32);
    cuLibraryLoadFromFile(library: usize => note_if_shared, path: usize, jit_options: usize,
        jit_values: usize, jit_count: u32, options: usize, values: usize, count: u32);
    cuMipmappedArrayCreate(array: usize, shape: usize, levels: u32);
    cuMipmappedArrayDestroy(array: usize);
    cuModuleGetFunction(function: usize, module: usize, name: usize);
    cuModuleGetGlobal_v2(pointer: usize, bytes: usize, module: usize, name: usize);
    cuModuleLoad(module: usize, path: usize);
    cuModuleLoadData(module: usize, image: usize);
    cuModuleLoadDataEx(module: usize, image: usize, count: u32, options: usize, values: usize);
    cuModuleLoadFatBinary(module: usize, image: usize);
    cuModuleUnload(module: usize);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: usize, function: usize => tuned, size: i32, shared: usize);
    cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks: usize, function: usize => tuned, size: i32,
        shared: usize, flags: u32);
    cuOccupancyMaxActiveClusters(clusters: usize, function: usize => tuned, config: usize);
    cuOccupancyMaxPotentialBlockSize(grid: usize, block: usize, function: usize => tuned, shared_of: usize,
        shared: usize, limit: i32);
    cuOccupancyAvailableDynamicSMemPerBlock(shared: usize, function: usize => tuned, blocks: i32, size: i32);
    cuStreamCreate(stream: usize, flags: u32);
    cuStreamCreateWithPriority(stream: usize, flags: u32, priority: i32);
    cuStreamDestroy_v2(stream: usize);
}
