//! Host memory that costs nothing until it is written.

use std::ffi::c_int;

use crate::plumbing::pages::{PRIVATE_AND_ANONYMOUS, READ, WRITE, mmap, munmap, start_of};

const PRIVATE_ANONYMOUS_UNRESERVED: c_int = PRIVATE_AND_ANONYMOUS | 0x4000;
const DISCARD: c_int = 4;
const NO_HUGE_PAGES: c_int = 15;
const NOT_IN_CORE_DUMPS: c_int = 16;
const LARGEST_PAGE: usize = 64 << 10;

unsafe extern "C" {
    fn madvise(at: usize, bytes: usize, advice: c_int) -> c_int;
}

pub fn map(bytes: usize) -> Option<usize> {
    // SAFETY: the mapping is new, and the advice changes none of its contents.
    unsafe {
        let address = mmap(0, bytes, READ | WRITE, PRIVATE_ANONYMOUS_UNRESERVED, -1, 0);
        let address = usize::try_from(address).ok()?;
        madvise(address, bytes, NO_HUGE_PAGES);
        madvise(address, bytes, NOT_IN_CORE_DUMPS);
        Some(address)
    }
}

pub unsafe fn unmap(address: usize, bytes: usize) {
    // SAFETY: the caller vouches for the mapping.
    unsafe { munmap(address, bytes) };
}

/// Zeroes a part of a mapping that is larger than a page, and gives its whole pages back.
pub unsafe fn clear(address: usize, bytes: usize) {
    debug_assert!(bytes > LARGEST_PAGE);
    let (first, last) = (
        start_of(address + LARGEST_PAGE - 1),
        start_of(address + bytes),
    );
    // SAFETY: the caller vouches for the bytes. Edges are read first, so that untouched ones stay free.
    unsafe {
        madvise(first, last - first, DISCARD);
        for (start, end) in [(address, first), (last, address + bytes)] {
            let edge = std::slice::from_raw_parts_mut(start as *mut u8, end - start);
            if edge.iter().fold(0, |any, byte| any | byte) != 0 {
                edge.fill(0);
            }
        }
    }
}
