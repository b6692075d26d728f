//! NCCL refuses two ranks on one GPU of one host, so each process poses as a separate host.

use std::{collections::HashSet, env};

use crate::{
    fold::{
        callers::{CALLERS, thread_device},
        devices::folded,
        obstacles,
    },
    plumbing::{
        driver::{Ordinal, Status},
        modules,
    },
    wire::{self, Obstacle},
};

/// `ncclUniqueId`.
#[repr(C)]
pub struct Id([u8; 128]);

mod real {
    use super::Id;

    crate::plumbing::driver::functions! {
        ncclCommInitAll(communicators: usize, count: i32, devices: Option<&i32>);
        ncclCommInitRank(communicator: usize, ranks: i32, id: Id, rank: i32);
        ncclCommInitRankConfig(communicator: usize, ranks: i32, id: Id, rank: i32, config: usize);
        ncclCommInitRankScalable(communicator: usize, ranks: i32, rank: i32, count: i32, ids: usize, config: usize);
    }
}

/// Gives this process its own NCCL host id. Called when the shim is loaded, and again when the
/// driver starts, because the process may have forked in between.
pub fn name_host() {
    if folded() {
        // SAFETY: the runner has already set the variable, so glibc swaps one pointer and frees
        // nothing.
        unsafe {
            env::set_var(
                wire::NCCL_HOST_VAR,
                format!("vramgate-{}", std::process::id()),
            )
        };
    }
}

/// Remembers the communicator's device. NCCL's own threads will ask for it as device 0.
fn register_communicator(ordinal: Ordinal) {
    if !folded() {
        return;
    }
    // The hooks forward to one copy of NCCL, and a second copy could not use its communicators.
    let copies: HashSet<usize> = modules::true_definitions(c"ncclCommInitAll").collect();
    if copies.len() > 1 {
        obstacles::give_up(Obstacle::TwoNccls);
    } else if *CALLERS.get().nccl_device.get_or_init(|| ordinal) != ordinal {
        obstacles::give_up(Obstacle::NcclDevices);
    }
}

/// This call names its devices, but folded NCCL can reach only the thread's own. Any other list
/// cannot be folded.
#[unsafe(no_mangle)]
extern "C" fn ncclCommInitAll(communicators: usize, count: i32, first: Option<&Ordinal>) -> Status {
    let ordinal = first.copied().unwrap_or(0);
    if folded() && count == 1 && ordinal == thread_device() {
        register_communicator(ordinal);
        return real::ncclCommInitAll(communicators, 1, Some(&0));
    }
    if folded() {
        obstacles::give_up(Obstacle::NcclDevices);
    }
    real::ncclCommInitAll(communicators, count, first)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(communicator: usize, ranks: i32, id: Id, rank: i32) -> Status {
    register_communicator(thread_device());
    real::ncclCommInitRank(communicator, ranks, id, rank)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRankConfig(
    communicator: usize,
    ranks: i32,
    id: Id,
    rank: i32,
    config: usize,
) -> Status {
    register_communicator(thread_device());
    real::ncclCommInitRankConfig(communicator, ranks, id, rank, config)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRankScalable(
    communicator: usize,
    ranks: i32,
    rank: i32,
    count: i32,
    ids: usize,
    config: usize,
) -> Status {
    register_communicator(thread_device());
    real::ncclCommInitRankScalable(communicator, ranks, rank, count, ids, config)
}
