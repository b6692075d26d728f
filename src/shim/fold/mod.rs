//! Hooks that only folding needs. The shim of the other rigs is built without them.

mod current;
mod identity;
mod kernels;
mod nccl;
mod nvml;
mod peers;
mod pointers;
mod runtime;
mod tuning;

pub use nccl::name_host;

/// For when the shared runtime starts.
pub fn prepare_runtime() {
    runtime::resolve();
    peers::resolve_runtime();
}

/// For when the driver starts.
pub fn prepare() {
    identity::resolve();
    kernels::resolve();
    peers::resolve();
    pointers::resolve();
    tuning::resolve();
    name_host();
}
