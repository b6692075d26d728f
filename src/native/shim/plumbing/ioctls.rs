//! Counts the driver's requests to its kernel module. Only the kernel can give a process GPU memory
//! or take it back, so while the count stands still, what the process holds does too.

use std::{
    ffi::{c_int, c_ulong},
    num::NonZeroU64,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

unsafe extern "C" {
    fn ioctl(descriptor: c_int, request: c_ulong, ...) -> c_int;
}

static COUNT: AtomicU64 = AtomicU64::new(0);

/// Takes the place of `ioctl` in the driver.
pub unsafe extern "C" fn counted(descriptor: c_int, request: c_ulong, argument: usize) -> c_int {
    // SAFETY: these are the driver's own arguments.
    let result = unsafe { ioctl(descriptor, request, argument) };
    COUNT.fetch_add(1, Relaxed);
    result
}

/// `None` if the driver reaches the kernel in another way, so that nothing can be concluded.
#[inline]
pub fn count() -> Option<NonZeroU64> {
    NonZeroU64::new(COUNT.load(Relaxed))
}
