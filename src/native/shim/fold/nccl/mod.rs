//! The hooks on NCCL. It refuses two ranks on one GPU of one host, so each process poses as a
//! separate host, and so does each further device of a process.

mod copies;
mod groups;
mod routing;

use std::{collections::HashSet, env, slice};

use groups::SYSTEM_ERROR;
use routing::Function;

use crate::{
    fold::{callers::thread_device, devices::folded, obstacles},
    observe::devices::in_scenario,
    plumbing::{
        driver::{Handle, Ordinal, Out, SUCCESS, Status},
        forks, loader,
    },
    wire::{self, Obstacle},
};

const INVALID_ARGUMENT: Status = 4;
const INVALID_USAGE: Status = 5;
/// `cudaStreamPerThread`.
const THREADS_STREAM: Handle = 2;

/// `ncclUniqueId`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Id([u8; 128]);

/// As many integers as any function takes. C ignores those that are left over.
type Arguments = [usize; 11];

mod real {
    use super::{Id, Ordinal};

    crate::plumbing::driver::functions! {
        ncclCommInitAll(communicators: usize, count: i32, devices: *const Ordinal);
        ncclGetUniqueId(id: &mut Id);
        ncclGroupStart();
        ncclGroupEnd();
        ncclGroupSimulateEnd(result: usize);
    }
}

macro_rules! function {
    ($name:ident) => {{
        static FUNCTION: Function = Function::named(concat!(stringify!($name), "\0"));
        &FUNCTION
    }};
}

/// Gives this process its own NCCL host id. Called when the shim is loaded, and again when the
/// driver starts, because the process may have forked in between.
pub fn name_host() {
    if folded() {
        // std and glibc each take a lock for this.
        let _postponed = forks::postpone();
        // SAFETY: the runner has already set the variable, so glibc swaps one pointer and frees
        // nothing.
        unsafe {
            env::set_var(
                wire::NCCL_HOST_VAR,
                format!("vramgate-{}", std::process::id()),
            )
        };
    }
}

fn invoke(address: usize, [a, b, c, d, e, f, g, h, i, j, k]: Arguments) -> usize {
    type Any = extern "C" fn(
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
    ) -> usize;
    // SAFETY: these are the arguments that the program passed, in their places.
    unsafe { std::mem::transmute::<usize, Any>(address)(a, b, c, d, e, f, g, h, i, j, k) }
}

/// The devices are known only once the driver has started. It is our own hook that starts it.
fn start_driver() -> bool {
    // SAFETY: this is the hook's signature.
    let start =
        |address| unsafe { std::mem::transmute::<usize, extern "C" fn(u32) -> Status>(address)(0) };
    loader::own_export(c"cuInit").map(start) == Some(SUCCESS)
}

fn copy_for(ordinal: Ordinal) -> Option<Ordinal> {
    (folded() && start_driver()).then(|| routing::copy_for(ordinal))?
}

