//! The runtime's calls between two devices. Each call opens a context on both devices, as it does
//! on separate GPUs.

use std::cell::Cell;

use super::runtime::exists;
use crate::{
    fold::{callers::thread_device, primary},
    plumbing::driver::{Handle, Ordinal, Status},
};

const PEER_ACCESS_UNSUPPORTED: Status = 217;

mod runtime {
    crate::plumbing::driver::functions! {
        [crate::fold::static_runtime::original]
        cudaDeviceEnablePeerAccess(peer: i32, flags: u32);
        cudaMemcpyPeer(to: u64, to_device: i32, from: u64, from_device: i32, bytes: usize);
        cudaMemcpyPeerAsync(to: u64, to_device: i32, from: u64, from_device: i32, bytes: usize, stream: usize);
    }
}

mod driver {
    crate::plumbing::driver::functions! {
        cuMemcpyPeer(to: u64, to_context: usize, from: u64, from_context: usize, bytes: usize);
        cuMemcpyPeerAsync(to: u64, to_context: usize, from: u64, from_context: usize, bytes: usize, stream: usize);
    }
}
pub use driver::resolve;
pub use runtime::resolve as resolve_runtime;

thread_local! {
    /// The destination and source contexts of the copy in progress. The runtime knows only one
    /// device, and would pass the driver the same context for both.
    static COPY_CONTEXTS: Cell<Option<[Handle; 2]>> = const { Cell::new(None) };
}

fn copy(devices: [Ordinal; 2], call: impl FnOnce([Ordinal; 2]) -> Status) -> Status {
    if !devices.into_iter().all(exists) {
        return call(devices);
    }
    match devices.map(primary::hold) {
        [Ok(to), Ok(from)] => COPY_CONTEXTS.set(Some([to, from])),
        [Err(status), _] | [_, Err(status)] => return status,
    }
    let status = call([0, 0]);
    COPY_CONTEXTS.set(None);
    status
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpyPeer(
    to: u64,
    to_device: Ordinal,
    from: u64,
    from_device: Ordinal,
    bytes: usize,
) -> Status {
    copy([to_device, from_device], |[a, b]| {
        runtime::cudaMemcpyPeer(to, a, from, b, bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudaMemcpyPeerAsync(
    to: u64,
    to_device: Ordinal,
    from: u64,
    from_device: Ordinal,
    bytes: usize,
    stream: Handle,
) -> Status {
    copy([to_device, from_device], |[a, b]| {
        runtime::cudaMemcpyPeerAsync(to, a, from, b, bytes, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeer(
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    bytes: usize,
) -> Status {
    let [a, b] = COPY_CONTEXTS.get().unwrap_or([to_context, from_context]);
    driver::cuMemcpyPeer(to, a, from, b, bytes)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    bytes: usize,
    stream: Handle,
) -> Status {
    let [a, b] = COPY_CONTEXTS.get().unwrap_or([to_context, from_context]);
    driver::cuMemcpyPeerAsync(to, a, from, b, bytes, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cudaDeviceEnablePeerAccess(peer: Ordinal, flags: u32) -> Status {
    if !exists(peer) {
        return runtime::cudaDeviceEnablePeerAccess(peer, flags);
    }
    let opened = primary::hold(thread_device()).and_then(|_| primary::hold(peer));
    opened.err().unwrap_or(PEER_ACCESS_UNSUPPORTED)
}
