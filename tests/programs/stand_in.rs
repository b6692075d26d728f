//! A stand-in for the CUDA runtime, and for libraries that carry one: each copy has its own state,
//! and its file name says which it is. It makes the driver calls that CUDA 12.8 and 13.0 were
//! traced making, in their order, and refuses devices that the driver's private table lacks.

#![allow(unsafe_code, non_snake_case)]

use std::{
    cell::Cell,
    collections::HashSet,
    ffi::c_char,
    sync::{LazyLock, Mutex},
    thread,
};

use libloading::os::unix::Library;

type Status = i32;
type Outcome<T = ()> = Result<T, Status>;

const INVALID_DEVICE: Status = 101;
const RUNTIME_TABLE: [u8; 16] = 0x6bd5fb6c_5bf4_e74a_8987_d93912fd9df9_u128.to_be_bytes();
const DEVICE_ORDINAL: usize = 9;
const MOST_SHARED_MEMORY: usize = 8;
const MIB: usize = 1 << 20;

type Lookup = extern "C" fn(*const c_char, &mut usize, i32, u64, usize) -> Status;
static LOOKUP: LazyLock<Lookup> = LazyLock::new(|| {
    // SAFETY: the driver stays loaded, and this is the function's signature.
    unsafe {
        *Box::leak(Box::new(Library::new("libcuda.so.1").unwrap()))
            .get(b"cuGetProcAddress_v2")
            .unwrap()
    }
});

fn driver(name: &str, arguments: &[usize]) -> Outcome {
    let mut function = 0;
    LOOKUP(
        format!("{name}\0").as_ptr().cast(),
        &mut function,
        12_000,
        0,
        0,
    );
    assert_ne!(function, 0, "{name}");
    let mut all = [0; 11];
    all[..arguments.len()].copy_from_slice(arguments);
    let [a, b, c, d, e, f, g, h, i, j, k] = all;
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
    ) -> Status;
    // SAFETY: all arguments are integers or pointers, and C ignores those that are left over.
    match unsafe { std::mem::transmute::<usize, Any>(function)(a, b, c, d, e, f, g, h, i, j, k) } {
        0 => Ok(()),
        status => Err(status),
    }
}

/// A driver call whose first argument is its result.
fn ask(name: &str, arguments: &[usize]) -> Outcome<usize> {
    let mut value = 0_usize;
    driver(name, &[&[&raw mut value as usize], arguments].concat()).map(|()| value)
}

/// The handle of each device's primary context, open or not.
static PRIMARIES: LazyLock<Outcome<Vec<usize>>> = LazyLock::new(|| {
    driver("cuInit", &[0])?;
    let _ = ask("cuGetExportTable", &[RUNTIME_TABLE.as_ptr() as usize]);
    let table = ask("cuGetExportTable", &[b"primary contexts".as_ptr() as usize])?;
    // SAFETY: this is the simulator's table.
    let primary = unsafe { *(table as *const extern "C" fn(&mut usize, i32) -> Status) };
    let handle = |ordinal| {
        let mut handle = 0;
        (primary(&mut handle, ordinal) == 0)
            .then_some(handle)
            .ok_or(INVALID_DEVICE)
    };
    (0..ask("cuDeviceGetCount", &[])? as i32)
        .map(handle)
        .collect()
});
static RETAINED: LazyLock<Mutex<HashSet<i32>>> = LazyLock::new(Mutex::default);

thread_local! {
    static CHOSEN: Cell<i32> = const { Cell::new(0) };
}

fn primaries() -> Outcome<&'static [usize]> {
    PRIMARIES.as_deref().map_err(|status| *status)
}

fn primary(device: i32) -> Outcome<usize> {
    primaries()?
        .get(device as usize)
        .copied()
        .ok_or(INVALID_DEVICE)
}

fn check(context: usize) -> Outcome {
    let mut version = 0_u32;
    driver("cuCtxGetApiVersion", &[context, &raw mut version as usize])
}

fn opened(device: i32) -> Outcome<usize> {
    let (context, mut retained) = (primary(device)?, RETAINED.lock().unwrap());
    if retained.insert(device) || check(context).is_err() {
        ask("cuDevicePrimaryCtxRetain", &[device as usize])?;
    }
    Ok(context)
}

/// What each call that needs a context begins with.
fn need_context() -> Outcome {
    let (primaries, context) = (primaries()?, ask("cuCtxGetCurrent", &[])?);
    match primaries.iter().position(|&primary| primary == context) {
        Some(device) => opened(device as i32).map(drop),
        None if context == 0 => {
            driver("cuCtxSetCurrent", &[primary(CHOSEN.get())?])?;
            opened(CHOSEN.get()).map(drop)
        }
        None => check(context),
    }
}

fn set_device(device: i32) -> Outcome {
    driver("cuCtxSetCurrent", &[primary(device)?])?;
    CHOSEN.set(device);
    need_context()
}

fn get_device() -> Outcome<i32> {
    primaries()?;
    let device = ask("cuCtxGetDevice", &[]).map_or(CHOSEN.get(), |device| device as i32);
    primary(device).map(|_| device)
}

