//! The calls about virtual memory that name a device.

use std::slice;

use super::{
    callers::{self, Caller},
    devices::{folded, physical},
};
use crate::{
    observe::hooks::virtual_memory,
    plumbing::driver::{self, BlockProperties, Handle, Location, Out, Status},
};

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Access {
    location: Location,
    flags: u32,
}

fn on_the_gpu(properties: Option<&BlockProperties>) -> Option<BlockProperties> {
    let mut properties = *properties?;
    properties.location = properties.location.map(physical);
    Some(properties)
}

callers::export! { cuMemCreate => create; }

extern "C" fn create(
    caller: Caller,
    handle: Out<u64>,
    bytes: usize,
    properties: Option<&BlockProperties>,
    flags: u64,
) -> Status {
    let ordinal = properties.and_then(|properties| properties.location.ordinal());
    virtual_memory::create(
        handle,
        bytes,
        ordinal.map(|ordinal| caller.means(ordinal)),
        |handle| driver::cuMemCreate(handle, bytes, on_the_gpu(properties).as_ref(), flags),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAllocationGranularity(
    out: usize,
    properties: Option<&BlockProperties>,
    option: u32,
) -> Status {
    driver::cuMemGetAllocationGranularity(out, on_the_gpu(properties).as_ref(), option)
}

/// Merges the folded devices' entries into one for the GPU that they share, with the widest access
/// that any of them is given.
unsafe fn with_access(
    list: *const Access,
    count: usize,
    call: impl FnOnce(usize, usize) -> Status,
) -> Status {
    if !folded() || list.is_null() {
        return call(list as usize, count);
    }
    // SAFETY: the driver's callers pass that many entries.
    let list = unsafe { slice::from_raw_parts(list, count) };
    let mut merged: Vec<Access> = Vec::new();
    for access in list {
        let location = access.location.map(physical);
        match merged
            .iter_mut()
            .find(|earlier| earlier.location == location)
        {
            Some(earlier) => earlier.flags |= access.flags,
            None => merged.push(Access {
                location,
                ..*access
            }),
        }
    }
    call(merged.as_ptr() as usize, merged.len())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemSetAccess(
    address: u64,
    bytes: usize,
    list: *const Access,
    count: usize,
) -> Status {
    // SAFETY: the list is the caller's own.
    unsafe {
        with_access(list, count, |list, count| {
            driver::cuMemSetAccess(address, bytes, list, count)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemPoolSetAccess(pool: Handle, list: *const Access, count: usize) -> Status {
    // SAFETY: the list is the caller's own.
    unsafe {
        with_access(list, count, |list, count| {
            driver::cuMemPoolSetAccess(pool, list, count)
        })
    }
}
