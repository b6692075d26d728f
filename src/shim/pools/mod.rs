//! Stream-ordered pools.
//!
//! A pooled allocation takes under a microsecond and rarely changes what the pool reserves. So the
//! hooks ask the pool afterwards, and trouble the runner only when its answer is new.

mod hooks;

use std::{
    cell::Cell,
    collections::HashMap,
    ptr,
    sync::{
        MutexGuard,
        atomic::{
            AtomicPtr, AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use crate::{
    contexts,
    devices::{self, Location, folded},
    driver::{self, Handle, Ordinal, SUCCESS, Status, query},
    process, runner,
    turn::in_turn,
    wire::Call,
};

const RESERVED_NOW: u32 = 5;
const CAPTURE_RELAXED: u32 = 2;
const PINNED: u32 = 1;

/// `CUmemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Properties {
    kind: u32,
    handle_types: u32,
    pub location: Location,
    rest: [u64; 9],
}

struct Pool {
    handle: Handle,
    ordinal: Ordinal,
    device: usize,
    /// What the runner was last told.
    reserved: AtomicU64,
}

#[derive(Default)]
pub struct Pools {
    /// Entries are never freed, so that threads can remember them without a lock.
    known: HashMap<Handle, &'static Pool>,
    /// The driver has one default pool for a GPU, so each folded device gets one made for it.
    defaults: HashMap<Ordinal, Handle>,
    chosen: HashMap<Ordinal, Handle>,
}

/// The pool of every stream, in a process whose contexts are all on one device. Otherwise null.
#[derive(Default)]
pub struct SolePool(AtomicPtr<Pool>);

/// Rises whenever a handle may have changed its meaning. 0 until the first pool is seen.
static EPOCH: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The last pool that this thread used: the epoch, and the context or pool that led to it.
    static RECENT: Cell<Option<(u64, Handle, &'static Pool)>> = const { Cell::new(None) };
}

fn pools() -> MutexGuard<'static, Pools> {
    process::lock(&process::state().pools)
}

pub fn forget_recent() {
    if EPOCH.load(Relaxed) > 0 {
        let _pools = pools();
        EPOCH.fetch_add(1, Relaxed);
        process::state().sole_pool.0.store(ptr::null_mut(), Release);
    }
}

pub fn ordinal_of(pool: Handle) -> Option<Ordinal> {
    pools().known.get(&pool).map(|pool| pool.ordinal)
}

fn track(handle: Handle, ordinal: Ordinal) -> Handle {
    if let Some(device) = devices::in_scenario(ordinal) {
        let pool = || {
            &*Box::leak(Box::new(Pool {
                handle,
                ordinal,
                device,
                reserved: AtomicU64::new(0),
            }))
        };
        pools().known.entry(handle).or_insert_with(pool);
        EPOCH.fetch_max(1, Relaxed);
    }
    handle
}

#[inline]
fn recall(key: Handle, find: impl FnOnce() -> Option<Handle>) -> Option<&'static Pool> {
    let epoch = EPOCH.load(Relaxed);
    match RECENT.get() {
        Some((then, known, pool)) if then == epoch && known == key => Some(pool),
        _ => {
            let handle = find()?;
            let pool = *pools().known.get(&handle)?;
            RECENT.set(Some((epoch, key, pool)));
            Some(pool)
        }
    }
}

/// The pool that a stream allocates from. Asking for the stream's context is a third of the cost
/// of being observed, and most processes need not.
#[inline]
fn serving(stream: Handle) -> Option<&'static Pool> {
    let sole = &process::state().sole_pool.0;
    // SAFETY: pools are never freed.
    if let Some(pool) = unsafe { sole.load(Acquire).as_ref() } {
        return Some(pool);
    }
    let context = query(|context| driver::cuStreamGetCtx(stream, context)).ok()?;
    recall(context, || {
        let epoch = EPOCH.load(Relaxed);
        let handle = current_pool(contexts::ordinal_of(context)?).ok()?;
        let is_sole = !contexts::contexts().span_devices();
        let pools = pools();
        if is_sole && EPOCH.load(Relaxed) == epoch {
            sole.store(
                ptr::from_ref(*pools.known.get(&handle)?).cast_mut(),
                Release,
            );
        }
        Some(handle)
    })
}

/// Runs a call that would otherwise invalidate any graph capture that is under way.
#[inline]
fn beside_capture<T>(call: impl FnOnce() -> T) -> T {
    let mut mode = CAPTURE_RELAXED;
    let exchanged = driver::cuThreadExchangeStreamCaptureMode(Some(&mut mode)) == SUCCESS;
    let result = call();
    if exchanged {
        driver::cuThreadExchangeStreamCaptureMode(Some(&mut mode));
    }
    result
}

impl Pool {
    #[inline]
    fn changed_to(&self) -> Option<u64> {
        let now = beside_capture(|| {
            query(|bytes| driver::cuMemPoolGetAttribute(self.handle, RESERVED_NOW, bytes))
        });
        now.ok().filter(|&now| now != self.reserved.load(Relaxed))
    }

    #[cold]
    fn report(&self) {
        in_turn(|| {
            // Asked again, since it may have changed or been destroyed while we waited.
            let now = pools()
                .known
                .get(&self.handle)
                .and_then(|pool| pool.changed_to());
            now.inspect(|&reserved| self.tell(reserved));
        });
    }

    fn tell(&self, reserved: u64) {
        let grew = self.reserved.swap(reserved, Relaxed) < reserved;
        let call = Call::Pool {
            pool: self.handle as u64,
            device: self.device,
            reserved,
        };
        if grew {
            runner::report_with_stack(call)
        } else {
            runner::report(call)
        }
    }
}

/// Reports every pool that has changed.
#[inline]
pub fn refresh() {
    if EPOCH.load(Relaxed) > 0 {
        let changed: Vec<&Pool> = pools()
            .known
            .values()
            .copied()
            .filter(|pool| pool.changed_to().is_some())
            .collect();
        changed.into_iter().for_each(Pool::report);
    }
}

fn default_pool(ordinal: Ordinal) -> Result<Handle, Status> {
    if !folded() {
        return query(|pool| driver::cuDeviceGetDefaultMemPool(pool, ordinal))
            .map(|pool| track(pool, ordinal));
    }
    in_turn(|| {
        if let Some(pool) = pools().defaults.get(&ordinal) {
            return Ok(*pool);
        }
        let properties = Properties {
            kind: PINNED,
            handle_types: 0,
            location: Location::device(ordinal),
            rest: [0; 9],
        };
        let pool = beside_capture(|| create(properties))?;
        pools().defaults.insert(ordinal, pool);
        Ok(pool)
    })
}

fn current_pool(ordinal: Ordinal) -> Result<Handle, Status> {
    if !folded() {
        return query(|pool| driver::cuDeviceGetMemPool(pool, ordinal))
            .map(|pool| track(pool, ordinal));
    }
    let chosen = pools().chosen.get(&ordinal).copied();
    chosen.map_or_else(|| default_pool(ordinal), Ok)
}

fn create(properties: Properties) -> Result<Handle, Status> {
    let physical = Properties {
        location: properties.location.physical(),
        ..properties
    };
    let pool = query(|pool| driver::cuMemPoolCreate(pool, Some(&physical)))?;
    Ok(properties
        .location
        .ordinal()
        .map_or(pool, |ordinal| track(pool, ordinal)))
}
