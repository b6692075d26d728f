//! All of the step worker's CUDA calls. Nothing is released on drop: what a scenario does not free
//! lasts until the process ends. cudarc's safe layer is not used, because it would allocate from a
//! pool.

#![allow(unsafe_code)]

use std::{ptr, sync::OnceLock};

use cudarc::driver::{DriverError, result, sys};
use libloading::Library;

use crate::model::text;

const FILL: u8 = 0x5a;

static LIBRARY: OnceLock<Library> = OnceLock::new();

fn describe(error: DriverError) -> String {
    let text = error
        .error_string()
        .map(|text| text.to_string_lossy())
        .unwrap_or_default();
    format!("{text} ({:?})", error.0)
}

/// Starts CUDA. `false` if it finds no device.
pub fn start() -> Result<bool, String> {
    // SAFETY: cudarc is about to load this same library. Loading it first gives an error where
    // cudarc would panic.
    let library = unsafe { Library::new("libcuda.so.1") }
        .map_err(|error| format!("cannot load libcuda.so.1: {error}"))?;
    LIBRARY.get_or_init(|| library);
    match result::init() {
        Err(DriverError(sys::CUresult::CUDA_ERROR_NO_DEVICE)) => Ok(false),
        started => started.map(|()| true).map_err(describe),
    }
}

pub fn uuids() -> Result<Vec<String>, String> {
    let uuid = |ordinal| {
        let bytes = result::device::get_uuid(result::device::get(ordinal)?)?.bytes;
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(format!(
            "GPU-{}-{}-{}-{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..]
        ))
    };
    result::device::get_count()
        .and_then(|count| (0..count).map(uuid).collect())
        .map_err(describe)
}

#[derive(Clone, Copy)]
pub struct Context {
    handle: sys::CUcontext,
    device: usize,
}

// SAFETY: any thread may use a context once it has made it current.
unsafe impl Send for Context {}

impl Context {
    fn open(
        device: usize,
        make: impl FnOnce(sys::CUdevice) -> Result<sys::CUcontext, DriverError>,
    ) -> Result<Self, String> {
        match result::device::get(device as i32).and_then(make) {
            Ok(handle) => Ok(Self { handle, device }),
            Err(error) => Err(format!(
                "cannot open a context on device {device}: {}",
                describe(error)
            )),
        }
    }

    pub fn primary(device: usize) -> Result<Self, String> {
        // SAFETY: the device comes from the driver.
        Self::open(device, |device| unsafe {
            result::primary_ctx::retain(device)
        })
    }

    /// Creates a non-primary context. `cuCtxCreate_v2` is looked up by hand: every driver has it,
    /// but not every cudarc feature binds it.
    pub fn create(device: usize) -> Result<Self, String> {
        type Create =
            unsafe extern "C" fn(*mut sys::CUcontext, u32, sys::CUdevice) -> sys::CUresult;
        let library = LIBRARY.get().ok_or("CUDA has not been started")?;
        // SAFETY: this is the function's signature.
        let create = unsafe { library.get::<Create>(b"cuCtxCreate_v2") }
            .map_err(|error| error.to_string())?;
        Self::open(device, |device| {
            let mut handle = ptr::null_mut();
            // SAFETY: the device comes from the driver, and `handle` is writable.
            unsafe { create(&mut handle, 0, device) }
                .result()
                .map(|()| handle)
        })
    }

    pub fn make_current(self) -> Result<(), String> {
        // SAFETY: contexts are never destroyed.
        unsafe { result::ctx::set_current(self.handle) }.map_err(describe)
    }

    pub fn set_stack_limit(self, bytes: u64) -> Result<(), String> {
        self.make_current()?;
        // SAFETY: it takes no pointer, and the driver refuses a size that it cannot serve.
        unsafe { sys::cuCtxSetLimit(sys::CUlimit::CU_LIMIT_STACK_SIZE, bytes as usize) }
            .result()
            .map_err(|error| {
                format!(
                    "cannot set a stack limit of {} on device {}: {}",
                    text::size(bytes),
                    self.device,
                    describe(error)
                )
            })
    }

    /// Allocates and writes, so that the memory is really there.
    pub fn allocate(self, bytes: u64) -> Result<Block, String> {
        self.make_current()?;
        // SAFETY: the write covers exactly the new allocation.
        let address = unsafe {
            result::malloc_sync(bytes as usize).and_then(|address| {
                result::memset_d8_sync(address, FILL, bytes as usize).map(|()| address)
            })
        };
        match address.and_then(|address| result::ctx::synchronize().map(|()| address)) {
            Ok(address) => Ok(Block {
                context: self,
                address,
                bytes,
            }),
            Err(error) => Err(format!(
                "cannot allocate {} on device {}: {}",
                text::size(bytes),
                self.device,
                describe(error)
            )),
        }
    }
}

pub struct Block {
    context: Context,
    address: sys::CUdeviceptr,
    bytes: u64,
}

impl Block {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Copies the shards in, one after another.
    pub fn fill_from(&self, shards: &[Self]) -> Result<(), String> {
        assert!(shards.iter().map(Self::bytes).sum::<u64>() <= self.bytes);
        self.context.make_current()?;
        let mut address = self.address;
        for shard in shards {
            // SAFETY: both blocks are alive, and the shards fit.
            unsafe {
                sys::cuMemcpyPeer(
                    address,
                    self.context.handle,
                    shard.address,
                    shard.context.handle,
                    shard.bytes as usize,
                )
            }
            .result()
            .map_err(|error| {
                format!(
                    "cannot copy from device {}: {}",
                    shard.context.device,
                    describe(error)
                )
            })?;
            address += shard.bytes;
        }
        result::ctx::synchronize().map_err(describe)
    }

    pub fn free(self) -> Result<(), String> {
        self.context.make_current()?;
        // SAFETY: the block is consumed, and all work on it has been waited for.
        unsafe { result::free_sync(self.address) }.map_err(describe)
    }
}

/// The shim's function that tells the runner which step is next.
pub fn step_function() -> Result<extern "C" fn(usize), String> {
    let program = libloading::os::unix::Library::this();
    // SAFETY: this is its signature, and a preloaded library is never unloaded.
    let function =
        unsafe { program.get::<extern "C" fn(usize)>(crate::native::wire::STEP_FUNCTION) };
    function
        .map(|function| *function)
        .map_err(|_| "vramgate's library was not preloaded".to_owned())
}
