//! The driver has one default pool for a GPU, so each folded device gets a pool made for it.

use std::{collections::HashMap, sync::Mutex};

use super::{
    callers::{self, Caller},
    devices::{folded, physical},
};
use crate::{
    observe::{hooks::pools as observed, pools},
    plumbing::{
        driver::{
            self, Handle, INVALID_CONTEXT, INVALID_VALUE, Location, Ordinal, Out, PINNED,
            PoolProperties, SUCCESS, Status, answer,
        },
        per_process::PerProcess,
        turn::in_turn,
    },
};

static DEFAULTS: PerProcess<Mutex<HashMap<Ordinal, Handle>>> = PerProcess::new();
/// The pools that the program has put in place of the default ones.
static CHOSEN: PerProcess<Mutex<HashMap<Ordinal, Handle>>> = PerProcess::new();

fn create(properties: PoolProperties) -> Result<Handle, Status> {
    let on_the_gpu = PoolProperties {
        location: properties.location.map(physical),
        ..properties
    };
    observed::create(Some(&on_the_gpu), properties.location.ordinal())
}

fn default_pool(ordinal: Ordinal) -> Result<Handle, Status> {
    in_turn(|| {
        if let Some(pool) = DEFAULTS.lock().get(&ordinal) {
            return Ok(*pool);
        }
        let properties = PoolProperties {
            kind: PINNED,
            handle_types: 0,
            location: Location::device(ordinal),
            rest: [0; 9],
        };
        let pool = pools::beside_capture(|| create(properties))?;
        DEFAULTS.lock().insert(ordinal, pool);
        Ok(pool)
    })
}

fn current_pool(ordinal: Ordinal) -> Result<Handle, Status> {
    let chosen = CHOSEN.lock().get(&ordinal).copied();
    chosen.map_or_else(|| default_pool(ordinal), Ok)
}

type Allocate = extern "C" fn(Out<u64>, usize, Handle) -> Status;
type AllocateFrom = fn(Out<u64>, usize, Handle, Handle) -> Status;

#[inline]
fn allocate(
    pointer: Out<u64>,
    bytes: usize,
    (stream, per_thread): observed::Stream,
    unfolded: Allocate,
    from_pool: AllocateFrom,
) -> Status {
    if !folded() {
        return unfolded(pointer, bytes, stream);
    }
    let Some(pool) = pools::serving(stream, current_pool) else {
        return INVALID_CONTEXT;
    };
    observed::allocate(
        pointer,
        bytes,
        (Some(pool), None),
        (stream, per_thread),
        |pointer| from_pool(pointer, bytes, pool.handle, stream),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(pointer: Out<u64>, bytes: usize, stream: Handle) -> Status {
    allocate(
        pointer,
        bytes,
        (stream, false),
        observed::cuMemAllocAsync,
        driver::cuMemAllocFromPoolAsync,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync_ptsz(pointer: Out<u64>, bytes: usize, stream: Handle) -> Status {
    allocate(
        pointer,
        bytes,
        (stream, true),
        observed::cuMemAllocAsync_ptsz,
        driver::cuMemAllocFromPoolAsync_ptsz,
    )
}

callers::export! {
    cuDeviceGetDefaultMemPool => get_default;
    cuDeviceGetMemPool => get_current;
    cuDeviceSetMemPool => set_current;
    cuMemGetDefaultMemPool => get_default_at;
    cuMemGetMemPool => get_current_at;
    cuMemSetMemPool => set_current_at;
    cuMemPoolCreate => create_for;
}

/// CUDA 13 names a pool by a place and a kind. This is the device, if that is a device's ordinary pool.
fn device_named(location: Option<&Location>, kind: u32) -> Option<Ordinal> {
    location?.ordinal().filter(|_| kind == PINNED)
}

fn on_the_gpu(location: Option<&Location>) -> Option<Location> {
    location.map(|location| location.map(physical))
}

extern "C" fn get_default_at(
    caller: Caller,
    out: Out<Handle>,
    location: Option<&Location>,
    kind: u32,
) -> Status {
    match device_named(location, kind) {
        Some(ordinal) => get_default(caller, out, ordinal),
        None => driver::cuMemGetDefaultMemPool(out, on_the_gpu(location).as_ref(), kind),
    }
}

extern "C" fn get_current_at(
    caller: Caller,
    out: Out<Handle>,
    location: Option<&Location>,
    kind: u32,
) -> Status {
    match device_named(location, kind) {
        Some(ordinal) => get_current(caller, out, ordinal),
        None => driver::cuMemGetMemPool(out, on_the_gpu(location).as_ref(), kind),
    }
}

extern "C" fn set_current_at(
    caller: Caller,
    location: Option<&Location>,
    kind: u32,
    pool: Handle,
) -> Status {
    match device_named(location, kind) {
        Some(ordinal) => set_current(caller, ordinal, pool),
        None => driver::cuMemSetMemPool(on_the_gpu(location).as_ref(), kind, pool),
    }
}

extern "C" fn get_default(caller: Caller, out: Out<Handle>, ordinal: Ordinal) -> Status {
    if !folded() {
        return observed::cuDeviceGetDefaultMemPool(out, ordinal);
    }
    answer(out, default_pool(caller.means(ordinal)))
}

extern "C" fn get_current(caller: Caller, out: Out<Handle>, ordinal: Ordinal) -> Status {
    if !folded() {
        return observed::cuDeviceGetMemPool(out, ordinal);
    }
    answer(out, current_pool(caller.means(ordinal)))
}

extern "C" fn set_current(caller: Caller, ordinal: Ordinal, pool: Handle) -> Status {
    if !folded() {
        return observed::cuDeviceSetMemPool(ordinal, pool);
    }
    let ordinal = caller.means(ordinal);
    if pools::ordinal_of(pool) != Some(ordinal) {
        return INVALID_VALUE;
    }
    CHOSEN.lock().insert(ordinal, pool);
    pools::forget_recent();
    SUCCESS
}

extern "C" fn create_for(
    caller: Caller,
    out: Out<Handle>,
    properties: Option<&PoolProperties>,
) -> Status {
    let Some(&properties) = properties else {
        return INVALID_VALUE;
    };
    let location = properties.location.map(|ordinal| caller.means(ordinal));
    answer(
        out,
        create(PoolProperties {
            location,
            ..properties
        }),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolDestroy(pool: Handle) -> Status {
    CHOSEN.lock().retain(|_, chosen| *chosen != pool);
    observed::cuMemPoolDestroy(pool)
}
