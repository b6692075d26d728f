//! The calls that choose a pool, allocate from it, or let it give memory back.

use super::{
    Pool, Properties, create, current_pool, default_pool, forget_recent, pools, recall, refresh,
    serving,
};
use crate::{
    callers::{self, Caller},
    devices::folded,
    driver::{
        self, Handle, INVALID_CONTEXT, INVALID_VALUE, Ordinal, Out, SUCCESS, Status, answer,
        checked, status,
    },
    refusals,
    turn::{between_turns, in_turn},
};

#[inline]
fn after_allocation(status: Status, pool: Option<&Pool>, bytes: usize) -> Status {
    if let Some(pool) = pool.filter(|pool| status == SUCCESS && pool.changed_to().is_some()) {
        pool.report();
    }
    refusals::of_memory(status, || pool.map(|pool| pool.ordinal), Some(bytes))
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
    let pool = serving(stream);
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
