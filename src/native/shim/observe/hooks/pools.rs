//! The calls that choose a pool, allocate from it, or let it give memory back.

use crate::{
    observe::{
        allocators, graphs,
        pools::{self, Pool},
        refusals,
    },
    plumbing::{
        driver::{self, Handle, Ordinal, Out, SUCCESS, Status, answer, query, status},
        journal::{self, Source},
        turn::{between_turns, in_turn},
    },
};

/// A stream, and whether the call is one in which stream 0 is the thread's own.
pub type Stream = (Handle, bool);

/// `pool` is `None` if we do not know it.
#[inline]
pub fn allocate(
    mut pointer: Out<u64>,
    bytes: usize,
    pool: Option<&Pool>,
    (stream, per_thread): Stream,
    real: impl FnOnce(Out<u64>) -> Status,
) -> Status {
    let status = between_turns(|| real(pointer.as_deref_mut()));
    if let Some((pool, &mut address)) = pool.zip(pointer).filter(|_| status == SUCCESS) {
        pool.report_if_changed();
        // During a capture the call only adds a node to the graph.
        if bytes > 0 && !graphs::is_capturing(stream, per_thread) {
            journal::taken(
                address,
                bytes as u64,
                pool.device,
                Source::Pool,
                allocators::is_torch_calling,
            );
        }
    }
    refusals::of_memory(status, || pool.map(|pool| pool.ordinal), Some(bytes))
}

fn current_pool(ordinal: Ordinal) -> Result<Handle, Status> {
    query(|pool| driver::cuDeviceGetMemPool(pool, ordinal)).map(|pool| pools::track(pool, ordinal))
}

#[cfg_attr(plain, unsafe(no_mangle))]
pub extern "C" fn cuMemAllocAsync(pointer: Out<u64>, bytes: usize, stream: Handle) -> Status {
    allocate(
        pointer,
        bytes,
        pools::serving(stream, current_pool),
        (stream, false),
        |pointer| driver::cuMemAllocAsync(pointer, bytes, stream),
    )
}

#[cfg_attr(plain, unsafe(no_mangle))]
pub extern "C" fn cuMemAllocAsync_ptsz(pointer: Out<u64>, bytes: usize, stream: Handle) -> Status {
    allocate(
        pointer,
        bytes,
        pools::serving(stream, current_pool),
        (stream, true),
        |pointer| driver::cuMemAllocAsync_ptsz(pointer, bytes, stream),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync(
    pointer: Out<u64>,
    bytes: usize,
    pool: Handle,
    stream: Handle,
) -> Status {
    allocate(
        pointer,
        bytes,
        pools::recall(pool, || Some(pool)),
        (stream, false),
        |pointer| driver::cuMemAllocFromPoolAsync(pointer, bytes, pool, stream),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync_ptsz(
    pointer: Out<u64>,
    bytes: usize,
    pool: Handle,
    stream: Handle,
) -> Status {
    allocate(
        pointer,
        bytes,
        pools::recall(pool, || Some(pool)),
        (stream, true),
        |pointer| driver::cuMemAllocFromPoolAsync_ptsz(pointer, bytes, pool, stream),
    )
}

#[cfg_attr(plain, unsafe(no_mangle))]
pub extern "C" fn cuDeviceGetDefaultMemPool(out: Out<Handle>, ordinal: Ordinal) -> Status {
    let pool = query(|pool| driver::cuDeviceGetDefaultMemPool(pool, ordinal));
    answer(out, pool.map(|pool| pools::track(pool, ordinal)))
}

#[cfg_attr(plain, unsafe(no_mangle))]
pub extern "C" fn cuDeviceGetMemPool(out: Out<Handle>, ordinal: Ordinal) -> Status {
    answer(out, current_pool(ordinal))
}

#[cfg_attr(plain, unsafe(no_mangle))]
pub extern "C" fn cuDeviceSetMemPool(ordinal: Ordinal, pool: Handle) -> Status {
    let status = driver::cuDeviceSetMemPool(ordinal, pool);
    pools::forget_recent();
    status
}

/// `ordinal` is `None` for a pool of the host's memory.
pub fn create(
    properties: Option<&driver::PoolProperties>,
    ordinal: Option<Ordinal>,
) -> Result<Handle, Status> {
    let pool = query(|pool| driver::cuMemPoolCreate(pool, properties))?;
    Ok(ordinal.map_or(pool, |ordinal| pools::track(pool, ordinal)))
}

#[cfg(plain)]
#[unsafe(no_mangle)]
extern "C" fn cuMemPoolCreate(
    out: Out<Handle>,
    properties: Option<&driver::PoolProperties>,
) -> Status {
    let ordinal = properties.and_then(|properties| properties.location.ordinal());
    answer(out, create(properties, ordinal))
}

#[cfg_attr(plain, unsafe(no_mangle))]
pub extern "C" fn cuMemPoolDestroy(pool: Handle) -> Status {
    status(in_turn(|| pools::destroy(pool)))
}

/// Hooks on the calls at which a pool gives memory back.
macro_rules! releasing {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> Status {
            let status = driver::$name($($argument),*);
            pools::refresh();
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
