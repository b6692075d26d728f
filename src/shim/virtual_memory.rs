//! Virtual-memory allocations, such as PyTorch's expandable segments. Memory arrives when a handle
//! is created, and leaves once the handle is released and all its mappings are gone, in any order.

use std::{
    collections::{BTreeMap, HashMap},
    slice,
    sync::MutexGuard,
};

use crate::{
    callers::{self, Caller},
    devices::{self, Location, folded},
    driver::{self, Handle, INVALID_VALUE, Ordinal, Out, SUCCESS, Status, checked, status},
    process, refusals, runner,
    wire::Call,
};

/// No device pointer has this bit, so blocks of both kinds can share their numbering.
const FIRST_BLOCK: u64 = 1 << 63;

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
    rest: [u64; 2],
}

impl Properties {
    fn physical(self) -> Self {
        Self {
            location: self.location.physical(),
            ..self
        }
    }
}

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Access {
    location: Location,
    flags: u32,
}

#[derive(Default)]
pub struct Blocks {
    created: u64,
    /// The driver may use a released handle's value again while its memory is still mapped.
    by_handle: HashMap<u64, u64>,
    /// The block and the length of each mapping.
    by_address: BTreeMap<u64, (u64, usize)>,
    alive: HashMap<u64, Block>,
}

struct Block {
    ordinal: Ordinal,
    references: u32,
}

impl Blocks {
    fn refer(&mut self, handle: u64) -> Option<u64> {
        let block = *self.by_handle.get(&handle)?;
        self.alive.get_mut(&block)?.references += 1;
        Some(block)
    }

    /// Drops a reference to each, and returns those that have none left.
    fn release(&mut self, mut blocks: Vec<u64>) -> Call {
        blocks.retain(|id| {
            let was_last = self.alive.get_mut(id).is_some_and(|block| {
                block.references -= 1;
                block.references == 0
            });
            was_last && self.alive.remove(id).is_some()
        });
        Call::Free { blocks }
    }
}

fn blocks() -> MutexGuard<'static, Blocks> {
    process::lock(&process::state().virtual_blocks)
}

pub fn ordinal_at(address: u64) -> Option<Ordinal> {
    let blocks = blocks();
    let (start, (block, length)) = blocks.by_address.range(..=address).next_back()?;
    let block = blocks.alive.get(block)?;
    (address - start < *length as u64).then_some(block.ordinal)
}

callers::export! { cuMemCreate => create; }

extern "C" fn create(
    caller: Caller,
    handle: Out<u64>,
    bytes: usize,
    properties: Option<&Properties>,
    flags: u64,
) -> Status {
    let (Some(handle), Some(properties)) = (handle, properties) else {
        return INVALID_VALUE;
    };
    let ordinal = properties
        .location
        .ordinal()
        .map(|ordinal| caller.means(ordinal));
    let status = status(runner::observe(|| {
        checked(driver::cuMemCreate(
            Some(handle),
            bytes,
            Some(&properties.physical()),
            flags,
        ))?;
        let mut blocks = blocks();
        blocks.by_handle.remove(handle);
        let Some((ordinal, device)) = ordinal.zip(ordinal.and_then(devices::in_scenario)) else {
            return Ok(Call::Nothing);
        };
        blocks.created += 1;
        let block = FIRST_BLOCK + blocks.created;
        blocks.by_handle.insert(*handle, block);
        blocks.alive.insert(
            block,
            Block {
                ordinal,
                references: 1,
            },
        );
        Ok(Call::Alloc {
            block,
            context: None,
            device,
            bytes: bytes as u64,
        })
    }));
    refusals::of_memory(status, || ordinal, Some(bytes))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRetainAllocationHandle(mut handle: Out<u64>, address: u64) -> Status {
    let status = driver::cuMemRetainAllocationHandle(handle.as_deref_mut(), address);
    if let Some(handle) = handle.filter(|_| status == SUCCESS) {
        blocks().refer(*handle);
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRelease(handle: u64) -> Status {
    status(runner::observe(|| {
        checked(driver::cuMemRelease(handle))?;
        let mut blocks = blocks();
        let block = blocks.by_handle.get(&handle).copied();
        Ok(blocks.release(block.into_iter().collect()))
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemMap(
    address: u64,
    bytes: usize,
    offset: usize,
    handle: u64,
    flags: u64,
) -> Status {
    let status = driver::cuMemMap(address, bytes, offset, handle, flags);
    let mut blocks = blocks();
    if status == SUCCESS
        && let Some(block) = blocks.refer(handle)
    {
        blocks.by_address.insert(address, (block, bytes));
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn cuMemUnmap(address: u64, bytes: usize) -> Status {
    status(runner::observe(|| {
        checked(driver::cuMemUnmap(address, bytes))?;
        let mut blocks = blocks();
        let range = address..address.saturating_add(bytes as u64);
        let unmapped = blocks
            .by_address
            .extract_if(range, |_, _| true)
            .map(|(_, (block, _))| block)
            .collect();
        Ok(blocks.release(unmapped))
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAllocationGranularity(
    out: usize,
    properties: Option<&Properties>,
    option: u32,
) -> Status {
    driver::cuMemGetAllocationGranularity(
        out,
        properties.map(|properties| properties.physical()).as_ref(),
        option,
    )
}

/// Folded devices share a GPU, which gets the widest access that any of them is given.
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
        let location = access.location.physical();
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
