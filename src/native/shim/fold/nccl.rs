//! NCCL refuses two ranks on one GPU of one host, so each process is a host of its own.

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

/// For when the process is loaded, and again when the driver starts, which may be after a fork.
pub fn name_host() {
    if folded() {
        // SAFETY: the runner sets the variable, so glibc swaps one pointer and frees nothing.
        unsafe {
            env::set_var(
                wire::NCCL_HOST_VAR,
                format!("vramgate-{}", std::process::id()),
            )
        };
    }
}

/// Remembers the communicator's device. NCCL's own threads will ask for it as device 0.
fn join(ordinal: Ordinal) {
    if !folded() {
        return;
    }
    // A hook serves one copy, and its communicators are of no use to another.
    let copies: HashSet<usize> = modules::true_definitions(c"ncclCommInitAll").collect();
    if copies.len() > 1 {
        obstacles::give_up(Obstacle::TwoNccls);
    } else if *CALLERS.get().nccl_device.get_or_init(|| ordinal) != ordinal {
        obstacles::give_up(Obstacle::NcclDevices);
    }
}

/// It takes devices by number, and NCCL can reach only the thread's own.
#[unsafe(no_mangle)]
extern "C" fn ncclCommInitAll(communicators: usize, count: i32, first: Option<&Ordinal>) -> Status {
    let ordinal = first.copied().unwrap_or(0);
    if folded() && count == 1 && ordinal == thread_device() {
        join(ordinal);
        return real::ncclCommInitAll(communicators, 1, Some(&0));
    }
    if folded() {
        obstacles::give_up(Obstacle::NcclDevices);
    }
    real::ncclCommInitAll(communicators, count, first)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(communicator: usize, ranks: i32, id: Id, rank: i32) -> Status {
    join(thread_device());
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
    join(thread_device());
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
    join(thread_device());
    real::ncclCommInitRankScalable(communicator, ranks, rank, count, ids, config)
}