/// `config` is left over in the call that takes none.
fn init_rank(
    function: &Function,
    ordinal: Ordinal,
    out: usize,
    (ranks, id, rank): (i32, Id, i32),
    config: usize,
) -> Status {
    let copy = copy_for(ordinal);
    let status = routing::call(function, copy, move |address| {
        type Init = extern "C" fn(usize, i32, Id, i32, usize) -> Status;
        // SAFETY: this is the signature of both functions.
        unsafe { std::mem::transmute::<usize, Init>(address)(out, ranks, id, rank, config) }
    });
    routing::made(status, out, copy)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(out: usize, ranks: i32, id: Id, rank: i32) -> Status {
    init_rank(
        function!(ncclCommInitRank),
        thread_device(),
        out,
        (ranks, id, rank),
        0,
    )
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRankConfig(
    out: usize,
    ranks: i32,
    id: Id,
    rank: i32,
    config: usize,
) -> Status {
    init_rank(
        function!(ncclCommInitRankConfig),
        thread_device(),
        out,
        (ranks, id, rank),
        config,
    )
}

/// A group with a rank for each device, as NCCL makes it.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitAll(
    out: *mut Handle,
    count: i32,
    devices: *const Ordinal,
) -> Status {
    if !(folded() && count > 0 && !out.is_null() && start_driver()) {
        return real::ncclCommInitAll(out as usize, count, devices);
    }
    let ordinals = match devices.is_null() {
        true => Vec::from_iter(0..count),
        // SAFETY: NCCL's callers pass that many.
        false => unsafe { slice::from_raw_parts(devices, count as usize) }.to_vec(),
    };
    let mut id = Id([0; 128]);
    if ordinals
        .iter()
        .any(|&ordinal| in_scenario(ordinal).is_none())
    {
        return INVALID_ARGUMENT;
    } else if HashSet::<_>::from_iter(&ordinals).len() < ordinals.len() {
        return INVALID_USAGE;
    } else if real::ncclGetUniqueId(&mut id) != SUCCESS {
        return SYSTEM_ERROR;
    }
    ncclGroupStart();
    for (ordinal, rank) in ordinals.into_iter().zip(0..) {
        let out = out.wrapping_add(rank as usize) as usize;
        init_rank(
            function!(ncclCommInitRank),
            ordinal,
            out,
            (count, id, rank),
            0,
        );
    }
    ncclGroupEnd()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> Status {
    groups::start();
    real::ncclGroupStart()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> Status {
    routing::end_group(real::ncclGroupEnd)
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupSimulateEnd(result: usize) -> Status {
    if groups::has_calls_to_copies() {
        obstacles::give_up(Obstacle::NcclDevices);
    }
    routing::end_group(|| real::ncclGroupSimulateEnd(result))
}

/// Every copy takes its device for device 0.
#[unsafe(no_mangle)]
extern "C" fn ncclCommCuDevice(communicator: Handle, out: Out<Ordinal>) -> Status {
    let out = out.map_or(std::ptr::null_mut(), std::ptr::from_mut);
    let arguments = [communicator, out as usize, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let status = query(function!(ncclCommCuDevice), arguments, 0) as Status;
    let ordinal = routing::copy_with(communicator).or_else(routing::own_device);
    // SAFETY: NCCL has just written there.
    if let Some((out, ordinal)) = unsafe { out.as_mut() }
        .zip(ordinal)
        .filter(|_| status == SUCCESS)
    {
        *out = ordinal;
    }
    status
}

// The kinds of function. `at` is the place of the communicator among the arguments.

/// It needs no context, and is no part of a group.
fn query(function: &Function, arguments: Arguments, at: usize) -> usize {
    let address = function.address(routing::copy_with(arguments[at]));
    address.map_or(SYSTEM_ERROR as usize, |address| invoke(address, arguments))
}

fn forward(function: &Function, copy: Option<Ordinal>, arguments: Arguments) -> Status {
    routing::call(function, copy, move |address| {
        invoke(address, arguments) as Status
    })
}

fn manage(function: &Function, arguments: Arguments, at: usize) -> usize {
    forward(function, routing::copy_with(arguments[at]), arguments) as usize
}

/// The stream follows the communicator.
fn enqueue(function: &Function, arguments: Arguments, at: usize) -> usize {
    let copy = routing::copy_with(arguments[at]);
    // A group's helper has a stream of its own by that name.
    if copy.is_some() && groups::is_open() && arguments[at + 1] == THREADS_STREAM {
        obstacles::give_up(Obstacle::NcclDevices);
    }
    forward(function, copy, arguments) as usize
}

fn end(function: &Function, arguments: Arguments, at: usize) -> usize {
    let copy = routing::copy_with(arguments[at]);
    routing::forget(arguments[at]);
    forward(function, copy, arguments) as usize
}

/// It makes a communicator from the first argument. `at` is the place of the result.
fn derive(function: &Function, arguments: Arguments, at: usize) -> usize {
    let copy = match arguments[0] {
        0 => copy_for(thread_device()),
        parent => routing::copy_with(parent),
    };
    routing::made(forward(function, copy, arguments), arguments[at], copy) as usize
}

/// It makes a communicator on the thread's device. `at` is the place of the result.
fn create(function: &Function, arguments: Arguments, at: usize) -> usize {
    let copy = copy_for(thread_device());
    routing::made(forward(function, copy, arguments), arguments[at], copy) as usize
}

macro_rules! hooks {
    ($($kind:ident $at:literal: $($name:ident)*;)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize, k: usize,
        ) -> usize {
            $kind(function!($name), [a, b, c, d, e, f, g, h, i, j, k], $at)
        }
    )*)*};
}

// From nccl.h of versions 2.28 and 2.32.
hooks! {
    create 0: ncclCommInitRankScalable;
    derive 3: ncclCommShrink ncclCommSplit;
    derive 4: ncclCommGrow;
    end 0: ncclCommAbort ncclCommDestroy;
    enqueue 2: ncclWaitSignal;
    enqueue 4: ncclAllGather ncclAllGatherConfig ncclAlltoAll ncclAlltoAllConfig ncclBcast ncclRecv ncclSend ncclSignal;
    enqueue 5: ncclAllReduce ncclAllReduceConfig ncclBroadcast ncclBroadcastConfig ncclGather ncclGatherConfig
        ncclReduceScatter ncclReduceScatterConfig ncclScatter ncclScatterConfig;
    enqueue 6: ncclReduce ncclReduceConfig;
    enqueue 9: ncclPutSignal;
    manage 0: ncclCommDeregister ncclCommFinalize ncclCommGetUniqueId ncclCommRegister ncclCommResume ncclCommRevoke
        ncclCommSuspend ncclCommWindowDeregister ncclCommWindowRegister ncclDevCommCreate ncclDevCommDestroy;
    query 0: ncclCommCount ncclCommGetAsyncError ncclCommMemStats ncclCommQueryProperties ncclCommUserRank
        ncclGetLastError ncclWinGetUserPtr;
    query 1: ncclRedOpDestroy;
    query 4: ncclRedOpCreatePreMulSum;
}
