//! Kernels, which do nothing. A kernel's handle is the address of its function on the host.

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
};

use super::export;
use crate::{
    binding, contexts,
    driver::{Out, Outcome, ask, call, put},
};

const MOST_THREADS: i32 = 1024;
const THREADS_PER_MULTIPROCESSOR: i32 = 2048;

/// The start of `cudaFuncAttributes`.
#[repr(C)]
struct Attributes {
    shared_constant_and_local_bytes: [usize; 3],
    most_threads: i32,
    registers: i32,
    ptx_and_binary_version: [i32; 2],
    cache_mode: i32,
    most_dynamic_shared_bytes: i32,
}

/// The real attributes are in the kernel's binary. These suit any launch.
const ATTRIBUTES: Attributes = Attributes {
    shared_constant_and_local_bytes: [0; 3],
    most_threads: MOST_THREADS,
    registers: 32,
    ptx_and_binary_version: [90; 2],
    cache_mode: 0,
    most_dynamic_shared_bytes: 232_448,
};

fn launch(kernel: usize) -> Outcome {
    static LOADED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
    contexts::need()?;
    if LOADED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .insert(kernel)
    {
        ask!(cuLibraryLoadData())?;
    }
    call!(cuLaunchKernel(kernel))
}

export! {
    [cudaLaunchKernel, cudaLaunchKernel_ptsz, __cudaLaunchKernel, __cudaLaunchKernel_ptsz, cudaLaunchCooperativeKernel](kernel: usize) {
        launch(kernel)
    }
    [cudaLaunchKernelExC, cudaLaunchKernelExC_ptsz](_shape: usize, kernel: usize) { launch(kernel) }
    [__cudaGetKernel](out: Out<usize>, function: usize) { put(out, function) }
    [cudaFuncGetAttributes](out: Out<Attributes>) { contexts::need().and(put(out, ATTRIBUTES)) }
    [cudaFuncSetAttribute, cudaFuncSetCacheConfig]() { contexts::need() }
    [cudaOccupancyMaxActiveBlocksPerMultiprocessor, cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags](blocks: Out<i32>, _kernel: usize, threads: i32) {
        contexts::need().and(put(blocks, (THREADS_PER_MULTIPROCESSOR / threads.max(1)).clamp(1, 32)))
    }
    [__cudaPushCallConfiguration, __cudaPopCallConfiguration]() { Ok(()) }
    [__cudaRegisterFatBinaryEnd, __cudaUnregisterFatBinary, __cudaRegisterFunction, __cudaRegisterVar, __cudaRegisterManagedVar]() {
        Ok(())
    }
}

/// Every library with kernels calls this as it is loaded, which is our chance to bind its imports.
#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinary(binary: usize) -> usize {
    binding::bind_new_libraries();
    binary
}

#[unsafe(no_mangle)]
extern "C" fn __cudaInitModule() -> bool {
    true
}
