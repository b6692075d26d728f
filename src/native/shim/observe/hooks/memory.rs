//! Plain, pitched and managed allocations.

use std::{
    collections::HashSet,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{
    observe::{allocators, call, capacity, contexts, devices, refusals::Request},
    plumbing::{
        driver::{self, Handle, INVALID_VALUE, Out, Status, checked, query, status},
        journal,
        per_process::PerProcess,
    },
    wire::{Allocator, Call},
};

/// Lets a program that has only pooled memory free it without taking a lock.
static HAS_PLAIN_BLOCKS: AtomicBool = AtomicBool::new(false);

static PLAIN_BLOCKS: PerProcess<Mutex<HashSet<u64>>> = PerProcess::new();

fn remember_plain(pointer: u64) {
    PLAIN_BLOCKS.lock().insert(pointer);
    HAS_PLAIN_BLOCKS.store(true, Relaxed);
}

fn take(bytes: usize, mut real: impl FnMut(Out<u64>) -> Status) -> Result<u64, Status> {
    let request = Request::block(bytes, contexts::current_ordinal());
    let undo = |pointer| _ = driver::cuMemFree_v2(pointer);
    capacity::take(request, || bytes, || query(&mut real), undo)
}

fn allocated(pointer: u64, bytes: usize) -> Call {
    remember_plain(pointer);
    let call = contexts::current().and_then(|(context, ordinal)| {
        Some(Call::Alloc {
            block: pointer,
            context: Some(context as u64),
            device: devices::in_scenario(ordinal)?,
            bytes: bytes as u64,
            allocator: allocators::calling(Allocator::TorchSegment),
        })
    });
    call.unwrap_or(Call::Nothing)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(pointer: Out<u64>, bytes: usize) -> Status {
    let Some(pointer) = pointer else {
        return INVALID_VALUE;
    };
    status(call::observe(|| {
        *pointer = take(bytes, |out| driver::cuMemAlloc_v2(out, bytes))?;
        Ok(allocated(*pointer, bytes))
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocPitch_v2(
    pointer: Out<u64>,
    pitch: Out<usize>,
    width: usize,
    height: usize,
    element: u32,
) -> Status {
    let (Some(pointer), Some(pitch)) = (pointer, pitch) else {
        return INVALID_VALUE;
    };
    status(call::observe(|| {
        *pointer = take(width.saturating_mul(height), |out| {
            driver::cuMemAllocPitch_v2(out, Some(pitch), width, height, element)
        })?;
        Ok(allocated(*pointer, *pitch * height))
    }))
}

/// It counts on the device whose context asked for it, wherever its pages are. `has_context` is false
/// for a block from a pool, which outlives that context.
pub fn managed(pointer: u64, bytes: usize, has_context: bool) -> Call {
    remember_plain(pointer);
    let call = contexts::current().and_then(|(context, ordinal)| {
        Some(Call::Managed {
            block: pointer,
            context: has_context.then_some(context as u64),
            device: devices::in_scenario(ordinal)?,
            bytes: bytes as u64,
        })
    });
    call.unwrap_or(Call::Nothing)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocManaged(pointer: Out<u64>, bytes: usize, flags: u32) -> Status {
    let Some(pointer) = pointer else {
        return INVALID_VALUE;
    };
    status(call::observe(|| {
        checked(driver::cuMemAllocManaged(Some(pointer), bytes, flags))?;
        Ok(managed(*pointer, bytes, true))
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(pointer: u64) -> Status {
    status(call::observe(|| {
        checked(driver::cuMemFree_v2(pointer))?;
        PLAIN_BLOCKS.lock().remove(&pointer);
        Ok(Call::Free {
            blocks: vec![pointer],
        })
    }))
}

/// A pooled block is written off first, since another thread may be given its address at once.
#[inline]
fn free_later(pointer: u64, real: impl FnOnce() -> Status) -> Status {
    if !(HAS_PLAIN_BLOCKS.load(Relaxed) && PLAIN_BLOCKS.lock().remove(&pointer)) {
        journal::freed(pointer);
        return real();
    }
    status(call::observe(|| {
        checked(real()).map(|()| Call::FreeLater { block: pointer })
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(pointer: u64, stream: Handle) -> Status {
    free_later(pointer, || driver::cuMemFreeAsync(pointer, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync_ptsz(pointer: u64, stream: Handle) -> Status {
    free_later(pointer, || driver::cuMemFreeAsync_ptsz(pointer, stream))
}
