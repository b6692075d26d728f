//! Stream-ordered pools.
//!
//! A pooled allocation takes under a microsecond and rarely changes what the pool reserves. So the
//! hooks ask the pool afterwards, and trouble the runner only when its answer is new.

use std::{
    cell::Cell,
    collections::HashMap,
    sync::{
        MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use crate::{
    callers::{self, Caller},
    contexts,
    devices::{self, Location, folded},
    driver::{
        self, Handle, INVALID_CONTEXT, INVALID_VALUE, Ordinal, Out, SUCCESS, Status, answer,
        checked, query, status,
    },
    process, refusals, runner,
    turn::{between_turns, in_turn},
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
        EPOCH.fetch_add(1, Relaxed);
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

#[inline]
fn after_allocation(status: Status, pool: Option<&Pool>, bytes: usize) -> Status {
    if let Some(pool) = pool.filter(|pool| status == SUCCESS && pool.changed_to().is_some()) {
        pool.report();
    }
    refusals::of_memory(status, || pool.map(|pool| pool.ordinal), Some(bytes))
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

type Allocate = fn(Out<u64>, usize, Handle) -> Status;
type AllocateFrom = fn(Out<u64>, usize, Handle, Handle) -> Status;

#[inline]
fn allocate(
    pointer: Out<u64>,
    bytes: usize,
    stream: Handle,
    real: Allocate,
    real_from: AllocateFrom,
) -> Status {
    let pool = query(|context| driver::cuStreamGetCtx(stream, context))
        .ok()
        .and_then(|context| {
            recall(context, || {
                current_pool(contexts::ordinal_of(context)?).ok()
            })
        });
    let status = between_turns(|| match (folded(), pool) {
        (false, _) => real(pointer, bytes, stream),
        (true, Some(pool)) => real_from(pointer, bytes, pool.handle, stream),
        (true, None) => INVALID_CONTEXT,
    });
    after_allocation(status, pool, bytes)
}

#[inline]
fn allocate_from(pool: Handle, bytes: usize, real: impl FnOnce() -> Status) -> Status {
    after_allocation(between_turns(real), recall(pool, || Some(pool)), bytes)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(pointer: Out<u64>, bytes: usize, stream: Handle) -> Status {
    allocate(
        pointer,
        bytes,
        stream,
        driver::cuMemAllocAsync,
        driver::cuMemAllocFromPoolAsync,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync_ptsz(pointer: Out<u64>, bytes: usize, stream: Handle) -> Status {
    allocate(
        pointer,
        bytes,
        stream,
        driver::cuMemAllocAsync_ptsz,
        driver::cuMemAllocFromPoolAsync_ptsz,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync(
    pointer: Out<u64>,
    bytes: usize,
    pool: Handle,
    stream: Handle,
) -> Status {
    allocate_from(pool, bytes, || {
        driver::cuMemAllocFromPoolAsync(pointer, bytes, pool, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync_ptsz(
    pointer: Out<u64>,
    bytes: usize,
    pool: Handle,
    stream: Handle,
) -> Status {
    allocate_from(pool, bytes, || {
        driver::cuMemAllocFromPoolAsync_ptsz(pointer, bytes, pool, stream)
    })
}

callers::export! {
    cuDeviceGetDefaultMemPool => get_default;
    cuDeviceGetMemPool => get_current;
    cuDeviceSetMemPool => set_current;
    cuMemPoolCreate => create_for;
}

extern "C" fn get_default(caller: Caller, pool: Out<Handle>, ordinal: Ordinal) -> Status {
    answer(pool, default_pool(caller.means(ordinal)))
}

extern "C" fn get_current(caller: Caller, pool: Out<Handle>, ordinal: Ordinal) -> Status {
    answer(pool, current_pool(caller.means(ordinal)))
}

extern "C" fn set_current(caller: Caller, ordinal: Ordinal, pool: Handle) -> Status {
    let ordinal = caller.means(ordinal);
    let status = if folded() {
        let mut pools = pools();
        let fits = pools
            .known
            .get(&pool)
            .is_some_and(|pool| pool.ordinal == ordinal);
        status(
            fits.then(|| pools.chosen.extend([(ordinal, pool)]))
                .ok_or(INVALID_VALUE),
        )
    } else {
        driver::cuDeviceSetMemPool(ordinal, pool)
    };
    forget_recent();
    status
}

extern "C" fn create_for(
    caller: Caller,
    pool: Out<Handle>,
    properties: Option<&Properties>,
) -> Status {
    let Some(&properties) = properties else {
        return INVALID_VALUE;
    };
    let location = properties.location.map(|ordinal| caller.means(ordinal));
    answer(
        pool,
        create(Properties {
            location,
            ..properties
        }),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolDestroy(handle: Handle) -> Status {
    status(in_turn(|| {
        let mut pools = pools();
        checked(driver::cuMemPoolDestroy(handle))?;
        pools.chosen.retain(|_, chosen| *chosen != handle);
        let pool = pools.known.remove(&handle);
        drop(pools);
        forget_recent();
        pool.inspect(|pool| pool.tell(0));
        Ok(())
    }))
}

/// Hooks on the calls at which a pool gives memory back.
macro_rules! releasing {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> Status {
            let status = driver::$name($($argument),*);
            refresh();
            status
        }
    )*};
}

releasing! {
    cuCtxSynchronize();
    cuCtxSynchronize_v2(context: Handle);
    cuEventSynchronize(event: Handle);
    cuMemPoolTrimTo(pool: Handle, keep: usize);
    cuStreamSynchronize(stream: Handle);
    cuStreamSynchronize_ptsz(stream: Handle);
}