fn in_context(name: &str, arguments: &[usize]) -> Outcome {
    need_context().and_then(|()| driver(name, arguments))
}

fn reset() -> Outcome {
    let (primaries, context) = (primaries()?, ask("cuCtxGetCurrent", &[])?);
    let device = primaries.iter().position(|&primary| primary == context);
    device.map_or(Ok(()), |device| {
        driver("cuDevicePrimaryCtxReset", &[device])
    })
}

/// As libraries do, it allows its kernel more shared memory once for each device that it sees.
fn multiply() -> Outcome {
    static PREPARED: Mutex<Vec<i32>> = Mutex::new(Vec::new());
    let (kernel, shared, mut prepared) = (1000, 100_000, PREPARED.lock().unwrap());
    let device = get_device()?;
    if !prepared.contains(&device) {
        prepared.push(device);
        in_context(
            "cuKernelSetAttribute",
            &[MOST_SHARED_MEMORY, shared, kernel, device as usize],
        )?;
    }
    in_context("cuLaunchKernel", &[kernel, 1, 1, 1, 1, 1, 1, shared])
}

/// As NCCL does, it allocates on a thread of its own, on the device that the caller was on.
fn start_communicator() -> Outcome {
    let device = get_device()?;
    let work = move || {
        set_device(device)?;
        let properties = [1, 1 | ask("cuCtxGetDevice", &[])? << 32, 0, 0];
        ask("cuMemCreate", &[10 * MIB, properties.as_ptr() as usize, 0]).map(drop)
    };
    thread::spawn(work).join().unwrap()
}

fn status(call: impl FnOnce() -> Outcome) -> Status {
    call().err().unwrap_or(0)
}

macro_rules! exports {
    ($($name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> Status {
            status(|| $body)
        }
    )*};
}

exports! {
    cudaGetDeviceCount(count: &mut i32) { primaries().map(|all| *count = all.len() as i32) }
    cudaGetDevice(device: &mut i32) { get_device().map(|found| *device = found) }
    cudaSetDevice(device: i32) { set_device(device) }
    cudaInitDevice(device: i32) {
        driver("cuCtxPushCurrent", &[primary(device)?])?;
        need_context().and(ask("cuCtxPopCurrent", &[]).map(drop))
    }
    cudaDeviceReset() { reset() }
    cudaGetDeviceProperties(properties: usize, device: i32) {
        primary(device).and_then(|_| driver("cuDeviceGetUuid", &[properties + 256, device as usize]))
    }
    cudaDeviceGetDefaultMemPool(pool: usize, device: i32) {
        primary(device).and_then(|_| driver("cuDeviceGetDefaultMemPool", &[pool, device as usize]))
    }
    cudaDeviceCanAccessPeer(can: usize, device: i32, peer: i32) {
        primary(device).and(primary(peer))?;
        driver("cuDeviceCanAccessPeer", &[can, device as usize, peer as usize])
    }
    cudaDeviceSynchronize() { in_context("cuCtxSynchronize", &[]) }
    cudaMalloc(pointer: usize, bytes: usize) { in_context("cuMemAlloc", &[pointer, bytes]) }
    cudaMallocFromPoolAsync(pointer: usize, bytes: usize, pool: usize, stream: usize) {
        in_context("cuMemAllocFromPoolAsync", &[pointer, bytes, pool, stream])
    }
    cudaMemcpyPeerAsync(to: usize, to_device: i32, from: usize, from_device: i32, bytes: usize, stream: usize) {
        need_context()?;
        driver("cuMemcpyPeerAsync", &[to, opened(to_device)?, from, opened(from_device)?, bytes, stream])
    }
    cudaPointerGetAttributes(attributes: usize, pointer: usize) {
        primaries().and_then(|_| driver("cuPointerGetAttribute", &[attributes + 4, DEVICE_ORDINAL, pointer]))
    }
    cudaStreamCreate(stream: usize) { in_context("cuStreamCreate", &[stream, 0]) }
    cudaStreamGetDevice(stream: usize, device: usize) { in_context("cuStreamGetDevice", &[stream, device]) }
    cudaLaunchKernel(kernel: usize) {
        need_context()?;
        ask("cuLibraryLoadData", &[])?;
        driver("cuLaunchKernel", &[kernel])
    }

    cublasCreate_v2() { need_context().and_then(|()| get_device()).and_then(|_| ask("cuMemAlloc", &[8 * MIB])).map(drop) }
    cufileDriverOpen() { need_context().and_then(|()| start_communicator()) }
    cublasOpenUnseen() {
        primaries()?;
        let table = ask("cuGetExportTable", &[b"primary contexts".as_ptr() as usize])?;
        // SAFETY: this is the simulator's table.
        let [_, open] = unsafe { *(table as *const [extern "C" fn(&mut usize, i32) -> Status; 2]) };
        open(&mut 0, 0);
        Ok(())
    }
    ncclCommInitRankConfig() { start_communicator() }
    cublasSgemm_v2() { multiply() }
    ncclCommInitRankScalable() { start_communicator() }
    ncclCommInitAll() { start_communicator() }
}
