//! Which framework's allocator is asking the driver for memory, by the libraries on the stack.

use std::{cell::Cell, ffi::CStr};

use super::graphs;
use crate::{
    plumbing::{
        loader::Cached,
        modules::{self, has_stem},
        runner, settings, stack,
    },
    wire::{Allocator, Message, Notice},
};

/// `c10::reportMemoryUsageToProfiler`, as PyTorch 2 declares it and as PyTorch 1 did.
const REPORT_FUNCTIONS: [&CStr; 2] = [
    c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
    c"_ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE",
];

const NVIDIA_LIBRARIES: [&str; 9] = [
    "libcublas*",
    "libcudnn*",
    "libcudss*",
    "libcufft*",
    "libcurand*",
    "libcusolver*",
    "libcusparse*",
    "libcutensor*",
    "libnccl*",
];

/// The allocators that we cannot see into, by a part of their library's path.
const OPAQUE: [(&str, Allocator); 7] = [
    ("/librmm", Allocator::Rmm),
    ("/jax_plugins/", Allocator::Jax),
    ("/jaxlib/", Allocator::Jax),
    ("/cupy/", Allocator::Cupy),
    ("/cupy_backends/", Allocator::Cupy),
    ("/libtensorflow", Allocator::TensorFlow),
    ("/libtorch_cuda", Allocator::TorchDirect),
];

thread_local! {
    /// PyTorch has taken a segment on this thread, and must now report a tensor in it.
    pub static OWES_A_TENSOR: Cell<bool> = const { Cell::new(false) };
}

/// PyTorch's own function, below our hook.
#[inline]
pub fn torch_report_function() -> Option<usize> {
    static ADDRESS: Cached = Cached::new();
    ADDRESS.get(|| {
        REPORT_FUNCTIONS
            .into_iter()
            .find_map(modules::next_definition)
    })
}

fn has_torch_allocator(libraries: &[String]) -> bool {
    libraries.iter().any(|path| has_stem(path, "libc10_cuda"))
}

pub fn is_torch_calling() -> bool {
    has_torch_allocator(&stack::libraries())
}

fn torch_reports_tensors() -> bool {
    let has_no_cache = settings::with_variable(c"PYTORCH_NO_CUDA_MEMORY_CACHING", |value| {
        Some(!["", "0"].contains(&value))
    });
    has_no_cache != Some(true) && torch_report_function().is_some()
}

/// For the block that this thread has just taken. `kind` is what it is if PyTorch's allocator took it.
pub fn calling(kind: Allocator) -> Option<Allocator> {
    let libraries = runner::wants_stacks().then(stack::libraries)?;
    if !has_torch_allocator(&libraries) {
        let known = |path: &String| {
            let opaque = OPAQUE.iter().find(|(part, _)| path.contains(part));
            let is_nvidias = NVIDIA_LIBRARIES.iter().any(|stem| has_stem(path, stem));
            is_nvidias
                .then_some(Allocator::Library)
                .or(opaque.map(|(_, allocator)| *allocator))
        };
        return libraries.iter().find_map(known);
    }
    if !torch_reports_tensors() {
        return Some(Allocator::TorchDirect);
    }
    // A program can also turn the cache off while it runs, which only this shows.
    if kind == Allocator::TorchSegment && OWES_A_TENSOR.replace(true) {
        runner::tell(&Message::Notice(Notice::UnreportedTensor));
    }
    Some(if graphs::any_is_capturing() {
        Allocator::TorchGraph
    } else {
        kind
    })
}
