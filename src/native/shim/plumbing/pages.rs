//! Maps pages, and writes to those that the loader has made read-only.

use std::{ffi::c_int, ops::Range};

use super::forks::Inherited;

pub const READ: c_int = 1;
pub const WRITE: c_int = 2;
pub const RUN: c_int = 4;
pub const PRIVATE_AND_ANONYMOUS: c_int = 0x22;

unsafe extern "C" {
    pub fn mmap(
        at: usize,
        bytes: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> isize;
    pub fn munmap(at: usize, bytes: usize) -> c_int;
    pub fn mprotect(page: usize, bytes: usize, access: c_int) -> c_int;
    safe fn getpagesize() -> c_int;
}

/// Without it, one thread could seal a page that another is about to write to.
static UNSEALING: Inherited<()> = Inherited::new(());

pub fn start_of(address: usize) -> usize {
    address - address % getpagesize() as usize
}

/// Runs `write` while `addresses` are writable. Their pages must have `access`, which they keep
/// throughout. False if the system forbids it.
pub unsafe fn while_unsealed(addresses: Range<usize>, access: c_int, write: impl FnOnce()) -> bool {
    let page = start_of(addresses.start);
    // SAFETY: the pages lose none of the access that they had.
    let allow = |access| unsafe { mprotect(page, addresses.end - page, access) == 0 };
    let _alone = UNSEALING.lock();
    allow(access | WRITE) && {
        write();
        allow(access)
    }
}
